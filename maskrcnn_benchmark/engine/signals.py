"""Stopping on request, between two steps."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from maskrcnn_benchmark.common.signals import STOP_SIGNALS


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield a list that each of the STOP_SIGNALS appends to, so that the step in hand can finish.

    A second Ctrl-C does not wait.
    """
    received: list[int] = []
    first_time = time.monotonic()

    def note(number: int, _: Any) -> None:
        nonlocal first_time
        # torchrun passes on the Ctrl-C that the terminal has already sent to every process.
        if received and number == signal.SIGINT and time.monotonic() - first_time > 1:
            raise KeyboardInterrupt
        if not received:
            first_time = time.monotonic()
        received.append(number)

    previous = {}
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        for number in STOP_SIGNALS:
            is_under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
            if not is_under_nohup:
                previous[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
