"""Compare runs: print the paper's tables with seeds averaged and intervals, and write a page and its figures.

Runs share a column only if they have the same task, protocol, matching and test annotations. On the standard test
splits of Visual Genome and Open Images, the paper's figures stand under each method, marked (paper).

The column `parameters` counts only trained parameters. `time` runs from a loaded image to its ranked pairs.
`operations` is in billions of multiply-adds, and `prank` is the predicate rank.

example:
  sgg report checkpoints/demo/cross_entropy checkpoints/demo/scr --output report
  sgg report checkpoints/demo --baseline MOTIFS --metrics R@100 mR@100 parameters time operations --images test_0003
"""

import argparse
import sys
from pathlib import Path

from maskrcnn_benchmark.cli.arguments import add_moved_data_arguments, positive_integer
from maskrcnn_benchmark.common.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run, a folder of runs, or a metrics file")
    parser.add_argument(
        "--output", type=Path, default=Path("report"), metavar="DIR", help="the report's folder (%(default)s)"
    )
    parser.add_argument(
        "--format",
        choices=("terminal", "markdown", "latex", "csv"),
        default="terminal",
        help="the format of the printed tables (%(default)s)",
    )
    parser.add_argument("--no-page", action="store_true", help="only print the tables")
    parser.add_argument("--baseline", metavar="ROW", help="the name or path of the row to compare with (the first)")
    parser.add_argument(
        "--metrics", nargs="+", metavar="NAME", help="print one table with these columns, such as R@50 parameters time"
    )
    parser.add_argument("--images", nargs="+", default=(), metavar="ID", help="test images to draw for every run")
    parser.add_argument(
        "--top-k", type=positive_integer, metavar="K", help="how many predicted relations --images draws (10)"
    )
    add_moved_data_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.report.stored_tests import StoredTests
    from maskrcnn_benchmark.report.tables.formats import FORMATS
    from maskrcnn_benchmark.report.tables.summary import Summary
    from maskrcnn_benchmark.runs.stored import find_runs

    if arguments.top_k and not arguments.images:
        raise InputError("--top-k is for the figures of --images")
    if arguments.images and arguments.no_page:
        raise InputError("the figures of --images come with the page, so leave out --no-page")
    tests = StoredTests(arguments.ground_truth, arguments.root)
    summary = Summary.of_report(find_runs(arguments.runs), tests, arguments.metrics or (), arguments.baseline)
    print(FORMATS[arguments.format](summary.tables), end="")
    if arguments.no_page:
        return

    # The page needs matplotlib and torch, which take seconds to import.
    from maskrcnn_benchmark.report.page.pictures import RELATIONS_SHOWN, Gallery
    from maskrcnn_benchmark.report.saving import save_report

    page = save_report(summary, Gallery(arguments.images, arguments.top_k or RELATIONS_SHOWN), arguments.output)
    print(f"\nWrote {page}, with the tables and the figures beside it", file=sys.stderr)
