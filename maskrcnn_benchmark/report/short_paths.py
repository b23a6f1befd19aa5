"""Paths as a report shows them. It is made to be shared, so it leaves out the folders above a run or a file."""

import re
from collections.abc import Iterable
from pathlib import Path

_SLASH = re.compile(r"[/\\]")
_ON_THE_HUB = re.compile(r"\w+://.*|(timm/)?\w[\w.-]*/[\w.-]+@[0-9a-f]{40}|timm/[\w.@-]+")
# A path up to its last slash. A folder's name may have spaces in it.
_FOLDERS = re.compile(r"[^\s/\\]*[/\\](?:[^/\\,;:]*[^/\\,;:\s][/\\])*")
_CHANGED_TO = " and is now "  # between the two paths of a record's Difference


def short_path(path: str, others: Iterable[str] = (), least: int = 1) -> str:
    """The `least` last parts of the path, and more only where they tell it from the others. A Hub name stays whole."""
    if _ON_THE_HUB.fullmatch(path):
        return path
    parts = _parts(path)
    rivals = [_parts(other) for other in others if _parts(other) != parts]
    length = least
    while any(rival[-length:] == parts[-length:] for rival in rivals):
        length += 1
    return "/".join(parts[-length:])


def result_place(file: Path, others: Iterable[Path]) -> str:
    """Where a metrics file is, such as motifs/inference/test."""

    def place(of: Path) -> str:
        return str(of.resolve().parent if of.name == "metrics.json" else of.resolve())

    is_in_run = Path(place(file)).parent.name == "inference"
    return short_path(place(file), map(place, others), least=3 if is_in_run else 1)


def without_folders(message: object) -> str:
    """A message, with only the last part of each path in it."""
    return _CHANGED_TO.join(_FOLDERS.sub("", part) for part in str(message).split(_CHANGED_TO))


def _parts(path: str) -> list[str]:
    return _SLASH.split(path.rstrip("/\\"))
