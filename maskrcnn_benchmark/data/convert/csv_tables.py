"""CSV files, also as a spreadsheet saves them again."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import open_text

_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")


@dataclass(frozen=True)
class Row:
    """A line of a table, with the cells of the wanted columns."""

    line: int
    cells: list[str]
    fault: str  # if the line has too few or too many cells


def csv_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells. Empty lines are passed over."""
    with open_text(path) as file:
        first = next((line for line in file if line.strip()), "")
        file.seek(0)
        delimiter = max((",", ";", "\t"), key=first.count)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"line {reader.line_num}: {error}") from None


def named_columns(path: Path, wanted: Sequence[Sequence[str]]) -> Iterator[Row]:
    """The cells of the `wanted` columns, each of which may go by any of several names."""
    rows = csv_rows(path)
    line, header = next(rows, (1, []))
    folded = [name.casefold() for name in header]
    columns = []
    for names in wanted:
        found = next((name.casefold() for name in names if name.casefold() in folded), None)
        if found is None or folded.count(found) > 1:
            raise InputError(f"{path}: line {line} must be the header, with one column {' or '.join(names)}")
        columns.append(folded.index(found))
    for line, cells in rows:
        fault = ""
        if len(cells) <= max(columns) or any(cells[len(header) :]):
            fault = f"has {len(cells)} cells, and the header has {len(header)}"
        if cells != header:  # files that were joined repeat it
            padded = cells + [""] * len(header)
            yield Row(line, [padded[column] for column in columns], fault)


def number(text: str) -> float:
    """A cell's number, with a decimal point or a decimal comma."""
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{text!r} is not a number")
    return value


def intact_id(text: str) -> str:
    """The cell, unless it is empty or a spreadsheet has turned it into the likes of 1.2E+15."""
    if not text or _ROUNDED.fullmatch(text):
        raise InputError(f"{text!r} is no image id; a spreadsheet rounds long ids unless it reads the column as text")
    return text
