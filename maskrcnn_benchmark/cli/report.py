"""Compare runs: print the paper's tables with seeds averaged, and write them and one self-contained HTML page.

example:
  sgg report checkpoints/motifs checkpoints/motifs_scr --output report
"""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run, a folder of runs, or a metrics file")
    parser.add_argument("--output", type=Path, default=Path("report"), metavar="DIR", help="(%(default)s)")
    parser.add_argument(
        "--format", choices=("terminal", "markdown", "latex", "csv"), default="terminal", help="printed"
    )
    parser.add_argument("--no-page", action="store_true", help="only print the tables")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.report.comparison import paper_tables
    from maskrcnn_benchmark.report.formats import FORMATS
    from maskrcnn_benchmark.report.reading import find_runs, with_published
    from maskrcnn_benchmark.report.saving import save_report
    from maskrcnn_benchmark.report.seeds import told_apart, without_copies

    runs = without_copies(find_runs(arguments.runs))
    runs = with_published(told_apart(runs))
    tables = list(paper_tables(runs))
    print(FORMATS[arguments.format](tables), end="")
    if not arguments.no_page:
        page = save_report(runs, tables, arguments.output)
        print(f"\nWrote {page}, and the tables beside it", file=sys.stderr)
