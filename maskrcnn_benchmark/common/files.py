"""Reading text and JSON, and writing a file so that it is either whole or absent."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from maskrcnn_benchmark.common.errors import InputError, blame


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a user's text file. Errors raised while it is open name it."""
    with blame(path):
        try:
            with path.open(encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError:
            raise InputError("not UTF-8 text; save it as UTF-8") from None
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}") from None


def without_repeated_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """The dict of a JSON object's items. Left alone, `json` would keep the last value of a repeated key."""
    mapping = dict(items)
    if len(mapping) < len(items):
        [(key, _)] = Counter(key for key, _ in items).most_common(1)
        raise InputError(f"the key {key!r} is given twice")
    return mapping


def read_json(path: Path) -> Any:
    with open_text(path) as file:
        try:
            return json.load(file, object_pairs_hook=without_repeated_keys)
        except UnicodeDecodeError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"not valid JSON: {error}") from None


@contextmanager
def atomic_path(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to; it takes the place of `path` only if the block succeeds.

    A durable file is on the disk by then, so that it survives a power cut too.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")  # a path may not be valid Unicode


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    write_text(path, json.dumps(content, indent=indent, ensure_ascii=False, allow_nan=False) + "\n")
