"""Annotations that still lack their images' files and sizes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.images import Size
from maskrcnn_benchmark.data.readers.problems import Problem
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
    fault: str = ""  # the first; such an image is set aside whole, since a part of it would be wrong ground truth

    def row_of(self, key: Hashable, box: Sequence[float], label: int) -> int:
        """The box's row. It is added unless one with this key is there."""
        if key not in self.rows:
            self.rows[key] = len(self.boxes)
            self.boxes.append(box)
            self.labels.append(label)
        return self.rows[key]

    @contextmanager
    def noting_faults(self, place: str = "") -> Iterator[None]:
        """An InputError inside becomes this image's fault, and the reader goes on."""
        try:
            yield
        except InputError as error:
            if not self.fault:
                self.fault = f"{place}: {error}" if place else str(error)


@dataclass(frozen=True)
class Drafts:
    vocabulary: Vocabulary
    images: list[Draft]
    in_fractions: bool = False  # of the image's width and height
    remarks: Sequence[str] = ()
    strays: Sequence[Problem] = ()  # records that belong to no image
    category_ids: Mapping[str, int] = field(default_factory=dict)  # the source's, unless they are our labels


def without_extension(name: str) -> str:
    path = PureWindowsPath(name)
    return path.stem if path.suffix[1:2].isalpha() else path.name
