"""A file of image sizes: JSON, or a CSV with a header."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.data.convert.csv_tables import intact_id, named_columns
from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.files import read_json

Size = tuple[int, int]
_NAMES = ("file_name", "filename", "file", "ImageID", "image_id", "image", "id", "name")


def read_sizes(path: Path) -> dict[str, Size]:
    """Width and height by file name or image id."""
    sizes: dict[str, Size] = {}
    for name, entry in _json_entries(path) if path.suffix.lower() == ".json" else _csv_entries(path):
        with blame(path), blame(f"image {name}"):
            if sizes.setdefault(name, size := size_in(entry)) != size:
                raise InputError("is given two sizes")
    return sizes


def size_in(entry: Any) -> Size:
    sides = [parsing.required(entry, key) for key in ("width", "height")]
    with blame(f"width {sides[0]!r}, height {sides[1]!r}"):
        width, height = parsing.whole_numbers(sides, "size").tolist()
    return width, height


def _json_entries(path: Path) -> Iterator[tuple[str, Any]]:
    content = read_json(path)
    with blame(path):
        if isinstance(content, dict):
            return iter(content.items())
        if not isinstance(content, list) or not all(isinstance(entry, dict) for entry in content):
            raise InputError('must be like {"a.jpg": {"width": 640, "height": 480}}, or a list of such with an "id"')
        names = [parsing.image_id(next((entry[key] for key in _NAMES if key in entry), None)) for entry in content]
        return zip(names, content, strict=True)


def _csv_entries(path: Path) -> Iterator[tuple[str, Any]]:
    for line, (name, width, height) in named_columns(path, [_NAMES, ["width"], ["height"]]):
        with blame(path), blame(f"line {line}"):
            intact_id(name)
            if "." in width + height and "000" in (width[-3:], height[-3:]):
                raise InputError(f"{width} by {height} looks like thousands with a separator; write plain digits")
        yield name, {"width": width, "height": height}
