"""Digests of content. They tell accidental differences, at several gigabytes a second; they are no signatures."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash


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


def mark_of(*values: object) -> int:
    """A short digest that fits an int64. Checkpoints hold such marks, so it must not change."""
    return int.from_bytes(xxhash.xxh3_64_digest(ascii(values).encode()), signed=True)
