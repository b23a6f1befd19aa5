"""Train every run of a sweep file that is not finished, then print one table of means and standard deviations.

example:
  sgg sweep configs/sweeps/ablation_estimate.yaml DATASETS.ROOT ~/datasets --jobs 2
  sgg sweep configs/sweeps/ablation_estimate.yaml --slurm partition=gpu gpus-per-node=1 time=600
"""

import argparse
from typing import TYPE_CHECKING

from maskrcnn_benchmark.cli.arguments import positive_integer
from maskrcnn_benchmark.common.errors import InputError, first_few

if TYPE_CHECKING:
    from maskrcnn_benchmark.config.sweep import Sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a sweep file, or a shipped one")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="for every run; OUTPUT_DIR is the sweep's")
    parser.add_argument("--nproc", type=positive_integer, default=1, metavar="N", help="processes for each run (1)")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--jobs", type=positive_integer, default=1, metavar="N", help="runs at a time, on this machine")
    where.add_argument(
        "--slurm", nargs="*", metavar="NAME=VALUE", help="submit a job for each run, with these options of sbatch"
    )
    parser.add_argument("--dry-run", action="store_true", help="check the runs and print their commands; start none")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.config.sweep import read_sweep
    from maskrcnn_benchmark.report import formats
    from maskrcnn_benchmark.report.baselines import with_gaps
    from maskrcnn_benchmark.report.comparison import check_columns, summary_tables
    from maskrcnn_benchmark.report.saving import save_summary
    from maskrcnn_benchmark.report.seeds import told_apart
    from maskrcnn_benchmark.report.stored_tests import StoredTests
    from maskrcnn_benchmark.workflows.sweep.launch import SweepProgress, list_commands, run_here
    from maskrcnn_benchmark.workflows.sweep.slurm import submit

    sweep = read_sweep(arguments.file, arguments.overrides)
    progress = SweepProgress(sweep)
    if arguments.dry_run:
        list_commands(progress, arguments.nproc)
    else:
        _note_row_names(sweep)
        if arguments.slurm is not None:
            submit(sweep, progress, arguments.nproc, arguments.slurm)
        else:
            run_here(progress, arguments.jobs, arguments.nproc)

    runs, failures = told_apart(progress.results()), progress.failures
    if runs:
        try:
            check_columns(sweep.metrics, runs)
        except InputError as error:
            raise InputError(f"METRICS: {error} The runs are kept") from None
    tables = with_gaps(list(summary_tables(runs, sweep.metrics)), sweep.baseline, StoredTests())
    saved = [] if arguments.dry_run else save_summary(runs, tables, sweep.output)  # first, lest nobody reads on
    if runs:
        print(f"\n{formats.terminal(tables)}")
    if saved:
        print(f"Saved in {sweep.output}: {', '.join(saved)}")
    if failures:
        raise InputError(f"{len(failures)} of {len(sweep.runs)} runs failed. {first_few(failures, 10, '; ')}")


def _note_row_names(sweep: "Sweep") -> None:
    """So that `sgg report` calls the rows as the sweep does. A sweep of one unnamed row leaves that to the method."""
    from maskrcnn_benchmark.config.sweep import UNNAMED
    from maskrcnn_benchmark.report.reading import note_sweep_row

    rows = {run.row: run.folder.parent for run in sweep.runs if run.row != UNNAMED}
    for place, (name, folder) in enumerate(rows.items()):
        note_sweep_row(folder, name, place)
