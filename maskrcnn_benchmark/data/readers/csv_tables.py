"""CSV files, also as a spreadsheet saves them again."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import open_text
from maskrcnn_benchmark.common.values import as_float

_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")
_TOP_LINES = 20  # in which the delimiter and the header are sought


@dataclass(frozen=True)
class Row:
    """A line of a table, with the cells of the wanted columns."""

    line: int
    cells: list[str]
    fault: str  # if the line has too few or too many cells


def csv_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells. Empty lines are passed over."""
    with open_text(path) as file:
        delimiter = _delimiter(list(itertools.islice(file, _TOP_LINES)))
        file.seek(0)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"line {reader.line_num}: {error}") from None


def _delimiter(lines: list[str]) -> str:
    """The one that cuts the most lines into the same number of cells. Titles and decimal commas do not."""

    def lines_alike(delimiter: str) -> int:
        counts = Counter(line.count(delimiter) for line in lines if delimiter in line)
        return max(counts.values(), default=0)

    return max(("\t", ";", ","), key=lines_alike)


def column_key(title: str) -> str:
    """What `ImageID`, `image_id` and `Image ID` share."""
    return re.sub(r"[\s_-]", "", title).casefold()


def find_column(header: Sequence[str], titles: Sequence[str]) -> int | None:
    """The position of the first of `titles` that the header has, unless it has that twice."""
    keys = [column_key(cell) for cell in header]
    found = next((column_key(title) for title in titles if column_key(title) in keys), None)
    return keys.index(found) if found is not None and keys.count(found) == 1 else None


def named_columns(path: Path, wanted: Sequence[Sequence[str]]) -> tuple[list[str], list[Row]]:
    """The titles and the cells of the `wanted` columns, each of which may go by any of several titles."""
    lines = csv_rows(path)
    header, columns = _header(path, lines, wanted)
    rows = []
    for line, cells in lines:
        fault = ""
        if len(cells) <= max(columns) or any(cells[len(header) :]):
            fault = f"has {len(cells)} cells, and the header has {len(header)}"
        if cells != header:  # files that were joined repeat the header
            padded = cells + [""] * len(header)
            rows.append(Row(line, [padded[column] for column in columns], fault))
    return [header[column] for column in columns], rows


def _header(
    path: Path, lines: Iterator[tuple[int, list[str]]], wanted: Sequence[Sequence[str]]
) -> tuple[list[str], list[int]]:
    """Read up to the header, past any title above it. Returns its cells, and the positions of the wanted ones."""
    fewest_lacking = list(wanted)
    for _, cells in itertools.islice(lines, _TOP_LINES):
        columns = [find_column(cells, titles) for titles in wanted]
        lacking = [titles for titles, column in zip(wanted, columns, strict=True) if column is None]
        if not lacking:
            return cells, [column for column in columns if column is not None]
        fewest_lacking = min(fewest_lacking, lacking, key=len)
    raise InputError(f"{path}: needs a header with one column {' or '.join(fewest_lacking[0])}")


def number(text: str) -> float:
    """A cell's number, with a decimal point or a decimal comma."""
    try:
        return as_float(text.replace(",", "."))
    except InputError:
        raise InputError(f"{text!r} is not a number") from None


def intact_id(text: str) -> str:
    """The cell, unless it is empty or a spreadsheet has turned it into the likes of 1.2E+15."""
    if not text or _ROUNDED.fullmatch(text):
        raise InputError(f"{text!r} is no image id; a spreadsheet rounds long ids unless it reads the column as text")
    return text
