"""Tables for the terminal, Markdown, LaTeX and spreadsheets. Names stay plain text in each."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from maskrcnn_benchmark.common.escaping import csv_text, markdown_text
from maskrcnn_benchmark.evaluation.intervals import Gap
from maskrcnn_benchmark.report.tables import text_table
from maskrcnn_benchmark.report.tables.columns import PARAMETERS, WITH_FROZEN, decimals_of
from maskrcnn_benchmark.report.tables.comparison import Cell, Table
from maskrcnn_benchmark.report.tables.latex_text import latex_text
from maskrcnn_benchmark.report.tables.notes import few_images_notes, seeds_note

_LATEX_NOT_ASCII = (
    r"% Some names are not ASCII. Latin letters need \usepackage[T1]{fontenc}, "
    "and other scripts XeLaTeX or LuaLaTeX with a font that has them."
)
_GAPS_NOTE = "* The difference is unlikely to be chance: its interval, from resampling the test images, leaves out 0."


@dataclass(frozen=True)
class Grid:
    """A table as text."""

    title: str
    columns: list[tuple[str, str]]  # task and metric
    rows: dict[str, list[tuple[str, bool]]]  # by name: each cell's text, and whether it is bold
    notes: list[str]

    @property
    def task_spans(self) -> list[tuple[str, int]]:
        """Each task, with its number of columns."""
        tasks = [task for task, _ in self.columns]
        return [(task, len(list(columns))) for task, columns in itertools.groupby(tasks)]

    def by_task(self) -> list["Grid"]:
        """One grid for each task, for where they do not fit side by side. The last has the notes."""
        parts = []
        end = 0
        for _, width in self.task_spans:
            start, end = end, end + width
            rows = {name: cells[start:end] for name, cells in self.rows.items()}
            filled = {name: cells for name, cells in rows.items() if any(text != "-" for text, _ in cells)}
            notes = self.notes if end == len(self.columns) else []
            parts.append(Grid(self.title, self.columns[start:end], filled, notes))
        return parts


def grids(table: Table) -> list[Grid]:
    """The table's figures, and then its gaps to the baseline, if it has any."""
    rows = {}
    for name, cells in table.rows.items():
        rows[name] = [_figure(cell, metric) for cell, (_, metric) in zip(cells, table.columns, strict=True)]
    figures = Grid(table.title, table.columns, rows, table.notes)
    places = places_of_gaps(table)
    if not places:
        return [figures]

    rows = {}
    for name, cells in table.rows.items():
        gaps = [cell.gap if cell else None for cell in (cells[place] for place in places)]
        if any(gaps):
            rows[name] = [(_gap(gap), False) for gap in gaps]
    title = f"Difference from {table.baseline}, with 95% intervals"
    compared = [run for run in table.runs if run.name in (table.baseline, *rows)]
    notes = [_GAPS_NOTE, seeds_note(compared), *few_images_notes(table.runs[0].result)]
    return [figures, Grid(title, [table.columns[place] for place in places], rows, notes)]


def _figure(cell: Cell | None, column: str) -> tuple[str, bool]:
    """The mean, with the standard deviation if there is one."""
    if cell is None:
        return "-", False
    is_count = column in (PARAMETERS, WITH_FROZEN)
    numbers = [cell.mean] if cell.deviation is None or is_count else [cell.mean, cell.deviation]
    return " ± ".join(f"{number:.{decimals_of(column)}f}" for number in numbers), cell.is_best


def _gap(gap: Gap | None) -> str:
    if gap is None:
        return "-"
    return f"{100 * gap.difference:+.1f} ({100 * gap.low:+.1f}, {100 * gap.high:+.1f}){'*' if gap.is_clear else ''}"


def places_of_gaps(table: Table) -> list[int]:
    """The columns that have gaps. Those are wide, so of a metric at several K only the largest is taken."""
    by_metric: dict[tuple[str, str], tuple[int, int]] = {}  # K and place
    for place, (task, metric) in enumerate(table.columns):
        if any(cell and cell.gap for cell in (cells[place] for cells in table.rows.values())):
            family, _, k = metric.partition("@")
            by_metric[task, family] = max((int(k), place), by_metric.get((task, family), (0, 0)))
    return sorted(place for _, place in by_metric.values())


def _all_grids(tables: Iterable[Table]) -> list[Grid]:
    return [grid for table in tables for grid in grids(table)]


def _rows(grid: Grid, escape: Callable[[str], str] = str, bold: str = "{}") -> list[list[str]]:
    rows = []
    for name, cells in grid.rows.items():
        rows.append(
            [escape(name)] + [bold.format(escape(text)) if is_bold else escape(text) for text, is_bold in cells]
        )
    return rows


def _headers(grid: Grid, separator: str) -> list[str]:
    """The header of each column. A single task stands once, over the names; several stand before each metric."""
    tasks = [task for task, _ in grid.task_spans]
    if len(tasks) == 1:
        return tasks + [metric for _, metric in grid.columns]
    return [""] + [f"{task}{separator}{metric}" for task, metric in grid.columns]


def terminal(tables: Iterable[Table]) -> str:
    blocks = []
    for grid in _all_grids(tables):
        blocks.append("\n".join([grid.title, text_table(_headers(grid, "\n"), _rows(grid)), *grid.notes]))
    return "\n\n".join(blocks) + "\n"


def markdown(tables: Iterable[Table]) -> str:
    blocks = []
    for grid in _all_grids(tables):
        rows = _rows(grid, markdown_text, bold="**{}**")
        alignment = ["left"] + ["right"] * len(grid.columns)
        blocks.append(f"### {markdown_text(grid.title)}")
        blocks.append(tabulate(rows, _headers(grid, " "), "pipe", disable_numparse=True, colalign=alignment))
        blocks += [f"Note: {markdown_text(note)}" for note in grid.notes]
    return "\n\n".join(blocks) + "\n"


def latex(tables: Iterable[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for grid in _all_grids(tables):
        lines += _latex_table(grid)
    if not all(line.isascii() for line in lines):
        lines.insert(1, _LATEX_NOT_ASCII)
    return "\n".join(lines) + "\n"


def _latex_table(table: Grid) -> list[str]:
    task_headers = []
    task_rules = []
    first_column = 2  # LaTeX counts from 1, and the names come first
    for task, width in table.task_spans:
        task_headers.append(rf"\multicolumn{{{width}}}{{c}}{{{task}}}")
        task_rules.append(rf"\cmidrule(lr){{{first_column}-{first_column + width - 1}}}")
        first_column += width
    metric_headers = [latex_text(metric) for _, metric in table.columns]
    body = [_latex_row(row) for row in _rows(table, latex_text, bold=r"\textbf{{{}}}")]
    caption = latex_text(" ".join([f"{table.title}.", *table.notes]))
    alignment = "l" + "r" * len(table.columns)
    return [
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_row(["", *task_headers]),
        "".join(task_rules),
        _latex_row(["Model", *metric_headers]),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def spreadsheet(tables: Iterable[Table]) -> str:
    """CSV with one line for each cell, in percent."""
    figure_names = ("table", "model", "task", "metric", "mean", "standard_deviation", "seeds")
    lines: list[Sequence[object]] = [(*figure_names, "baseline", "difference", "low", "high")]
    for table in tables:
        for name, cells in table.rows.items():
            for (task, metric), cell in zip(table.columns, cells, strict=True):
                if cell is None:
                    continue
                deviation = "" if cell.deviation is None else round(cell.deviation, 4)
                gap: list[object] = [""] * 4
                if cell.gap is not None:
                    numbers = (cell.gap.difference, cell.gap.low, cell.gap.high)
                    gap = [table.baseline, *(round(100 * number, 4) for number in numbers)]
                lines.append((table.title, name, task, metric, round(cell.mean, 4), deviation, cell.seeds, *gap))
    return csv_text(lines)


FORMATS = {"terminal": terminal, "markdown": markdown, "latex": latex, "csv": spreadsheet}
SUFFIXES = {"markdown": "md", "latex": "tex", "csv": "csv"}
