"""Writing a comparison's files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from maskrcnn_benchmark.report.comparison import Table
from maskrcnn_benchmark.report.formats import FORMATS, SUFFIXES
from maskrcnn_benchmark.report.page import render_page
from maskrcnn_benchmark.report.plots import save_figure, trade_off_of
from maskrcnn_benchmark.report.runs import Run, by_column
from maskrcnn_benchmark.structures.files import write_text


def save_tables(tables: Sequence[Table], folder: Path) -> Iterator[Path]:
    for name, suffix in SUFFIXES.items():
        write_text(folder / f"tables.{suffix}", FORMATS[name](tables))
        yield folder / f"tables.{suffix}"


def save_trade_offs(runs: Sequence[Run], folder: Path) -> Iterator[Path]:
    for number, figure in enumerate(filter(None, map(trade_off_of, by_column(runs))), 1):
        path = folder / ("trade_off.png" if number == 1 else f"trade_off_{number}.png")
        save_figure(figure, path)
        yield path


def save_report(runs: Sequence[Run], tables: Sequence[Table], folder: Path) -> Path:
    list(save_tables(tables, folder))
    write_text(folder / "report.html", render_page(runs, tables))
    return folder / "report.html"
