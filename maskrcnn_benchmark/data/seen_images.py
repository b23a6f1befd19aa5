"""Marks by which a checkpoint knows the images that it was trained on, without the training set at hand."""

import os
from contextlib import suppress
from functools import cache

import numpy as np
import xxhash

from maskrcnn_benchmark.structures.annotations import Split

_NONE = 0


def image_marks(split: Split) -> np.ndarray:
    """[I, 2] int64: a hash of each image's id, size and boxes, and one of its file. Without boxes or a file, 0."""
    real_folder = cache(os.path.realpath)
    box_marks = np.full(len(split), _NONE, np.uint64)
    file_marks = np.full(len(split), _NONE, np.uint64)
    for row, record in enumerate(split):
        if len(record.boxes):
            boxes = sorted(record.boxes.round().astype(np.int64).tolist())  # conversions round and reorder them
            box_marks[row] = _mark(record.id, record.size, boxes)
        if record.file:
            folder, name = os.path.split(record.file)
            with suppress(OSError):
                file_marks[row] = _mark(real_folder(folder), name, os.path.getsize(record.file))
    return np.column_stack([box_marks, file_marks]).view(np.int64)


def id_marks(split: Split) -> np.ndarray:
    """[I] int64: a hash of each image's id and size alone.

    A model stores these only for a public data set, whose images keep their ids under any annotations. In the data of
    users, two different images may well share an id and a size.
    """
    marks = [_mark(image_id, size) for image_id, size in zip(split.ids.tolist(), split.sizes.tolist(), strict=True)]
    return np.array(marks, np.uint64).view(np.int64)


def _mark(*values: object) -> int:
    return xxhash.xxh3_64_intdigest(ascii(values).encode())


def seen_ids(split: Split, known_marks: np.ndarray) -> list[str]:
    """The ids of the images that have one of `known_marks`."""
    marks = np.column_stack([image_marks(split), id_marks(split)])
    is_known = np.isin(marks, known_marks) & (marks != _NONE)  # [I, 3]
    return split.ids[is_known.any(1)].tolist()
