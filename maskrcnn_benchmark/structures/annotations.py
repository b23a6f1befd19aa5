"""Ground truth: one image's, and a whole split's."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from maskrcnn_benchmark.structures.errors import blame
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


class Task(StrEnum):
    PREDCLS = "predcls"  # boxes and labels are given
    SGCLS = "sgcls"  # boxes are given
    SGDET = "sgdet"  # only the image is given
    DETECTION = "detection"  # objects alone, without relations

    @property
    def boxes_given(self) -> bool:
        return self in (Task.PREDCLS, Task.SGCLS)


class Protocol(StrEnum):
    VG = "vg"
    OPEN_IMAGES = "open_images"


@dataclass(frozen=True)
class ImageRecord:
    id: str
    width: int
    height: int
    boxes: np.ndarray  # [N, 4] float32, in the image's own pixels
    labels: np.ndarray  # [N]
    relations: np.ndarray  # [M, 3] subject row, object row, predicate; may repeat
    file: str = ""

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def triplets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Subject label, object label and predicate of each relation."""
        return self.labels[self.relations[:, 0]], self.labels[self.relations[:, 1]], self.relations[:, 2]


@dataclass(frozen=True)
class Ragged:
    """Rows that belong to images, in one array."""

    rows: np.ndarray  # [total, ...]
    starts: np.ndarray  # [I + 1]

    @classmethod
    def of(cls, parts: Sequence[np.ndarray]) -> "Ragged":
        return cls(np.concatenate(parts), np.cumsum([0, *(len(part) for part in parts)]))

    def __getitem__(self, image: int) -> np.ndarray:
        return self.rows[self.starts[image] : self.starts[image + 1]]

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)


@dataclass(frozen=True)
class Split:
    """The annotations of many images, in a few arrays.

    Forked loader workers share arrays; they would each end up with a copy of a list of records.
    """

    name: str  # what the user called it: a path or a catalogue name
    vocabulary: Vocabulary
    ids: np.ndarray  # [I] str
    files: Ragged  # UTF-8 bytes
    sizes: np.ndarray  # [I, 2] width, height
    boxes: Ragged
    labels: Ragged
    relations: Ragged
    protocol: Protocol = Protocol.VG
    # The benchmarks count FREQ on the boxes as their files hold them, before scaling and clipping.
    stored_boxes: Ragged | None = None
    frequency_needs_overlap: bool = False

    @classmethod
    def of(cls, name: str, vocabulary: Vocabulary, records: Sequence[ImageRecord]) -> "Split":
        return cls(
            name=name,
            vocabulary=vocabulary,
            ids=np.array([record.id for record in records]),
            files=Ragged.of([np.frombuffer(record.file.encode(), np.uint8) for record in records]),
            sizes=np.array([record.size for record in records]),
            boxes=Ragged.of([record.boxes for record in records]),
            labels=Ragged.of([record.labels for record in records]),
            relations=Ragged.of([record.relations for record in records]),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, image: int) -> ImageRecord:
        width, height = self.sizes[image].tolist()
        return ImageRecord(
            id=str(self.ids[image]),
            width=width,
            height=height,
            boxes=self.boxes[image],
            labels=self.labels[image],
            relations=self.relations[image],
            file=self.files[image].tobytes().decode(),
        )

    def __iter__(self) -> Iterator[ImageRecord]:
        return (self[image] for image in range(len(self)))

    def digest(self) -> str:
        """Changes with any box, label or relation, and with the order of the images."""
        tables = (self.boxes, self.labels, self.relations)
        return hashlib.sha256(b"".join(table.rows.tobytes() + table.starts.tobytes() for table in tables)).hexdigest()

    def in_vocabulary(self, vocabulary: Vocabulary) -> "Split":
        """The same annotations, numbered as in a vocabulary that has the same names in another order."""
        if vocabulary == self.vocabulary:
            return self
        with blame(self.name):
            objects, predicates = self.vocabulary.translation(vocabulary)
        relations = self.relations.rows.copy()
        relations[:, 2] = predicates[relations[:, 2]]
        return replace(
            self,
            vocabulary=vocabulary,
            labels=replace(self.labels, rows=objects[self.labels.rows]),
            relations=replace(self.relations, rows=relations),
        )
