"""Telling a file's format from its start, so that a message can name the right one."""

import io
import re
import zipfile
from contextlib import suppress
from pathlib import Path

import ijson

from maskrcnn_benchmark.data.convert.cvat import ANNOTATIONS_IN_ZIP

_START = 1 << 20  # bytes
# For each format in JSON, the path of a field that it has. "item" is an entry of a list.
_FIELDS = {
    "label-studio": r"item\.data",
    "visual-genome": r"item\.relationships",
    "gqa": r"(?!item\.)[^.]+\.objects",
    "gqa200": r"filenames_all|gt_boxes_all",
    "psg": r"thing_classes|data\.item\.pan_seg_file_name",
    "vrd": r"(?!item\.).*\.item\.subject\.bbox",
    "json": r"object_classes|images\.item\.boxes",
    "coco": r"categories|annotations\.item\.bbox|images\.item\.file_name",
}


def formats_of(path: Path) -> list[str]:
    """The formats that the file looks like, the likeliest first."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                return ["cvat"] if ANNOTATIONS_IN_ZIP in archive.namelist() else []
        with path.open("rb") as file:
            start = file.read(_START).decode("utf-8-sig", "replace").lstrip()
    except (OSError, zipfile.BadZipFile):
        return []
    if start.startswith("<"):
        return ["cvat"] if "<annotations" in start else []
    if not start.startswith(("[", "{")):
        return ["open-images"] if "LabelName1" in start[:1000] else []
    fields = set()
    with suppress(ijson.JSONError):  # it is cut off
        for field, _, _ in ijson.parse(io.BytesIO(start.encode())):
            fields.add(field)
    return [name for name, pattern in _FIELDS.items() if any(re.fullmatch(pattern, field) for field in fields)]
