"""Print one of the paper's tables with your own figures beside it. With --train, first train what it lacks.

example:
  sgg table 1
  sgg table 1 --train --rows 'motifs(_scr)?/predcls' --jobs 2
"""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from maskrcnn_benchmark.cli.arguments import add_launch_arguments
from maskrcnn_benchmark.common.errors import InputError

if TYPE_CHECKING:
    from maskrcnn_benchmark.report.tables.paper import PublishedTable

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("number", type=int, choices=range(1, 6), help="the table's number in the paper")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="with --train, for every run")
    parser.add_argument(
        "--runs",
        type=Path,
        default=Path("checkpoints/paper"),
        metavar="DIR",
        help="the folder that holds the runs (%(default)s)",
    )
    parser.add_argument("--list", action="store_true", help="print the table's configs under configs/paper instead")
    parser.add_argument("--train", action="store_true", help="train or resume each row that is not finished")
    parser.add_argument("--rows", default="", metavar="REGEX", help="train only the rows of --list that match")
    add_launch_arguments(parser, default_processes="an even share of the GPUs")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.report.tables.paper import PublishedTable

    table = PublishedTable.read(arguments.number)
    launch_options = (arguments.rows, arguments.nproc, arguments.jobs > 1, arguments.slurm is not None)
    if arguments.list:
        print("\n".join(table.runs()))
    elif arguments.train:
        _train(table, arguments)
    elif arguments.overrides or arguments.dry_run or any(launch_options):
        raise InputError("KEY VALUE pairs, --rows and the options of a sweep need --train")
    else:
        _print_beside_paper(table, arguments.runs)


def _print_beside_paper(table: "PublishedTable", runs: Path) -> None:
    from maskrcnn_benchmark.report.tables.paper_runs import format_beside_paper

    print(format_beside_paper(table, runs.expanduser()))


def _train(table: "PublishedTable", arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.workflows.sweep.launch import start_runs
    from maskrcnn_benchmark.workflows.sweep.paper import leave_out_runs_that_lack_files, table_sweep
    from maskrcnn_benchmark.workflows.sweep.processes import share_of_gpus
    from maskrcnn_benchmark.workflows.sweep.progress import SweepProgress

    sweep = table_sweep(table, arguments.rows, arguments.runs.expanduser(), arguments.overrides)
    progress = SweepProgress(sweep)
    missing = leave_out_runs_that_lack_files(progress)
    if not progress.plan:
        raise InputError(missing)
    if missing:
        logger.warning(missing)
    processes = arguments.nproc or share_of_gpus(arguments.jobs, arguments.slurm)
    start_runs(progress, progress.plan, processes, arguments.jobs, arguments.slurm, arguments.dry_run)

    if not arguments.dry_run:
        print()
        _print_beside_paper(table, arguments.runs)
    if missing:
        raise InputError("\n".join([missing, *progress.failures]))
    progress.raise_failures()
