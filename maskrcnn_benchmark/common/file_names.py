"""Which file a name means, when the name was written on another machine or before the files were moved."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_Parts = tuple[str, ...]  # of a path: its folders, and then the file's name
_EXTENSION = re.compile(r"(?<=.)\.[a-z][a-z0-9]{1,3}$", re.IGNORECASE)
_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")


@dataclass(frozen=True)
class Match:
    """What one name may mean."""

    files: Sequence[int]  # positions among the files
    is_shared: bool  # another name fits one of them as well

    @property
    def is_clear(self) -> bool:
        return len(self.files) == 1 and not self.is_shared


def stem(path: str) -> str:
    """A file's name without its folders and its extension. The end of "img.001" is no extension."""
    return _EXTENSION.sub("", path.replace("\\", "/").rpartition("/")[2])


def plain_number(text: str) -> str:
    """An id as it is after a program took it for a number: "0017" and "17.0" are "17". Other text stays."""
    number = _NUMBER.fullmatch(text)
    return number[1] if number else text


def match_names(names: Sequence[str], files: Sequence[str], folder: str | None = None) -> list[Match]:
    """For each name, the files whose paths end as it does. `folder` holds them; by default it is their common one.

    Case and then the extension are ignored for a name that fits no file otherwise. A file goes to the names that fit
    it best, and to no other.
    """
    repeats = Counter(names)
    name_parts = [_parts(name) for name in repeats]
    file_parts = [_parts(file) for file in files]
    root = _parts(folder) if folder else _common_folder(file_parts)
    search = _Search(name_parts, file_parts, root)

    claims: dict[int, tuple[tuple[int, int], list[int]]] = {}  # by name: how well it fits, and which files
    for closeness, spelling in ((2, _as_written), (1, _folded), (0, _without_extension)):
        unmatched = [row for row in range(len(name_parts)) if row not in claims]
        for row, (agreement, found) in search.find(unmatched, spelling).items():
            claims[row] = (closeness, agreement), found

    fits: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by file: those of its two best names
    for fit, found in claims.values():
        for file in found:
            fits[file] = sorted([*fits[file], fit], reverse=True)[:2]
    matches = {}
    for row, name in enumerate(repeats):
        fit, found = claims.get(row, ((0, 0), []))
        won = [file for file in found if fits[file][0] == fit]
        matches[name] = Match(won, is_shared=any(repeats[name] > 1 or fits[file] == [fit, fit] for file in won))
    return [matches[name] for name in names]


class _Search:
    """Looks names up by their endings, so that many files of one name cost no more than others."""

    def __init__(self, names: list[_Parts], files: list[_Parts], root: _Parts):
        self.names = names
        self.files = files
        # How many parts of each path lie below the root. A name may differ in the others.
        self.depths = [len(parts) - len(root) if parts[: len(root)] == root else len(parts) for parts in files]
        self.folders_of_names = _folder_endings(names)
        self.folders_of_files = _folder_endings(files)

    def find(self, rows: list[int], spelling: Callable[[_Parts], _Parts]) -> dict[int, tuple[int, list[int]]]:
        """For those of the names at `rows` that fit any file: in how many parts they agree, and the files."""
        if not rows:
            return {}
        longest = max(len(self.names[row]) for row in rows)
        by_ending: dict[tuple[_Parts, bool], list[int]] = defaultdict(list)  # and by whether it reaches the root
        for file, parts in enumerate(map(spelling, self.files)):
            for length in range(1, min(len(parts), longest) + 1):
                by_ending[parts[-length:], length >= self.depths[file]].append(file)

        found = {}
        for row in rows:
            name = spelling(self.names[row])
            for length in range(len(name), 0, -1):
                files = by_ending.get((name[-length:], True), [])
                if length == len(name):
                    at_that_path = [file for file in files if self.depths[file] == length]
                    if at_that_path:
                        found[row] = length, at_that_path
                        break
                    files = files or by_ending.get((name, False), [])
                if files:
                    if kept := [file for file in files if not self._are_in_two_folders(name, file, length)]:
                        found[row] = length, kept
                    break
        return found

    def _are_in_two_folders(self, name: _Parts, file: int, agreement: int) -> bool:
        """Whether the folder at which the two part is known to the other side, so that it has not just been renamed.

        cam2/1.jpg is not the file cam1/1.jpg if other names lie in cam1, or other files in cam2.
        """
        parts = self.files[file]
        start = -agreement - 1
        if len(parts) > agreement and _folded(parts[start:-1]) in self.folders_of_names:
            return True
        return len(name) > agreement and _folded(name[start:-1]) in self.folders_of_files


def _parts(path: str) -> _Parts:
    return tuple(part for part in path.replace("\\", "/").split("/") if part not in ("", ".")) or ("",)


def _common_folder(paths: list[_Parts]) -> _Parts:
    common = paths[0][:-1] if paths else ()
    for parts in paths:
        while parts[:-1][: len(common)] != common:
            common = common[:-1]
    return common


def _folder_endings(paths: list[_Parts]) -> set[_Parts]:
    folders = {parts[:-1] for parts in paths}
    return {_folded(folder[start:]) for folder in folders for start in range(len(folder))}


def _as_written(parts: _Parts) -> _Parts:
    return parts


def _folded(parts: _Parts) -> _Parts:
    """Without what Windows and macOS ignore: case, and how accents are encoded."""
    return tuple(unicodedata.normalize("NFC", part).strip().casefold() for part in parts)


def _without_extension(parts: _Parts) -> _Parts:
    *folders, name = _folded(parts)
    return *folders, stem(name)
