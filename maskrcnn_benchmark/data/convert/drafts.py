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
    """One image's annotations, as a reader collects them."""

    id: str
    name: str  # of its file, as the annotations give it; perhaps without the extension
    size: Size | None = None  # if the annotations give one
    boxes: list[Sequence[float]] = field(default_factory=list)  # x1, y1, x2, y2
    labels: list[int] = field(default_factory=list)  # one for each box, from 1
    relations: list[tuple[int, int, int]] = field(default_factory=list)  # subject row, object row, predicate
    rows: dict[Hashable, int] = field(default_factory=dict)  # each box's row, by the source's key for it
    # The first. Such an image is set aside whole, since a part of it would be wrong ground truth.
    fault: InputError | None = None

    def row_of(self, key: Hashable, box: Sequence[float], label: int) -> int:
        """The box's row. It is added unless one with this key is there."""
        if key not in self.rows:
            self.rows[key] = len(self.boxes)
            self.boxes.append(box)
            self.labels.append(label)
        return self.rows[key]

    @contextmanager
    def noting_faults(self, place: str = "") -> Iterator[None]:
        """Make an InputError that is raised inside this image's fault, and let the reader go on."""
        try:
            yield
        except InputError as error:
            if self.fault is None:
                message = f"{place}: {error}" if place else str(error)
                self.fault = type(error)(message)


@dataclass(frozen=True)
class Drafts:
    """All that a reader has found in one annotation file."""

    vocabulary: Vocabulary
    images: list[Draft]
    in_fractions: bool = False  # the boxes are fractions of the image's width and height
    remarks: Sequence[str] = ()  # for the user
    strays: Sequence[Problem] = ()  # records that belong to no image
    category_ids: Mapping[str, int] = field(default_factory=dict)  # the source's, unless they are our labels
    test_ids: frozenset[str] = frozenset()  # if the file holds training and test images together


def without_extension(name: str) -> str:
    """A file's name without its folders and its extension. The end of "img.001" is no extension."""
    path = PureWindowsPath(name)
    return path.stem if path.suffix[1:2].isalpha() else path.name
