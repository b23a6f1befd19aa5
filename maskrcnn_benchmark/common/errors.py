"""Errors that the user can act on. Commands print them in a line or two, without a traceback."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class InputError(Exception):
    """A file, a key or a value cannot be used. The message names it, and the cause."""


class Interrupted(Exception):
    """A signal asked the run to stop, and it has saved its work."""


@contextmanager
def blame(place: object) -> Iterator[None]:
    """Put a file or an image in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""


def first_few(items: Sequence[object], limit: int = 3, separator: str = ", ") -> str:
    """The first items as text, such as "a, b, c and 7 more"."""
    shown = separator.join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def printable(text: str) -> str:
    """The text with half an emoji or a NUL replaced by its escape, since UTF-8 or HDF5 cannot hold them."""
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\\x00")
