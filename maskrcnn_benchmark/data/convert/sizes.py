"""A file of image sizes: JSON, or a CSV with a header.

Details:
    - An image's size comes from its file in `--images`, from the annotations, or from `--sizes`. An image without a
      size is left out, and so is one whose file has another size than the one given.
    - `--sizes` takes JSON such as `{"a.jpg": {"width": 640, "height": 480}}`, or a CSV with the columns `width`,
      `height`, and either `file` or `image_id`.
    - A CSV may have semicolons, decimal commas, or a title above its header, as a spreadsheet saves it. Save it as
      UTF-8.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.file_names import match_names, plain_number
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.data.convert.drafts import Draft
from maskrcnn_benchmark.data.readers.csv_tables import find_column, intact_id, named_columns
from maskrcnn_benchmark.data.readers.images import Size

_FILE_TITLES = ("file_name", "file", "path", "file_path", "image_path", "image_name")
_ID_TITLES = ("image_id", "id")
_TITLES = (*_FILE_TITLES, "image_id", "image", "name", "id")  # the first that a table has says which image it is
_THOUSANDS = re.compile(r"[1-9]\d?[., \xa0\u202f]\d{3}")


@dataclass
class Sizes:
    """Width and height by file name or image id. An entry is judged when an image asks for it."""

    # By name or id: the place for messages, and the entry or the InputError of a bad line.
    entries: dict[str, list[tuple[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    are_ids: bool = False  # the table says that its keys are ids
    unnamed: int = 0  # entries that do not say which image they are about

    def keys_of(self, drafts: Sequence[Draft]) -> list[list[str]]:
        """For each draft, the keys that it is listed under. An entry that could be another image's does not count."""
        keys = list(self.entries)
        if not keys:
            return [[] for _ in drafts]
        matches = match_names([draft.name for draft in drafts], keys)
        by_name = [[] if match.is_shared else [keys[row] for row in match.files] for match in matches]
        by_number = defaultdict(list)
        for key in keys:
            by_number[plain_number(key)].append(key)
        by_id = [[draft.id] if draft.id in self.entries else by_number[plain_number(draft.id)] for draft in drafts]

        preferred, others = (by_id, by_name) if self.are_ids else (by_name, by_id)
        taken = {key for found in preferred for key in found}
        return [
            found or [key for key in other if key not in taken] for found, other in zip(preferred, others, strict=True)
        ]

    def under(self, keys: list[str]) -> Size | None:
        """The one size that these keys have."""
        sizes = set()
        for place, entry in (listed for key in keys for listed in self.entries[key]):
            with blame(place):
                if isinstance(entry, InputError):
                    raise entry
                sizes.add(size_in(entry))
                if len(sizes) > 1:
                    raise InputError("is given two sizes")
        return sizes.pop() if sizes else None


def read_sizes(path: Path) -> Sizes:
    return _json_sizes(path) if path.suffix.lower() == ".json" else _csv_sizes(path)


def size_in(entry: Any) -> Size:
    return _side(entry, "width"), _side(entry, "height")


def _side(entry: Any, key: str) -> int:
    side = parsing.required(entry, key)
    if isinstance(side, str) and _THOUSANDS.fullmatch(side):  # pixels are whole, so 1.280 is no fraction
        if side.endswith((".000", ",000")):
            raise InputError(f"the {key} {side} could have a thousands separator or decimals; write plain digits")
        side = re.sub(r"\D", "", side)
    return parsing.whole_number(side, key)


def _json_sizes(path: Path) -> Sizes:
    content = read_json(path)
    sizes = Sizes()
    if isinstance(content, dict):
        for name, entry in content.items():
            sizes.entries[parsing.file_path(name, "name")].append((str(path), entry))
        return sizes
    if not isinstance(content, list) or not all(isinstance(entry, dict) for entry in content):
        example = '{"a.jpg": {"width": 640, "height": 480}}'
        raise InputError(f'{path}: must be like {example}, or a list of such with an "id"')
    titles = list({title: None for entry in content for title in entry})
    column = find_column(titles, _TITLES)
    if column is None:
        raise InputError(f"{path}: each entry needs one of {', '.join(_TITLES)}")
    sizes.are_ids = _is_id(titles[column])
    for entry in content:
        try:
            sizes.entries[parsing.image_id(entry.get(titles[column]))].append((str(path), entry))
        except InputError:
            sizes.unnamed += 1
    return sizes


def _csv_sizes(path: Path) -> Sizes:
    (title, _, _), rows = named_columns(path, [_TITLES, ["width"], ["height"]])
    sizes = Sizes(are_ids=_is_id(title))
    for row in rows:
        name, width, height = row.cells
        entry = InputError(row.fault) if row.fault else {"width": width, "height": height}
        try:
            sizes.entries[intact_id(name)].append((f"{path}: line {row.line}", entry))
        except InputError as error:
            sizes.unnamed += 1
            if sizes.unnamed > len(rows) / 2:
                raise InputError(f"{path}: line {row.line}: {error}") from None
    return sizes


def _is_id(title: str) -> bool:
    return find_column([title], _ID_TITLES) is not None
