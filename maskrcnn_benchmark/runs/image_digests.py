"""The digests of many image files. Each file is read once, and its digest is kept until the file changes."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from maskrcnn_benchmark.common.digests import bytes_digest, file_digest, mark_of
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.common.progress import progress

_ROW = np.dtype([("path", np.int64), ("stamp", np.int64), ("digest", "S32")])
_READERS = 8
_FILES_PER_SAVE = 10_000
_CLOCK_TICK = 2  # seconds. A file that is changed again within one tick may keep its stamp

_Kept = dict[int, tuple[int, bytes]]  # by the mark of a path: the file's stamp and its digest


def image_digests(files: Sequence[str]) -> list[str]:
    """Each file's `file_digest`, or an empty string for one that is empty or cannot be read."""
    paths = [os.path.abspath(file) if file else "" for file in files]
    stamps = {path: stamp for path in paths if path and (stamp := _stamp(path))}
    if not stamps:
        return [""] * len(paths)
    table = _table_of(list(stamps))
    kept = _read(table)
    digests = {}
    for path, stamp in stamps.items():
        kept_stamp, kept_digest = kept.get(mark_of(path), (0, b""))
        if kept_stamp == stamp:
            digests[path] = kept_digest.decode()

    unknown = [path for path in stamps if path not in digests]
    with ThreadPoolExecutor(_READERS) as readers, progress(unknown, "Identifying images", len(unknown), "file") as bar:
        for start in range(0, len(unknown), _FILES_PER_SAVE):
            part = unknown[start : start + _FILES_PER_SAVE]
            for path, (digest, is_settled) in zip(part, readers.map(_digest, part), strict=True):
                digests[path] = digest
                if is_settled:
                    kept[mark_of(path)] = stamps[path], digest.encode()
                bar.update()
            _write(table, kept)
    return [digests.get(path, "") for path in paths]


def _stamp(path: str) -> int:
    """A number that changes with the file, or 0 if there is nothing to read."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns)) if status.st_size else 0


def _digest(path: str) -> tuple[str, bool]:
    """The digest, and whether the file is old enough for it to be kept."""
    try:
        is_settled = abs(time.time() - os.stat(path).st_ctime) > _CLOCK_TICK
        return file_digest(Path(path)), is_settled
    except OSError:
        return "", False


def _table_of(paths: list[str]) -> Path:
    """One table serves all the files below their common folder."""
    folder = os.path.commonpath([os.path.dirname(min(paths)), os.path.dirname(max(paths))])
    cache = Path(os.environ.get("SGG_DIGESTS") or "~/.cache/sgg/digests").expanduser()
    return cache / f"{bytes_digest(os.fsencode(folder))}.npy"


def _read(table: Path) -> _Kept:
    try:
        return {path: (stamp, digest) for path, stamp, digest in np.load(table).tolist()}
    except (OSError, ValueError, EOFError):  # absent or damaged
        return {}


def _write(table: Path, kept: _Kept) -> None:
    if not kept:
        return
    rows = np.array([(path, stamp, digest) for path, (stamp, digest) in kept.items()], _ROW)
    with suppress(OSError), atomic_path(table, durable=False) as partial, partial.open("wb") as file:
        np.save(file, rows)
