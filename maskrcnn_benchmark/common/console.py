"""Printing that cannot end a run. A terminal may be closed, or the `tee` behind a pipe killed, at any time."""

import os
from typing import Any, TextIO


class ForgivingStream:
    """A text stream that, once nobody reads it any more, writes to nowhere."""

    def __init__(self, stream: TextIO):
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            # Replacing the descriptor also spares other writers, and Python's own flush at exit.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self._stream.fileno())
            os.close(nowhere)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __eq__(self, other: object) -> bool:
        """tqdm compares streams, to find the bars that a line of the log must clear."""
        return self._stream is getattr(other, "_stream", other)
