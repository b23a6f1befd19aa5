"""Running a generator in another process, so that reading a file and working on it each have a core."""

import signal
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

_ITEMS_AT_ONCE = 32
_CHUNKS_AHEAD = 3

_items: Iterator[Any]  # in the other process


def read_ahead(read: Callable[[], Iterator[T]]) -> Iterator[T]:
    """What `read` yields or raises. It, and all that it gives, must be fit for pickling."""
    with ProcessPoolExecutor(1, initializer=_start, initargs=(read,)) as pool:
        chunks = deque(pool.submit(_next_chunk) for _ in range(_CHUNKS_AHEAD))
        while chunk := chunks.popleft().result():
            chunks.append(pool.submit(_next_chunk))
            yield from chunk


def _start(read: Callable[[], Iterator[Any]]) -> None:
    global _items
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C ends it by way of its parent
    _items = read()


def _next_chunk() -> list[Any]:
    return list(islice(_items, _ITEMS_AT_ONCE))
