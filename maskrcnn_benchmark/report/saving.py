"""Writing a comparison's files. They replace all those of an earlier comparison in the folder."""

from collections.abc import Sequence
from pathlib import Path

from maskrcnn_benchmark.common.files import write_text
from maskrcnn_benchmark.drawing.figures import save_figure
from maskrcnn_benchmark.report.comparison import Table
from maskrcnn_benchmark.report.formats import FORMATS, SUFFIXES
from maskrcnn_benchmark.report.page import render_page
from maskrcnn_benchmark.report.page_pictures import Gallery
from maskrcnn_benchmark.report.page_tables import (
    changes_from_baseline,
    changes_markdown,
    predicates_csv,
    recalls_by_predicate,
)
from maskrcnn_benchmark.report.plots import trade_off_of
from maskrcnn_benchmark.report.runs import Run, by_column
from maskrcnn_benchmark.report.stored_tests import StoredTests
from maskrcnn_benchmark.runs.folders import OutputFolder

_PAGE = "report.html"


def save_report(
    runs: Sequence[Run],
    tables: Sequence[Table],
    baseline: str | None,
    gallery: Gallery,
    tests: StoredTests,
    folder: Path,
) -> Path:
    """Write the tables, the page and its figures, and return the page's path."""
    columns = by_column(run for run in runs if not run.is_quoted)
    by_predicate = [table for column in columns if (table := recalls_by_predicate(column))]
    changes = [changes_from_baseline(column, baseline) for column in columns]
    with OutputFolder(folder, "tables").replacing() as staging:
        _write_tables(tables, staging)
        _write_for_people(staging / "predicates.csv", predicates_csv(by_predicate))
        write_text(staging / "differences.md", changes_markdown(changes))
        write_text(staging / _PAGE, render_page(columns, tables, by_predicate, changes, gallery, tests, staging))
    return folder / _PAGE


def save_summary(runs: Sequence[Run], tables: Sequence[Table], folder: Path) -> list[str]:
    """Write a sweep's tables and plots, and return their names. Without runs, it only removes the earlier ones."""
    with OutputFolder(folder, "tables").replacing() as staging:
        if runs:
            _write_tables(tables, staging)
            _write_trade_offs(runs, staging)
        names = sorted(path.name for path in staging.iterdir())
    return names


def _write_trade_offs(runs: Sequence[Run], folder: Path) -> None:
    number = 1
    for column in by_column(runs):
        figure = trade_off_of(column)
        if figure is not None:
            name = "trade_off" if number == 1 else f"trade_off_{number}"
            for suffix in ("png", "pdf"):
                save_figure(figure, folder / f"{name}.{suffix}")
            number += 1


def _write_tables(tables: Sequence[Table], folder: Path) -> None:
    for name, suffix in SUFFIXES.items():
        _write_for_people(folder / f"tables.{suffix}", FORMATS[name](tables))


def _write_for_people(path: Path, text: str) -> None:
    """Excel reads a CSV as UTF-8 only if it starts with a byte-order mark."""
    write_text(path, f"\ufeff{text}" if path.suffix == ".csv" else text)
