"""Tables for the terminal, Markdown, LaTeX and spreadsheets. Names stay plain text in each."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from tabulate import tabulate

from maskrcnn_benchmark.report.comparison import Cell, Table
from maskrcnn_benchmark.report.tables import text_table

_LATEX_ESCAPES = {
    "&": r"\&",
    "%": r"\%",
    "$": r"\$",
    "#": r"\#",
    "_": r"\_",
    "{": r"\{",
    "}": r"\}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "\n": " ",
}
_MARKDOWN_SPECIAL = re.compile(r"([\\`*_\[\]<>|&~$#!])")
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")


def format_cell(cell: Cell | None) -> str:
    """The mean in percent, with the standard deviation if there is one."""
    if cell is None:
        return "-"
    if cell.deviation is None:
        return f"{100 * cell.mean:.1f}"
    return f"{100 * cell.mean:.1f} ± {100 * cell.deviation:.1f}"


def task_spans(table: Table) -> list[tuple[str, int]]:
    """Each task of the table, with its number of columns."""
    tasks = [task for task, _ in table.columns]
    return [(task, len(list(columns))) for task, columns in itertools.groupby(tasks)]


def _rows(table: Table, escape: Callable[[str], str] = str) -> list[list[str]]:
    rows = []
    for name, cells in table.rows.items():
        texts = [name] + [format_cell(cell) for cell in cells]
        rows.append([escape(text) for text in texts])
    return rows


def _headers(table: Table, separator: str) -> list[str]:
    """The header of each column. A single task stands once, over the names; several stand before each metric."""
    tasks = [task for task, _ in task_spans(table)]
    if len(tasks) == 1:
        return tasks + [metric for _, metric in table.columns]
    return [""] + [f"{task}{separator}{metric}" for task, metric in table.columns]


def terminal(tables: Iterable[Table]) -> str:
    blocks = []
    for table in tables:
        grid = text_table(_headers(table, "\n"), _rows(table))
        blocks.append("\n".join([table.title, grid, *table.notes]))
    return "\n\n".join(blocks) + "\n"


def markdown(tables: Iterable[Table]) -> str:
    blocks = []
    for table in tables:
        rows = _rows(table, markdown_text)
        alignment = ["left"] + ["right"] * len(table.columns)
        blocks.append(f"### {markdown_text(table.title)}")
        blocks.append(tabulate(rows, _headers(table, " "), "pipe", disable_numparse=True, colalign=alignment))
        blocks += [f"Note: {markdown_text(note)}" for note in table.notes]
    return "\n\n".join(blocks) + "\n"


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\1", text).replace("\n", " ")


def latex(tables: Iterable[Table]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        lines += _latex_table(table)
    return "\n".join(lines) + "\n"


def _latex_table(table: Table) -> list[str]:
    task_headers = []
    task_rules = []
    first_column = 2  # LaTeX counts from 1, and the names come first
    for task, width in task_spans(table):
        task_headers.append(rf"\multicolumn{{{width}}}{{c}}{{{task}}}")
        task_rules.append(rf"\cmidrule(lr){{{first_column}-{first_column + width - 1}}}")
        first_column += width
    metric_headers = [_escape_latex(metric) for _, metric in table.columns]
    body = [_latex_row(row) for row in _rows(table, _escape_latex)]
    caption = _escape_latex(" ".join([f"{table.title}.", *table.notes]))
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


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in text)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """The rows as CSV that is safe to open in a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow([_escape_formula(value) for value in row])
    return text.getvalue()


def _escape_formula(value: object) -> object:
    """Put an apostrophe in front of a name such as =1+1, which a spreadsheet would run."""
    if isinstance(value, str) and _FORMULA_START.match(value):
        return f"'{value}"
    return value


def spreadsheet(tables: Iterable[Table]) -> str:
    """CSV with one line for each cell, in percent."""
    lines: list[Sequence[object]] = [("table", "model", "task", "metric", "mean", "standard_deviation", "seeds")]
    for table in tables:
        for name, cells in table.rows.items():
            for (task, metric), cell in zip(table.columns, cells, strict=True):
                if cell is not None:
                    mean = round(100 * cell.mean, 4)
                    deviation = "" if cell.deviation is None else round(100 * cell.deviation, 4)
                    lines.append((table.title, name, task, metric, mean, deviation, cell.seeds))
    return csv_text(lines)


FORMATS = {"terminal": terminal, "markdown": markdown, "latex": latex, "csv": spreadsheet}
SUFFIXES = {"markdown": "md", "latex": "tex", "csv": "csv"}
