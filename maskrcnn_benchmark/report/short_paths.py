"""Paths as a report shows them. It is made to be shared, so it leaves out the folders above a run or a file."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath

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


def short_file(file: Path, others: Iterable[Path]) -> str:
    """A metrics file from its run's folder on, such as motifs/inference/test/metrics.json."""
    file = file.resolve()
    least = 4 if file.parent.parent.name == "inference" else 1
    return short_path(str(file), [str(other.resolve()) for other in others], least)


def result_place(file: Path, others: Iterable[Path]) -> str:
    """The same without the name that all results of runs have."""
    return short_file(file, others).removesuffix("/metrics.json")


def short_test_set(path: PurePath, weights: PurePath) -> str:
    """The file with its folder, which names the data set, unless that is a home folder or lies above the run."""
    is_home = path.parent.parent.name in ("home", "Users")
    if is_home or not path.parent.name or weights.is_relative_to(path.parent):
        return path.name
    return f"{path.parent.name}/{path.name}"


def without_folders(message: object) -> str:
    """A message, with only the last part of each path in it."""
    return _CHANGED_TO.join(_FOLDERS.sub("", part) for part in str(message).split(_CHANGED_TO))


def _parts(path: str) -> list[str]:
    return _SLASH.split(path.rstrip("/\\"))
