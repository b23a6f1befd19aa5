"""What a model has seen, and whether an image is among that.

A checkpoint keeps a few 64-bit marks for each image, so the answer does not need the training set at hand.
"""

import math
import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from maskrcnn_benchmark.common.digests import mark_of
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.runs.image_digests import image_digests
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.subsets import united
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_NONE = 0  # in place of a mark, for an image without boxes or without a file
_SAME_BOX = 1.0  # pixels; conversions round and clip
_CHANCE = 1e-3


def _nothing() -> np.ndarray:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Seen:
    """All that has shaped a model: in its own run, in an earlier stage, or in the weights that it started from."""

    training: np.ndarray = field(default_factory=_nothing)  # [K] `Images.marks`
    validation: np.ndarray = field(default_factory=_nothing)  # [K] likewise, of those that chose among checkpoints
    names: Vocabulary = field(default_factory=lambda: Vocabulary((), ()))  # those that it was trained with
    triplets: np.ndarray = field(default_factory=_nothing)  # [K] those trained on, as `names.triplet_codes`

    def __or__(self, other: "Seen") -> "Seen":
        names = united(self.names, other.names.spelt_as(self.names))
        return Seen(
            training=_distinct(self.training, other.training),
            validation=_distinct(self.validation, other.validation),
            names=names,
            triplets=_distinct(self.triplets_in(names), other.triplets_in(names)),
        )

    def triplets_in(self, vocabulary: Vocabulary) -> np.ndarray:
        """[K] the sorted codes in another vocabulary, of the triplets whose names it has."""
        codes = self.names.spelt_as(vocabulary).recoded(self.triplets, vocabulary)
        return np.sort(codes[codes >= 0])


class Images:
    """The images of a split, to be compared with others.

    Two are the same if their files have the same content, if they have the same id, size and boxes, or if ids and
    sizes agree beyond chance.
    """

    def __init__(self, split: Split, whole: Split | None = None):
        self.split = split
        self.whole = whole or split  # before any images were left out

    def without(self, ids: Collection[str]) -> "Images":
        return Images(self.split.only(np.flatnonzero([each not in ids for each in self._ids])), self.whole)

    @cached_property
    def marks(self) -> np.ndarray:
        """[K] by which `among` knows these images again."""
        columns = [self._by_id, self._by_id_and_size, self._by_boxes, self._by_content]
        if self.split.benchmark:
            columns.append(self._by_content_in_benchmark)
        marks = _distinct(*columns)
        return marks[marks != _NONE]

    @cached_property
    def public_marks(self) -> np.ndarray:
        """[I] fewer marks, for a public data set. Its images keep their ids, so an id and a size are proof enough."""
        sizes = self.split.sizes.tolist()
        return np.array([mark_of(image_id, size) for image_id, size in zip(self._ids, sizes, strict=True)], np.int64)

    def among(self, marks: np.ndarray) -> list[str]:
        """The ids of the images that the marks know."""
        return self.split.ids[self._are_among(marks)].tolist()

    def shared_with(self, other: "Images") -> list[str]:
        """As `among`. With both splits at hand, boxes that were moved a little or left out are recognised too."""
        is_shared = self._are_among(other.marks)
        row_of = {image_id: row for row, image_id in enumerate(other._ids)}
        for row in np.flatnonzero(_are_in(self._by_id_and_size, other.marks) & ~is_shared).tolist():
            twin_boxes = other.split.boxes[row_of[self._ids[row]]]
            is_shared[row] = _same_boxes(self.split.boxes[row], twin_boxes, self.split.sizes[row])
        return self.split.ids[is_shared].tolist()

    def refuse(self, ids: Sequence[str], other_set: str, consequence: str = "") -> None:
        """Raise if there are any `ids`, which are those of images that are also in `other_set`."""
        if ids:
            raise InputError(f"{self.split.name}: image {first_few(ids)} is also in {other_set}{consequence}")

    def _are_among(self, marks: np.ndarray) -> np.ndarray:
        """[I] bool."""
        if not len(marks):
            return np.full(len(self.split), False)
        has_same_file = _are_in(self._by_content, marks) | _are_in(self._by_path, marks)
        if self.split.benchmark:  # its published splits stay as they are, even if it has a photograph twice
            has_same_file &= ~_are_in(self._by_content_in_benchmark, marks)
        has_same_annotation = _are_in(self._by_boxes, marks) | _are_in(self.public_marks, marks)
        return has_same_file | has_same_annotation | self._follow_ids(marks)

    def _follow_ids(self, marks: np.ndarray) -> np.ndarray:
        """[I] the images with a known id and its size, unless that may be chance.

        Two sets may both count from 1, and with one camera their sizes agree as well.
        """
        has_size = _are_in(self._by_id_and_size, marks)
        sizes = [tuple(size) for size in self.split.sizes.tolist()]
        counts = Counter(sizes)
        matched_sizes = {sizes[row] for row in np.flatnonzero(has_size)}
        chance = math.prod(counts[size] / len(sizes) for size in matched_sizes)
        nearly_all_agree = has_size.sum() >= 0.9 * _are_in(self._by_id, marks).sum()
        return has_size & (nearly_all_agree and chance < _CHANCE)

    @cached_property
    def _ids(self) -> list[str]:
        return self.split.ids.tolist()

    @cached_property
    def _by_id(self) -> np.ndarray:
        return np.array([mark_of(image_id) for image_id in self._ids], np.int64)

    @property
    def _by_id_and_size(self) -> np.ndarray:
        widths, heights = self.split.sizes.astype(np.int64).T
        return self._by_id ^ (widths << 32 | heights)

    @cached_property
    def _by_boxes(self) -> np.ndarray:
        boxes = self.split.boxes.rows.round().astype(np.int64).tolist()  # conversions round and reorder them
        starts = self.split.boxes.starts.tolist()
        marks = np.full(len(self.split), _NONE, np.int64)
        for row, size in enumerate(self.split.sizes.tolist()):
            if of_image := boxes[starts[row] : starts[row + 1]]:
                marks[row] = mark_of(self._ids[row], tuple(size), sorted(of_image))
        return marks

    @cached_property
    def _by_content(self) -> np.ndarray:
        """A file that is not on this machine is known by its path."""
        files = self.split.file_names()
        marks = np.full(len(files), _NONE, np.int64)
        for row, digest in enumerate(image_digests(files)):
            if files[row]:
                marks[row] = mark_of(digest or os.path.abspath(files[row]))
        return marks

    @property
    def _by_content_in_benchmark(self) -> np.ndarray:
        return np.where(self._by_content == _NONE, _NONE, self._by_content ^ mark_of(self.split.benchmark))

    @cached_property
    def _by_path(self) -> np.ndarray:
        """How checkpoints up to format 4 mark a file."""
        real_folder = cache(os.path.realpath)
        marks = np.full(len(self.split), _NONE, np.int64)
        for row, file in enumerate(self.split.file_names()):
            folder, name = os.path.split(file)
            with suppress(OSError):
                marks[row] = mark_of(real_folder(folder), name, os.path.getsize(file))
        return marks


def _distinct(*arrays: np.ndarray) -> np.ndarray:
    """The values of all, sorted and each once. Sorting is many times quicker here than np.unique."""
    values = np.sort(np.concatenate(arrays))
    return values[np.diff(values, prepend=values[:1] - 1) != 0]


def _are_in(wanted: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """[I] whether each of `wanted` is among the sorted marks."""
    return (np.searchsorted(marks, wanted, "right") > np.searchsorted(marks, wanted, "left")) & (wanted != _NONE)


def _same_boxes(first: np.ndarray, second: np.ndarray, size: np.ndarray) -> bool:
    """Whether all the boxes of one image are among the other's, in any order."""
    if not len(first) or not len(second):
        return False
    limits = np.tile(size, 2) - 1
    alike = (np.abs(first.clip(0, limits)[:, None] - second.clip(0, limits)[None]) < _SAME_BOX).all(2)
    return bool(alike.any(1).all() or alike.any(0).all())
