"""Train every run of a sweep file that is not finished, then print one table of means and standard deviations.

example:
  sgg sweep configs/sweeps/ablation_estimate.yaml DATASETS.ROOT ~/datasets --jobs 2
  sgg sweep configs/sweeps/ablation_estimate.yaml --slurm partition=gpu gpus-per-node=1 time=600
"""

import argparse
from typing import TYPE_CHECKING

from maskrcnn_benchmark.cli.arguments import add_launch_arguments
from maskrcnn_benchmark.common.errors import InputError

if TYPE_CHECKING:
    from maskrcnn_benchmark.config.sweep import Sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a sweep file, or a shipped one")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="for every run; OUTPUT_DIR is the sweep's")
    add_launch_arguments(parser, default_processes="1")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.config.sweep import read_sweep
    from maskrcnn_benchmark.report import formats
    from maskrcnn_benchmark.report.baselines import with_gaps
    from maskrcnn_benchmark.report.comparison import check_columns, summary_tables
    from maskrcnn_benchmark.report.saving import save_summary
    from maskrcnn_benchmark.report.seeds import told_apart
    from maskrcnn_benchmark.report.stored_tests import StoredTests
    from maskrcnn_benchmark.workflows.sweep.launch import SweepProgress
    from maskrcnn_benchmark.workflows.sweep.start import start_runs

    sweep = read_sweep(arguments.file, arguments.overrides)
    progress = SweepProgress(sweep)
    if not arguments.dry_run:
        _note_row_names(sweep)
    start_runs(sweep, progress, arguments.nproc or 1, arguments.jobs, arguments.slurm, arguments.dry_run)

    runs = told_apart(progress.results())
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
    progress.raise_failures()


def _note_row_names(sweep: "Sweep") -> None:
    """So that `sgg report` calls the rows as the sweep does. A sweep of one unnamed row leaves that to the method."""
    from maskrcnn_benchmark.config.sweep import UNNAMED
    from maskrcnn_benchmark.report.reading import note_sweep_row

    rows = {run.row: run.folder.parent for run in sweep.runs if run.row != UNNAMED}
    for place, (name, folder) in enumerate(rows.items()):
        note_sweep_row(folder, name, place)
