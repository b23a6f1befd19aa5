"""Writing the files of a report, and those of a sweep's summary. Each replaces only its own earlier ones."""

from collections.abc import Sequence
from pathlib import Path

from maskrcnn_benchmark.common.files import write_text
from maskrcnn_benchmark.drawing.figures import save_figure
from maskrcnn_benchmark.report.page.pictures import Gallery
from maskrcnn_benchmark.report.page.rendering import render_page
from maskrcnn_benchmark.report.page.tables import (
    changes_from_baseline,
    changes_markdown,
    predicates_csv,
    recalls_by_predicate,
)
from maskrcnn_benchmark.report.plots.colours import colours_of
from maskrcnn_benchmark.report.plots.file_names import column_names, file_names
from maskrcnn_benchmark.report.plots.trade_off import trade_off_of
from maskrcnn_benchmark.report.rows import by_column
from maskrcnn_benchmark.report.tables.comparison import Table
from maskrcnn_benchmark.report.tables.formats import FORMATS, SUFFIXES
from maskrcnn_benchmark.report.tables.summary import Summary
from maskrcnn_benchmark.runs.folders import OutputFolder

_PAGE = "report.html"
_FILES_OF_A_SWEEP = ("tables.", "trade_off")  # how their names start


def save_report(summary: Summary, gallery: Gallery, folder: Path) -> Path:
    """Write the tables, the page and its figures, and return the page's path."""
    columns = by_column(summary.runs)
    by_predicate = [table for column in columns if (table := recalls_by_predicate(column))]
    changes = [changes_from_baseline(column, summary.baselines) for column in columns]
    output, tables_name = _output(folder, "report")
    with output.replacing() as staging:
        _write_tables(summary.tables, staging / tables_name)
        _write_for_people(staging / "predicates.csv", predicates_csv(by_predicate))
        write_text(staging / "differences.md", changes_markdown(changes))
        page = render_page(summary, changes, gallery, staging)
        write_text(staging / _PAGE, page)
    return folder / _PAGE


def save_summary(summary: Summary, folder: Path) -> list[str]:
    """Write a sweep's tables and plots, and return their names. Without runs, it only removes the earlier ones."""
    output, tables_name = _output(folder, "sweep")
    with output.replacing() as staging:
        if summary.runs:
            _write_tables(summary.tables, staging / tables_name)
        columns, colours = by_column(summary.runs), colours_of(run.name for run in summary.runs)
        stems = file_names([f"trade off {name}" for name in column_names(columns)])
        for column, stem in zip(columns, stems, strict=True):
            if figure := trade_off_of(column, colours):
                for suffix in ("png", "pdf"):
                    save_figure(figure, staging / f"{stem}.{suffix}")
        names = sorted(path.name for path in staging.iterdir())
    return names


def _output(folder: Path, command: str) -> tuple[OutputFolder, str]:
    """The command's files, and its name for the tables. If a sweep and a report share a folder, the first keeps it."""
    of_first, of_second = OutputFolder(folder, "tables"), OutputFolder(folder, command)
    earlier = of_first.written_earlier()
    first = "sweep" if all(name.startswith(_FILES_OF_A_SWEEP) for name in earlier) else "report"
    if of_second.written_earlier() or (earlier and first != command):
        return of_second, f"{command}_tables"
    return of_first, "tables"


def _write_tables(tables: Sequence[Table], path: Path) -> None:
    for name, suffix in SUFFIXES.items():
        _write_for_people(path.with_suffix(f".{suffix}"), FORMATS[name](tables))


def _write_for_people(path: Path, text: str) -> None:
    """Excel reads a CSV as UTF-8 only if it starts with a byte-order mark."""
    write_text(path, f"\ufeff{text}" if path.suffix == ".csv" else text)
