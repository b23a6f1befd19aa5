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
    """What a model is given, and so what it must predict. Each equals its string, such as "predcls"."""

    PREDCLS = "predcls"  # boxes and labels are given
    SGCLS = "sgcls"  # boxes are given
    SGDET = "sgdet"  # only the image is given
    DETECTION = "detection"  # objects alone, without relations

    @property
    def boxes_given(self) -> bool:
        return self in (Task.PREDCLS, Task.SGCLS)


class Protocol(StrEnum):
    """Whose metrics a split is scored with: Visual Genome's or Open Images'."""

    VG = "vg"
    OPEN_IMAGES = "open_images"


class View(StrEnum):
    """Which pixels were annotated, in a file that has an EXIF orientation."""

    UNSTATED = ""
    STORED = "stored"
    SHOWN = "shown"  # turned, as a viewer shows them


@dataclass(frozen=True)
class ImageRecord:
    """The ground truth of one image."""

    id: str  # unique within its split
    width: int  # in pixels
    height: int  # in pixels
    boxes: np.ndarray  # [N, 4] float32 x1, y1, x2, y2, in the image's own pixels
    labels: np.ndarray  # [N] object classes, from 1
    relations: np.ndarray  # [M, 3] subject row, object row, predicate; may repeat
    file: str = ""  # the image's path; empty if there is none
    annotated_as: View = View.UNSTATED  # which pixels the boxes are on

    @classmethod
    def without_annotations(
        cls, image_id: str, size: tuple[int, int], file: str = "", view: View = View.UNSTATED
    ) -> "ImageRecord":
        boxes, labels, relations = np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros((0, 3), np.int64)
        return cls(image_id, *size, boxes, labels, relations, file, view)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def triplets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Subject label, object label and predicate of each relation."""
        return self.labels[self.relations[:, 0]], self.labels[self.relations[:, 1]], self.relations[:, 2]


@dataclass(frozen=True)
class Ragged:
    """The rows of all images in one array, where each image has its own number of rows."""

    rows: np.ndarray  # [K, ...] the K rows of all images, image after image
    starts: np.ndarray  # [I + 1] each image's first row, and then K

    @classmethod
    def of(cls, parts: Sequence[np.ndarray]) -> "Ragged":
        return cls(np.concatenate(parts), np.cumsum([0, *(len(part) for part in parts)]))

    def __getitem__(self, image: int) -> np.ndarray:
        return self.rows[self.starts[image] : self.starts[image + 1]]

    @property
    def counts(self) -> np.ndarray:
        """[I] the number of rows of each image."""
        return np.diff(self.starts)

    @property
    def images(self) -> np.ndarray:
        """[K] the image of each row."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def where(self, kept: np.ndarray) -> "Ragged":
        """Only the rows where the [K] mask `kept` is true."""
        kept_before = np.append(0, kept.cumsum())  # [K + 1]
        return Ragged(self.rows[kept], kept_before[self.starts])

    def extended(self, more: "Ragged") -> "Ragged":
        """Each image's rows, and then its rows of `more`."""
        order = np.argsort(np.append(self.images, more.images), kind="stable")
        rows = np.concatenate([self.rows, more.rows.astype(self.rows.dtype)])
        return Ragged(rows[order], self.starts + more.starts)


RELATION_ROWS = "relations as [M, 3] integers: the rows of two of the image's boxes, and a predicate"


def are_relations(rows: object, num_boxes: int | np.ndarray, num_predicates: int) -> bool:
    """Whether `rows` are relations to train on, which may be ignored ones. `num_boxes` may be given for each row."""
    if not isinstance(rows, np.ndarray) or rows.shape[1:] != (3,) or rows.dtype.kind != "i":
        return False
    subjects, objects, predicates = rows.T
    has_boxes = (subjects >= 0) & (objects >= 0) & (subjects < num_boxes) & (objects < num_boxes)
    return bool((has_boxes & (predicates >= -1) & (predicates < num_predicates)).all())


def first_of_each_pair(relations: np.ndarray, sort_keys: np.ndarray) -> np.ndarray:
    """For each pair among the [M, 3] relations, the row that has the lowest of the [M] keys."""
    order = np.argsort(sort_keys)
    subjects, objects, _ = relations[order].astype(np.int64).T
    _, first = np.unique(subjects * 2**32 + objects, return_index=True)
    return order[first]


def rarest_of_each_pair(relations: np.ndarray, predicate_counts: np.ndarray) -> np.ndarray:
    """For each pair among the [M, 3] relations, the row of its predicate with the lowest of the [R] counts."""
    return first_of_each_pair(relations, predicate_counts[relations[:, 2]])


def rows_by_key(keys: np.ndarray) -> list[np.ndarray]:
    """The rows that share each key, lowest key first."""
    if not len(keys):
        return []
    order = np.argsort(keys, kind="stable")
    group_starts = np.flatnonzero(np.diff(keys[order])) + 1
    return np.split(order, group_starts)


@dataclass(frozen=True)
class Split:
    """The annotations of many images, in a few arrays.

    Forked loader workers share arrays; they would each end up with a copy of a list of records.
    """

    name: str  # what the user called it: a path or a catalogue name
    vocabulary: Vocabulary  # the names of the labels and the predicates
    ids: np.ndarray  # [I] str
    files: Ragged  # each image's path, as bytes
    sizes: np.ndarray  # [I, 2] width, height
    boxes: Ragged  # [N, 4] for each image; these three are as in ImageRecord
    labels: Ragged  # [N] for each image
    relations: Ragged  # [M, 3] for each image
    protocol: Protocol = Protocol.VG  # whose metrics apply
    # The benchmarks count FREQ on the boxes as their files hold them, before scaling and clipping.
    stored_boxes: Ragged | None = None  # [N, 4] for each image
    frequency_needs_overlap: bool = False  # FREQ counts only the relations whose two boxes overlap
    views: np.ndarray | None = None  # [I] str, each image's `annotated_as`
    sizes_are_trusted: bool = False  # a run need not compare them with the image files before it starts
    # Without a list, the vocabulary has the names in use, and their numbers mean nothing to any other file.
    lists_objects: bool = True  # the file has a list of object classes
    lists_predicates: bool = True  # the file has a list of predicates
    category_ids: Mapping[str, int] = field(default_factory=dict)  # by class, in the file that this was converted from
    benchmark: str = ""  # the published data set of which it is a standard split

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

    def only(self, images: np.ndarray) -> "Split":
        """The split of these rows alone, of which there is one at least."""

        def cut(table: Ragged) -> Ragged:
            return Ragged.of([table[image] for image in images])

        return replace(
            self,
            ids=self.ids[images],
            files=cut(self.files),
            sizes=self.sizes[images],
            boxes=cut(self.boxes),
            labels=cut(self.labels),
            relations=cut(self.relations),
            stored_boxes=None if self.stored_boxes is None else cut(self.stored_boxes),
            views=None if self.views is None else self.views[images],
        )

    def file_names(self) -> list[str]:
        """Each image's `file`, without the cost of building its record."""
        joined = self.files.rows.tobytes()
        return [os.fsdecode(joined[start:end]) for start, end in itertools.pairwise(self.files.starts.tolist())]

    def class_pairs(self) -> np.ndarray:
        """[M] for each relation of the split, one integer that stands for its subject and object classes."""
        rows = self.relations.rows[:, :2] + self.labels.starts[self.relations.images, None]
        subjects, objects = self.labels.rows[rows].T
        return subjects.astype(np.int64) * self.vocabulary.num_objects + objects

    def with_predicates(self, predicates: np.ndarray) -> "Split":
        """The same split with these [M] predicates, one for each relation of the split."""
        rows = self.relations.rows.copy()
        rows[:, 2] = predicates
        return replace(self, relations=replace(self.relations, rows=rows))

    def digest(self) -> str:
        """A hash that changes with any box, label or relation, and with the order of the images."""
        digest = hashlib.sha256()
        for table in (self.boxes, self.labels, self.relations):
            digest.update(table.rows.tobytes())
            digest.update(table.starts.tobytes())
        return digest.hexdigest()

    def without_relations(self, predicates: tuple[str, ...]) -> "Split":
        """The objects alone, in a vocabulary with these predicates."""
        no_relations = Ragged(self.relations.rows[:0], np.zeros_like(self.relations.starts))
        return replace(self, vocabulary=Vocabulary(self.vocabulary.objects, predicates), relations=no_relations)

    def in_vocabulary(self, vocabulary: Vocabulary, whose: str = "the model's") -> "Split":
        """The same annotations, numbered as in a vocabulary that has their names, and perhaps more."""
        if vocabulary == self.vocabulary:
            return self
        objects = self.vocabulary.objects
        predicates = self.vocabulary.predicates
        labels = self.labels.rows
        predicate_labels = self.relations.rows[:, 2]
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
    """A digest of the sizes and annotations that is the same in whatever order the classes are listed."""
    objects, labels = _by_name(split.labels.rows, split.vocabulary.objects)
    predicates, predicate_labels = _by_name(split.relations.rows[:, 2], split.vocabulary.predicates)
    pairs = split.relations.rows[:, :2]
    arrays = (
        split.sizes,
        split.boxes.rows,
        split.boxes.starts,
        labels,
        pairs,
        predicate_labels,
        split.relations.starts,
    )
    return data_digest([objects, predicates, arrays_digest(arrays)])


def _by_name(labels: np.ndarray, names: tuple[str, ...]) -> tuple[list[str], np.ndarray]:
    """The names that occur, in alphabetical order, and each label's place among them."""
    used = sorted(np.flatnonzero(np.bincount(labels)).tolist(), key=lambda label: names[label - 1])
    place = np.zeros(len(names) + 1, np.int64)
    place[used] = np.arange(len(used))
    return [names[label - 1] for label in used], place[labels]
