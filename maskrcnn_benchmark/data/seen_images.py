"""Marks by which a checkpoint knows the images that it was trained on, without the training set at hand."""

import os
from contextlib import suppress
from functools import cache

import numpy as np
import xxhash

from maskrcnn_benchmark.structures.annotations import Split

_NONE = 0


def image_marks(split: Split) -> np.ndarray:
    """[I, 2] int64: one of the id, size and boxes, and one of the file. An image without boxes or a file has 0."""
    real_folder = cache(os.path.realpath)
    marks = np.full((len(split), 2), _NONE, np.uint64)
    for row, record in enumerate(split):
        if len(record.boxes):
            boxes = sorted(record.boxes.round().astype(np.int64).tolist())  # conversions round and reorder them
            marks[row, 0] = xxhash.xxh3_64_intdigest(ascii((record.id, record.size, boxes)).encode())
        if record.file:
            folder, name = os.path.split(record.file)
            with suppress(OSError):
                place = (real_folder(folder), name, os.path.getsize(record.file))
                marks[row, 1] = xxhash.xxh3_64_intdigest(ascii(place).encode())
    return marks.view(np.int64)


def seen_ids(split: Split, known_marks: np.ndarray) -> list[str]:
    marks = image_marks(split)
    return split.ids[(np.isin(marks, known_marks) & (marks != _NONE)).any(1)].tolist()
