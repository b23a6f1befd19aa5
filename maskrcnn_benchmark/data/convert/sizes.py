"""A file of image sizes: JSON, or a CSV with a header."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.data.convert.drafts import without_extension
from maskrcnn_benchmark.data.readers.csv_tables import intact_id, named_columns
from maskrcnn_benchmark.data.readers.images import Size

_NAMES = ("file_name", "filename", "file", "ImageID", "image_id", "image", "id", "name")
_THOUSANDS = re.compile(r"\d{1,2}[.,]\d{3}")


class Sizes:
    """Width and height by file name or image id. An entry is judged when an image asks for it."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[tuple[str, Any]]] = defaultdict(list)
        self._by_stem: dict[str, list[tuple[str, Any]]] = defaultdict(list)

    def add(self, name: str, place: str, entry: Any) -> None:
        """Add an entry with a width and a height, or the InputError of a bad line. `place` is for messages."""
        self._by_name[name].append((place, entry))
        self._by_stem[without_extension(name)].append((place, entry))

    def of(self, name: str) -> Size | None:
        """The size of an image, if it is listed.

        VRD lists one photograph under two extensions, so a name may match without its own.
        """
        sizes = set()
        entries = self._by_name.get(name) or self._by_stem.get(without_extension(name), [])
        for place, entry in entries:
            with blame(place):
                if isinstance(entry, InputError):
                    raise entry
                sizes.add(size_in(entry))
                if len(sizes) > 1:
                    raise InputError("is given two sizes")
        return sizes.pop() if sizes else None


def read_sizes(path: Path) -> Sizes:
    sizes = Sizes()
    entries = _json_entries(path) if path.suffix.lower() == ".json" else _csv_entries(path)
    for name, place, entry in entries:
        sizes.add(name, place, entry)
    return sizes


def size_in(entry: Any) -> Size:
    width = parsing.required(entry, "width")
    height = parsing.required(entry, "height")
    if any(isinstance(side, str) and _THOUSANDS.fullmatch(side) for side in (width, height)):
        raise InputError(f"{width} by {height} looks like thousands with a separator; write plain digits")
    return parsing.whole_number(width, "width"), parsing.whole_number(height, "height")


def _json_entries(path: Path) -> Iterator[tuple[str, str, Any]]:
    content = read_json(path)
    if isinstance(content, dict):
        for name, entry in content.items():
            yield parsing.file_path(name, "name"), str(path), entry
        return
    with blame(path):
        if not isinstance(content, list) or not all(isinstance(entry, dict) for entry in content):
            raise InputError('must be like {"a.jpg": {"width": 640, "height": 480}}, or a list of such with an "id"')
        for entry in content:
            name = next((entry[key] for key in _NAMES if key in entry), None)
            yield parsing.image_id(name), str(path), entry


def _csv_entries(path: Path) -> Iterator[tuple[str, str, Any]]:
    _, rows = named_columns(path, [_NAMES, ["width"], ["height"]])
    for row in rows:
        name, width, height = row.cells
        place = f"{path}: line {row.line}"
        with blame(place):
            intact_id(name)
        if row.fault:
            yield name, place, InputError(row.fault)
        else:
            yield name, place, {"width": width, "height": height}
