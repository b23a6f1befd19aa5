"""Tables for the terminal, Markdown, LaTeX and spreadsheets. Names stay plain text in each."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable, Sequence

from tabulate import tabulate

from maskrcnn_benchmark.report.comparison import Cell, Table
from maskrcnn_benchmark.report.tables import text_table

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", "\n": " "},
}


def figure(cell: Cell | None) -> str:
    if cell is None:
        return "-"
    return f"{100 * cell.mean:.1f}" + ("" if cell.deviation is None else f" ± {100 * cell.deviation:.1f}")


def task_spans(table: Table) -> list[tuple[str, int]]:
    return [(task, len(list(own))) for task, own in itertools.groupby(task for task, _ in table.columns)]


def _rows(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    return [[escape(name), *(escape(figure(cell)) for cell in cells)] for name, cells in table.rows.items()]


def _headers(table: Table, joint: str) -> list[str]:
    if len(task_spans(table)) == 1:
        return [table.columns[0][0], *(metric for _, metric in table.columns)]
    return ["", *(joint.join(column) for column in table.columns)]


def terminal(tables: Iterable[Table]) -> str:
    blocks = ([table.title, text_table(_headers(table, "\n"), _rows(table, str)), *table.notes] for table in tables)
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def markdown(tables: Iterable[Table]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", text).replace("\n", " ")

    parts = []
    for table in tables:
        headers = _headers(table, " ")
        alignment = ["left"] + ["right"] * len(table.columns)
        grid = tabulate(_rows(table, escape), headers, "pipe", disable_numparse=True, colalign=alignment)
        parts += [f"### {escape(table.title)}", grid, *(f"Note: {escape(note)}" for note in table.notes)]
    return "\n\n".join(parts) + "\n"


def latex(tables: Iterable[Table]) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        spans = task_spans(table)
        ends = itertools.accumulate((width for _, width in spans), initial=1)
        lines += [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{escape(' '.join([f'{table.title}.', *table.notes]))}}}",
            rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
            r"\toprule",
            line(["", *(rf"\multicolumn{{{width}}}{{c}}{{{task}}}" for task, width in spans)]),
            "".join(rf"\cmidrule(lr){{{before + 1}-{last}}}" for before, last in itertools.pairwise(ends)),
            line(["Model", *(escape(metric) for _, metric in table.columns)]),
            r"\midrule",
            *map(line, _rows(table, escape)),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table*}",
        ]
    return "\n".join(lines) + "\n"


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """A spreadsheet would run a name such as =1+1, so those get an apostrophe in front."""

    def inert(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([inert(value) for value in row] for row in rows)
    return text.getvalue()


def spreadsheet(tables: Iterable[Table]) -> str:
    """One line for each figure, in percent."""
    lines: list[Sequence[object]] = [("table", "model", "task", "metric", "mean", "standard_deviation", "seeds")]
    for table in tables:
        for name, cells in table.rows.items():
            for column, cell in zip(table.columns, cells, strict=True):
                if cell:
                    deviation = "" if cell.deviation is None else round(100 * cell.deviation, 4)
                    lines.append((table.title, name, *column, round(100 * cell.mean, 4), deviation, cell.seeds))
    return csv_text(lines)


FORMATS = {"terminal": terminal, "markdown": markdown, "latex": latex, "csv": spreadsheet}
SUFFIXES = {"markdown": "md", "latex": "tex", "csv": "csv"}
