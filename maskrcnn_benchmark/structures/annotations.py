"""Ground truth: one image's, and a whole split's."""

import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from maskrcnn_benchmark.common.digests import arrays_digest, data_digest
from maskrcnn_benchmark.common.errors import blame
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, check_names_known, labels_of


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


class View(StrEnum):
    """Which pixels were annotated, in a file that has an EXIF orientation."""

    UNSTATED = ""
    STORED = "stored"
    SHOWN = "shown"  # turned, as a viewer shows them


@dataclass(frozen=True)
class ImageRecord:
    id: str
    width: int
    height: int
    boxes: np.ndarray  # [N, 4] float32, in the image's own pixels
    labels: np.ndarray  # [N]
    relations: np.ndarray  # [M, 3] subject row, object row, predicate; may repeat
    file: str = ""
    annotated_as: View = View.UNSTATED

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

    @property
    def images(self) -> np.ndarray:
        """[total] the image of each row."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def where(self, kept: np.ndarray) -> "Ragged":
        return Ragged(self.rows[kept], np.append(0, kept.cumsum())[self.starts])

    def extended(self, more: "Ragged") -> "Ragged":
        """Each image's rows, and then its rows of `more`."""
        order = np.argsort(np.append(self.images, more.images), kind="stable")
        return Ragged(np.concatenate([self.rows, more.rows.astype(self.rows.dtype)])[order], self.starts + more.starts)


def rows_by_key(keys: np.ndarray) -> list[np.ndarray]:
    """The rows that share each key, lowest key first."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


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
    views: np.ndarray | None = None  # [I] str, each image's `annotated_as`
    sizes_are_trusted: bool = False  # a run need not compare them with the image files before it starts
    # Without a list, the vocabulary has the names in use, and their numbers mean nothing to any other file.
    lists_objects: bool = True
    lists_predicates: bool = True
    category_ids: Mapping[str, int] = field(default_factory=dict)  # by class, in the file that this was converted from

    @classmethod
    def of(cls, name: str, vocabulary: Vocabulary, records: Sequence[ImageRecord]) -> "Split":
        return cls(
            name=name,
            vocabulary=vocabulary,
            ids=np.array([record.id for record in records]),
            files=Ragged.of([np.frombuffer(os.fsencode(record.file), np.uint8) for record in records]),
            sizes=np.array([record.size for record in records]),
            boxes=Ragged.of([record.boxes for record in records]),
            labels=Ragged.of([record.labels for record in records]),
            relations=Ragged.of([record.relations for record in records]),
            views=np.array([record.annotated_as.value for record in records]),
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
            file=os.fsdecode(self.files[image].tobytes()),
            annotated_as=View.UNSTATED if self.views is None else View(self.views[image]),
        )

    def __iter__(self) -> Iterator[ImageRecord]:
        return (self[image] for image in range(len(self)))

    def file_names(self) -> list[str]:
        """Each image's `file`, without the cost of building its record."""
        joined = self.files.rows.tobytes()
        return [os.fsdecode(joined[start:end]) for start, end in itertools.pairwise(self.files.starts.tolist())]

    def class_pairs(self) -> np.ndarray:
        """[total relations] one integer for each subject class and object class."""
        rows = self.relations.rows[:, :2] + self.labels.starts[self.relations.images, None]
        subjects, objects = self.labels.rows[rows].T
        return subjects.astype(np.int64) * self.vocabulary.num_objects + objects

    def with_predicates(self, predicates: np.ndarray) -> "Split":
        rows = self.relations.rows.copy()
        rows[:, 2] = predicates
        return replace(self, relations=replace(self.relations, rows=rows))

    def digest(self) -> str:
        """Changes with any box, label or relation, and with the order of the images."""
        tables = (self.boxes, self.labels, self.relations)
        return hashlib.sha256(b"".join(table.rows.tobytes() + table.starts.tobytes() for table in tables)).hexdigest()

    def without_relations(self, predicates: tuple[str, ...]) -> "Split":
        """The objects alone, in a vocabulary with these predicates."""
        none = Ragged(self.relations.rows[:0], np.zeros_like(self.relations.starts))
        return replace(self, vocabulary=Vocabulary(self.vocabulary.objects, predicates), relations=none)

    def in_vocabulary(self, vocabulary: Vocabulary, whose: str = "the model's") -> "Split":
        """The same annotations, numbered as in a vocabulary that has their names, and perhaps more."""
        if vocabulary == self.vocabulary:
            return self
        objects, predicates = self.vocabulary.objects, self.vocabulary.predicates
        labels, predicate_labels = self.labels.rows, self.relations.rows[:, 2]
        needed_objects = objects if self.lists_objects else _names_in_use(objects, labels)
        needed_predicates = predicates if self.lists_predicates else _names_in_use(predicates, predicate_labels)
        with blame(self.name):
            check_names_known(needed_objects, vocabulary.objects, "object classes", whose)
            check_names_known(needed_predicates, vocabulary.predicates, "predicates", whose)
        new_labels = np.append(0, labels_of(objects, vocabulary.objects))[labels]
        new_predicates = np.append(0, labels_of(predicates, vocabulary.predicates))[predicate_labels]
        renamed = self.with_predicates(new_predicates)
        return replace(renamed, vocabulary=vocabulary, labels=replace(self.labels, rows=new_labels))


def _names_in_use(names: tuple[str, ...], labels: np.ndarray) -> tuple[str, ...]:
    return tuple(names[label - 1] for label in np.unique(labels))


def annotations_digest(split: Split) -> str:
    """It is the same in whatever order the classes are listed."""
    objects, labels = _by_name(split.labels.rows, split.vocabulary.objects)
    predicates, predicate_labels = _by_name(split.relations.rows[:, 2], split.vocabulary.predicates)
    ends = split.relations.rows[:, :2]
    arrays = (split.sizes, split.boxes.rows, split.boxes.starts, labels, ends, predicate_labels, split.relations.starts)
    return data_digest([objects, predicates, arrays_digest(arrays)])


def _by_name(labels: np.ndarray, names: tuple[str, ...]) -> tuple[list[str], np.ndarray]:
    """The names that occur, in alphabetical order, and each label's place among them."""
    used = sorted(np.flatnonzero(np.bincount(labels)).tolist(), key=lambda label: names[label - 1])
    place = np.zeros(len(names) + 1, np.int64)
    place[used] = np.arange(len(used))
    return [names[label - 1] for label in used], place[labels]
