"""Annotations that still lack their images' files and sizes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np

from maskrcnn_benchmark.data.convert.sizes import Size
from maskrcnn_benchmark.data.images import image_files, stored_size
from maskrcnn_benchmark.data.json_format import record_problems, split_of
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.errors import InputError, first_few
from maskrcnn_benchmark.structures.progress import progress
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


@dataclass
class Draft:
    id: str
    name: str  # of its file, as the annotations give it; perhaps without the extension
    size: Size | None = None  # if the annotations give one
    boxes: list[Sequence[float]] = field(default_factory=list)  # x1, y1, x2, y2
    labels: list[int] = field(default_factory=list)
    relations: list[tuple[int, int, int]] = field(default_factory=list)
    rows: dict[Hashable, int] = field(default_factory=dict)

    def row_of(self, key: Hashable, box: Sequence[float], label: int) -> int:
        """The box's row. It is added unless one with this key is there."""
        if key not in self.rows:
            self.rows[key] = len(self.boxes)
            self.boxes.append(box)
            self.labels.append(label)
        return self.rows[key]


@dataclass(frozen=True)
class Drafts:
    vocabulary: Vocabulary
    images: list[Draft]
    in_fractions: bool = False  # of the image's width and height
    remark: str = ""


def without_extension(name: str) -> str:
    path = PureWindowsPath(name)
    return path.stem if path.suffix[1:2].isalpha() else path.name


def complete(name: str, drafts: Drafts, folder: Path | None, sizes: dict[str, Size]) -> tuple[Split, list[str]]:
    """The split, and the images left out because their file, or without `folder` their size, is missing."""
    file_of, size_of = _finder(folder), _by_name(sizes)
    records, missing = [], []
    for draft in progress(drafts.images, "Converting", len(drafts.images), "image"):
        file, listed = file_of(draft.name), draft.size or size_of(draft.name) or size_of(draft.id)
        size = stored_size(file) if file else None if folder else listed
        if size is None:
            missing.append(draft.name)
            continue
        if listed and listed != size:
            hint = "; were they annotated after EXIF rotation?" if listed == size[::-1] else ""
            raise InputError(f"{file}: is {size[0]}x{size[1]}, but is listed as {listed[0]}x{listed[1]}{hint}")
        boxes = np.array(draft.boxes, float).reshape(-1, 4)
        if drafts.in_fractions:
            boxes = np.minimum(boxes * (size * 2), np.array(size * 2) - 1).round(2)
        labels, relations = np.array(draft.labels, np.int64), np.array(draft.relations, np.int64).reshape(-1, 3)
        record = ImageRecord(draft.id, *size, boxes.astype(np.float32), labels, relations, str(file or ""))
        if problems := record_problems(record, drafts.vocabulary):
            raise InputError(f"image {draft.name}: {problems[0]}")
        records.append(record)
    if missing and not records:
        where = f"is not in {folder}" if folder else "has no size; give --images or --sizes"
        raise InputError(f"no image is left: {first_few(missing, 2)} {where}")
    return split_of(name, drafts.vocabulary, records), missing


def _by_name(sizes: dict[str, Size]) -> Callable[[str], Size | None]:
    """VRD lists one photograph under two extensions, so a name may match without its own, if only one does."""
    by_stem: dict[str, set[Size]] = {}
    for name, size in sizes.items():
        by_stem.setdefault(without_extension(name), set()).add(size)

    def size_of(name: str) -> Size | None:
        alike = by_stem.get(without_extension(name), ())
        return sizes.get(name) or (next(iter(alike)) if len(alike) == 1 else None)

    return size_of


def _finder(folder: Path | None) -> Callable[[str], Path | None]:
    by_stem: dict[str, list[Path]] = {}
    for path in image_files(folder) if folder else ():
        by_stem.setdefault(path.stem, []).append(path)

    def file_of(name: str) -> Path | None:
        if folder is None:
            return None
        path = PureWindowsPath(name)
        exact = [own for own in (folder / path.as_posix(), folder / path.name) if own.is_file()]
        found = exact[:1] or by_stem.get(without_extension(name), [])
        if len(found) > 1:
            raise InputError(f"image {name} could be {found[0]} or {found[1]}")
        return found[0].absolute() if found else None

    return file_of
