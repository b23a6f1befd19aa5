"""A CSV with a row for each predicted triplet, such as the triplets.csv of `sgg predict`."""

import itertools
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.data.readers.csv_tables import csv_rows, find_column, intact_id, number
from maskrcnn_benchmark.evaluation.formats.output import Table
from maskrcnn_benchmark.runs.marks import ResultMarks

_ENDS = ("subject", "object")
CORNERS = tuple(f"{end}_{corner}" for end in _ENDS for corner in ("x1", "y1", "x2", "y2"))
_NEEDED = ("image", "subject", "predicate", "object", *CORNERS)
_OPTIONAL = ("rank", "score", "subject_box", "object_box", "task", "marks")
_OTHER_TITLES = {"image": ("image_id",), "predicate": ("relation",), "score": ("confidence",)}
_TOP_LINES = 20  # in which the header is sought
_CUT = "rel_pairs_cut"
_ESCAPED_FORMULA = re.compile(r"'\s*[=+\-@]")


def marks_cell(marks: ResultMarks, is_cut: bool) -> str:
    applying = ({_CUT: 1} if is_cut else {}) | marks.to_fields()
    return " ".join(f"{name}={int(value)}" for name, value in applying.items())


def read_table(path: Path) -> Table | None:
    """None for a file of another kind. An image's rows may be anywhere, so all are kept, each packed into bytes."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return None
    lines = csv_rows(path)
    top = (cells for _, cells in itertools.islice(lines, _TOP_LINES))
    header = next((cells for cells in top if find_column(cells, ["subject"]) is not None), [])
    found = {title: find_column(header, [title, *_OTHER_TITLES.get(title, ())]) for title in (*_NEEDED, *_OPTIONAL)}
    columns = {title: column for title, column in found.items() if column is not None}
    if lacking := [title for title in _NEEDED if title not in columns]:
        hint = ". If `sgg predict` wrote it, run that command again" if "subject_box" in columns else ""
        raise InputError(f"{path}: needs a header with one column of each of {', '.join(lacking)}{hint}")
    image_column, last_needed = columns["image"], max(columns[title] for title in _NEEDED)

    rows = defaultdict(list)
    for line, cells in lines:
        if len(cells) != len(header):
            if len(cells) <= last_needed or any(cells[len(header) :]):
                raise InputError(f"{path}: line {line} has {len(cells)} cells, and the header has {len(header)}")
            cells += [""] * len(header)
        if cells != header:  # files that were joined repeat the header
            rows[cells[image_column]].append(pickle.dumps([cells[column] for column in columns.values()]))
    return Table(partial(_graphs, rows, list(columns)), is_ours={"marks", "subject_box"} <= columns.keys())


def _graphs(rows: Mapping[str, list[bytes]], titles: list[str]) -> Iterator[tuple[str, Any]]:
    for image_id, of_image in rows.items():
        columns = dict(zip(titles, zip(*map(pickle.loads, of_image), strict=True), strict=True))
        with blame(f"image {image_id}"):
            graph = _graph(columns)
        yield _unescaped(intact_id(image_id)), graph


def _graph(columns: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    """One image's triplets, as a data set has its relations. They go by rank, or else by score, or else by line."""
    count = len(columns["predicate"])
    order = list(range(count))
    if "rank" in columns or "score" in columns:
        keys = [number(cell) for cell in columns.get("rank") or columns["score"]]
        order.sort(key=keys.__getitem__, reverse="rank" not in columns)

    row_of: dict[tuple[str, ...], int] = {}  # by an object's name, number and corners
    ends = []
    for end, corners in zip(_ENDS, (CORNERS[:4], CORNERS[4:]), strict=True):
        numbers = columns.get(f"{end}_box", [""] * count)
        objects = zip(columns[end], numbers, *(columns[title] for title in corners), strict=True)
        ends.append([row_of.setdefault(each, len(row_of)) for each in objects])
    graph: dict[str, Any] = {
        "boxes": [_numbers(each[2:]) for each in row_of],
        "labels": [_unescaped(name) for name, *_ in row_of],
        "relations": [[ends[0][row], ends[1][row], _unescaped(columns["predicate"][row])] for row in order],
    }
    if task := columns.get("task", [""])[0]:
        graph["task"] = task
    return dict(mark.partition("=")[::2] for mark in columns.get("marks", [""])[0].split()) | graph


def _numbers(cells: tuple[str, ...]) -> list[float]:
    try:
        return list(map(float, cells))
    except ValueError:  # decimal commas, or a fault
        return list(map(number, cells))


def _unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a name such as =1+1."""
    return cell[1:] if _ESCAPED_FORMULA.match(cell) else cell
