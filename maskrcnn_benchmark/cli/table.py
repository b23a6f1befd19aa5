"""Print one of the paper's tables with your own figures beside it. scripts/table1.sh to table5.sh train its rows.

example:
  sgg table 1 --runs checkpoints/paper
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("number", type=int, choices=range(1, 6))
    parser.add_argument("--runs", type=Path, default=Path("checkpoints/paper"), metavar="DIR", help="(%(default)s)")
    parser.add_argument("--list", action="store_true", help="print the table's configs under configs/paper instead")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.report.paper import PublishedTable, format_beside_paper

    table = PublishedTable.read(arguments.number)
    if arguments.list:
        print("\n".join(table.runs()))
        return
    from maskrcnn_benchmark.report.paper_runs import measured_rows  # slow, and --list does not need it

    print(format_beside_paper(table, measured_rows(table, arguments.runs)))
