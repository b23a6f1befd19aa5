"""Train every run of a sweep file that is not finished, then print one table of means and standard deviations.

With SELECT in the file, the grid's points are compared on the validation set, and only the best is tested.
A row has no winner until all of its runs have succeeded, and a tie goes to the first point. Points that differ
only in a test's options share one trained model.

If a run fails, the others go on, and the exit code is 1. With --jobs, each run prints only to its log.txt.
With --slurm, a job may take a day unless you give `time`, and its output is in OUTPUT_DIR/slurm.

example:
  sgg sweep configs/sweeps/ablation_estimate.yaml DATASETS.ROOT ~/datasets --jobs 2
  sgg sweep configs/sweeps/ablation_estimate.yaml --slurm partition=gpu gpus-per-node=1 time=600
"""

import argparse

from maskrcnn_benchmark.cli.arguments import add_launch_arguments, add_task_argument, overrides_of
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.imports import import_for_good


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a sweep file, or a shipped one")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY VALUE",
        help="config values for every run; OUTPUT_DIR names the sweep's folder",
    )
    add_task_argument(parser)
    add_launch_arguments(parser, default_processes="1")


def run(arguments: argparse.Namespace) -> None:
    import_for_good("maskrcnn_benchmark.workflows.sweep.launch")
    from maskrcnn_benchmark.config.sweep import UNNAMED, read_sweep
    from maskrcnn_benchmark.report.saving import save_summary
    from maskrcnn_benchmark.report.tables.columns import columns_named
    from maskrcnn_benchmark.report.tables.formats import terminal
    from maskrcnn_benchmark.report.tables.summary import Summary
    from maskrcnn_benchmark.runs.stored import note_sweep_row
    from maskrcnn_benchmark.workflows.sweep.launch import start_runs
    from maskrcnn_benchmark.workflows.sweep.progress import SweepProgress
    from maskrcnn_benchmark.workflows.sweep.selection import check_selection, choose

    sweep = read_sweep(arguments.file, overrides_of(arguments))
    progress = SweepProgress(sweep)
    check_selection(progress)
    if not arguments.dry_run:  # so that `sgg report` calls the rows as the sweep does
        rows = {run.row: run.folder.parent for run in sweep.runs if run.row != UNNAMED}
        for place, (name, folder) in enumerate(rows.items()):
            note_sweep_row(folder, name, place)
    how = (arguments.nproc or 1, arguments.jobs, arguments.slurm, arguments.dry_run)
    start_runs(progress, progress.plan, *how)
    choices = choose(progress)
    if winners := [planned for choice in choices.values() for planned in choice.tests]:
        progress.plan += winners
        start_runs(progress, winners, *how)

    results = progress.results()
    try:
        columns = columns_named(sweep.metrics, results) if results else []
    except InputError as error:
        raise InputError(f"METRICS: {error} The runs are kept") from None
    baseline = choices[sweep.baseline].winner if sweep.baseline in choices else sweep.baseline
    summary = Summary.of_sweep(results, columns, baseline, [choice.table for choice in choices.values()])
    saved = [] if arguments.dry_run else save_summary(summary, sweep.output)
    if summary.tables:
        print(f"\n{terminal(summary.tables)}")
    if saved:
        print(f"Saved in {sweep.output}: {', '.join(saved)}")
    progress.raise_failures()
