"""Locks that the system frees however their process dies."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

logger = logging.getLogger(__name__)


@contextmanager
def locked(path: Path, timeout: float = -1) -> Iterator[None]:
    """Hold the lock, or raise filelock's Timeout. On a file system without locks, as some clusters have, go without.

    A marker file would not do there, since a killed run would leave it behind.
    """
    if not _can_lock(path):
        logger.warning(f"{path.parent}: its file system has no locks, so take care that only one job writes there")
        yield
        return
    with FileLock(path, timeout=timeout):
        yield


def _can_lock(path: Path) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # another process has it
            return True
        except OSError:
            return False
    return True
