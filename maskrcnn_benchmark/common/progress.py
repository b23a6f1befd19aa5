"""Progress bars."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from maskrcnn_benchmark.common.console import ForgivingStream

T = TypeVar("T")


def progress(
    items: Iterable[T], label: str, total: int | None, unit: str, *, done: int = 0, shown: bool = True
) -> "tqdm[T]":
    """A progress bar over `items`. Quick work shows none, and one that goes to a log file is redrawn seldom."""
    pause = 0.2 if sys.stderr.isatty() else 10
    return tqdm(
        items,
        desc=label,
        file=ForgivingStream(sys.stderr),
        total=total,
        leave=False,
        unit=unit,
        initial=done,
        disable=not shown,
        mininterval=pause,
        maxinterval=60,
        delay=1,
        dynamic_ncols=True,
    )
