"""A file of class names or predicates: plain text, a CSV, JSON or YAML.

Details:
    - A text file has one name on each line, or numbered lines such as `1 person`. A line that starts with `#` is a
      comment.
    - A CSV has a column `name`, and perhaps a column `id`. Without a header, each row has a name, perhaps with its
      number.
    - A JSON or YAML file has a list, or a mapping between numbers and names. A larger file that holds such a list also
      works, such as a data set of ours or YOLO's `data.yaml`.
    - An entry for the background, such as `__background__`, `bg` or `no relation`, is dropped unless an annotation uses
      it.
"""

import logging
import re
from pathlib import Path
from typing import Any

import yaml

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import open_text, read_json
from maskrcnn_benchmark.data.readers.csv_tables import csv_rows, find_column
from maskrcnn_benchmark.structures.vocabulary import checked_names, is_background, plain_name

logger = logging.getLogger(__name__)

_Entries = list[tuple[Any, Any]]  # the number and the name of each, as the file has them

# Where a file with more in it has each list: ours, SGB's two, PySGG's, COCO's and YOLO's.
_KEYS = {
    "object classes": ("object_classes", "ind_to_classes", "label_to_idx", "obj", "categories", "names"),
    "predicate classes": ("predicate_classes", "ind_to_predicates", "predicate_to_idx", "rel", "rel_categories"),
}
_NAME_TITLES = (
    *("name", "class name", "display name", "category name", "label name", "class", "category", "label"),
    *("names", "class names", "classes", "categories", "labels"),
)
_NAME_TITLES_OF_KIND = {
    "object classes": ("object", "objects", "object name", "object class", "object classes"),
    "predicate classes": ("predicate", "predicates", "predicate name", "predicate classes", "relation", "relations"),
}
_NUMBER_TITLES = ("id", "index", "class id", "category id", "label id")
_NUMBERED_LINE = re.compile(r"(\d+)(?:\s*[:,;.)]\s*|\s+)(\S.*)")


def read_names(path: Path, kind: str = "object classes") -> tuple[str, ...]:
    """The names in a file, without a background in front. `kind` is "object classes" or "predicate classes"."""
    names = list(read_numbered_names(path, kind).values())
    if is_background(names[0]):
        logger.info(f"{path}: {names.pop(0)!r} is the background, and is left out")
    with blame(path):
        return checked_names(names, kind)


def read_numbered_names(path: Path, kind: str) -> dict[int, str]:
    """Every name in a file by its number, lowest first. Names that have no numbers count from 0."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        entries = _table_entries(path, kind)
    else:
        content = read_json(path) if suffix == ".json" else _read_text(path)
        with blame(path):
            entries = _entries(content, kind)
    names = {}
    with blame(path):
        for position, (given, name) in enumerate(entries):
            number = position if given is None else parsing.whole_number(given, "id")
            if not isinstance(name, str) or not plain_name(name):
                raise InputError(f"entry {number} of the {kind} must be a name, not {repr(name)[:40]}")
            if number in names:
                raise InputError(f"two of the {kind} have the number {number}")
            names[number] = plain_name(name)
        if not names:
            raise InputError("has no names")
    return dict(sorted(names.items()))


def _read_text(path: Path) -> Any:
    """A YAML file's content, or the like of it for lines of text."""
    with open_text(path) as file:
        lines = [line.rstrip() for line in file if line.strip() and not line.lstrip().startswith(("#", "```"))]
        is_pasted_list = bool(lines) and lines[0].startswith(("[", "{", "- ")) and not is_background(lines[0])
        if path.suffix.lower() not in (".yaml", ".yml") and not is_pasted_list:
            items = lines[0].rstrip(",").split(",") if len(lines) == 1 else lines
            return _lines_as_list([item.strip() for item in items])
        try:
            return yaml.load("\n".join(lines), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"cannot be read as a list: {' '.join(str(error).split())}") from None


def _lines_as_list(lines: list[str]) -> list[Any]:
    """One name a line. Lines such as `0: person` are numbered, unless the numbers belong to names such as `7 up`."""
    for number, line in enumerate(lines, 1):
        if line.endswith(("{", ":")):
            raise InputError(f"line {number}, {line!r}, is no name; write one name a line")
    matches = [_NUMBERED_LINE.fullmatch(line) for line in lines]
    numbered = [{"id": int(match[1]), "name": _bare(match[2])} for match in matches if match]
    if len(numbered) == len(lines) > 1 and numbered[0]["id"] in (0, 1):
        return numbered
    return [_bare(line) for line in lines]


def _bare(line: str) -> str:
    """The line without the quotes and the comma that it had in a program."""
    name = line.rstrip(",;")
    is_quoted = len(name) > 1 and name[0] == name[-1] and name[0] in "'\""
    return name[1:-1] if is_quoted else name


def _entries(content: Any, kind: str) -> _Entries:
    """Those of a list of names, a list of COCO's categories, or a mapping between numbers and names."""
    if isinstance(content, dict):
        key = next((key for key in _KEYS[kind] if isinstance(content.get(key), list | dict)), None)
        content = content if key is None else content[key]
    if isinstance(content, list):
        return [(item.get("id"), item.get("name")) if isinstance(item, dict) else (None, item) for item in content]
    if isinstance(content, dict) and all(_is_number(value) for value in content.values()):
        return [(number, name) for name, number in content.items()]
    if isinstance(content, dict) and all(_is_number(key) for key in content):
        return list(content.items())
    raise InputError(f"must be a list of names, or hold one as {_KEYS[kind][0]!r}")


def _table_entries(path: Path, kind: str) -> _Entries:
    """The header says which column has the names. Without one, they are the only cells that are no numbers."""
    rows = list(csv_rows(path))
    for position, (_, header) in enumerate(rows):
        name_column = find_column(header, _NAME_TITLES + _NAME_TITLES_OF_KIND[kind])
        number_column = find_column(header, _NUMBER_TITLES)
        has_numbers = any(_is_number(cell) for cell in header)
        # Below the first line, a cell "label" may be a class, so only two titles make a header.
        if name_column is not None and not has_numbers and (position == 0 or number_column is not None):
            entries = []
            for line, cells in rows[position + 1 :]:
                if len(cells) <= max(name_column, number_column or 0) or any(cells[len(header) :]):
                    raise InputError(f"{path}: line {line} has {len(cells)} cells, and the header has {len(header)}")
                entries.append((None if number_column is None else cells[number_column], cells[name_column]))
            return entries
        if len(rows) == 1 and not has_numbers:
            return [(None, cell) for cell in header if cell]
    return [_entry_without_header(path, line, [cell for cell in cells if cell]) for line, cells in rows]


def _entry_without_header(path: Path, line: int, cells: list[str]) -> tuple[str | None, str]:
    if len(cells) == 1:
        return None, cells[0]
    if len(cells) == 2 and _is_number(cells[0]):
        return cells[0], cells[1]
    if len(cells) == 2 and _is_number(cells[1]):
        return cells[1], cells[0]
    raise InputError(f"{path}: line {line} has {len(cells)} cells; start the file with a header that has a column name")


def _is_number(value: Any) -> bool:
    return re.fullmatch(r"-?\d+(\.0+)?", str(value)) is not None
