"""Digests of content. They tell accidental differences, at several gigabytes a second; they are no signatures."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash

from maskrcnn_benchmark.structures.annotations import Split


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def bytes_digest(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def data_digest(plain_data: object) -> str:
    return bytes_digest(json.dumps(plain_data, sort_keys=True).encode())


def arrays_digest(arrays: Iterable[np.ndarray]) -> str:
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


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
