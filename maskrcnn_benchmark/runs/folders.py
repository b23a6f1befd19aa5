"""How commands write into a folder that the user names. This is the one answer to "is this file ours".

A hidden list in the folder holds the digest of each file that a command wrote. Only a file that still has that digest
is ever replaced or deleted: any other is the user's.
"""

import itertools
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from maskrcnn_benchmark.common.digests import file_digest
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.common.files import read_json, write_json
from maskrcnn_benchmark.common.locks import locked
from maskrcnn_benchmark.runs.record import HISTORY, PLUGINS, SOURCE, Content, Difference, short_key, shown

logger = logging.getLogger(__name__)

ASIDE = "__"  # between a name and how the earlier file of that name differs
EARLIER = "earlier"  # the subfolder for whole outputs that have made way for another


class OutputFolder:
    """The files of one kind in a folder, such as the predictions. Names are relative, with forward slashes."""

    def __init__(self, folder: Path, kind: str, adopted: Collection[str] = ()):
        """`adopted` are the files that the caller has recognised as a command's own, listed or not."""
        self.folder = folder
        self.kind = kind
        self.adopted = adopted
        self._list = folder / f".sgg-{kind}"
        self._move = folder / f".sgg-{kind}.moving"  # what `move_aside` has yet to finish
        self._is_held = False
        self._was_free = False

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Refuse any other command that would write this kind here. `replacing` does so too, but only for its block."""
        with ExitStack() as held:
            if not self._is_held:
                try:
                    held.enter_context(locked(self.folder / f".sgg-{self.kind}.lock", timeout=0))
                except Timeout:
                    raise InputError(
                        f"{self.folder}: another command is writing in this folder; wait for it, or choose another"
                    ) from None
                self._is_held = True
                held.callback(setattr, self, "_is_held", False)
                self._tidy_after_a_kill()
            yield

    def listed(self) -> dict[str, list[str]]:
        """The digests that each file was written with. It may have been edited or deleted since."""
        listed = read_json(self._list) if self._list.is_file() else {}
        return {name: digests for name, digests in listed.items() if _stays_inside(name)}

    def written_earlier(self, among: Iterable[str] | None = None) -> dict[str, str]:
        """The digests of the files that are still as a command left them: of all, or of those `among` some names."""
        listed = self.listed()
        intact = {}
        for name in [*listed, *self.adopted] if among is None else among:
            path = self.folder / name
            if (name in listed or name in self.adopted) and path.is_file() and not path.is_symlink():
                digest = file_digest(path)
                if name in self.adopted or digest in listed[name]:
                    intact[name] = digest
        return intact

    def check_free(self, names: Iterable[str], inputs: Iterable[str | Path] = ()) -> None:
        """Refuse now, before the work is done, if these files would replace a user's, or the command's own input."""
        _refuse(self._in_the_way(list(names)).values())
        root = self.folder.resolve()
        real_paths = {Path(os.path.realpath(path)): path for path in inputs}
        inside = {
            real.relative_to(root).as_posix(): path for real, path in real_paths.items() if real.is_relative_to(root)
        }
        if needed := [inside[name] for name in self.written_earlier(inside)]:
            raise InputError(f"{first_few(needed, 2)}: is an input, and would be overwritten; choose another folder")
        self._was_free = True

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield an empty folder to write in. If the block succeeds, its files replace all the earlier ones.

        Call `check_free` first if the work is long. Otherwise a file that was in the way all along is refused after it.
        """
        with self.exclusive(), tempfile.TemporaryDirectory(".partial", f".sgg-{self.kind}-", self.folder) as temporary:
            staging = Path(temporary)
            start = staging.stat().st_ctime_ns  # by the file system's clock
            yield staging
            paths = sorted(path for path in staging.rglob("*") if path.is_file())
            files = {path.relative_to(staging).as_posix(): path for path in paths}
            if not self._was_free:
                changing = [name for name in files if not self._has_content(name, file_digest(files[name]))]
                _refuse(path for path in self._in_the_way(changing).values() if path.lstat().st_ctime_ns <= start)
            self.add(files, instead_of=[*self.listed(), *self.adopted])

    def add(self, files: Mapping[str, Path], instead_of: Iterable[str] = ()) -> None:
        """Move finished files in, each to its name, and delete the earlier files `instead_of` which they come.

        Where a file of the user's is in the way by now, it stays, and ours gets another name.
        """
        in_the_way = self._in_the_way(files)
        new, sources = {}, {}
        for name, source in files.items():
            digest, place = file_digest(source), name
            if name in in_the_way and not self._has_content(name, digest):
                place = next(other for other in _other_names(name) if not self._in_the_way([other]))
                logger.warning(f"{in_the_way[name]} is yours, and is kept. The new file is {self.folder / place}")
            new[place], sources[place] = [digest], source
        stale = {*instead_of, *(next(_other_names(name)) for name in files)} - new.keys()

        # A command that is killed from here on leaves a mix of both outputs, and both are listed.
        listed = self.listed()
        both = listed | {name: [*listed.get(name, []), *digests] for name, digests in new.items()}
        write_json(self._list, both, indent=None)
        for name in self.written_earlier(stale):
            (self.folder / name).unlink()
            self._remove_emptied_folders(name)
        for name, source in sources.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, self.folder / name)
        write_json(self._list, {name: listed[name] for name in listed if name not in stale} | new, indent=None)

    def move_aside(self, differences: Sequence[Difference], also: Iterable[str] = ()) -> Path:
        """Move the whole output to a folder in earlier/, which is named for how it differs, and say so.

        Those of its files that the user has edited go with it, and so do the files or folders `also`.
        """
        with self.exclusive():
            target = _free_name(self.folder / EARLIER, _earlier_values(differences), ("",))
            names = [*self.listed(), *self.adopted, *also, self._list.name]
            write_json(self._move, {"to": target.name, "names": names}, indent=None)
            self._finish_moving()
        how = f": {first_few(differences, 2, '; ')}" if differences else ""
        logger.warning(f"The earlier output is now in {target}{how}")
        return target

    def _finish_moving(self) -> None:
        move = read_json(self._move)
        for name in move["names"]:
            target = f"{EARLIER}/{move['to']}/{name}"
            if _stays_inside(name) and _stays_inside(target) and os.path.lexists(self.folder / name):
                (self.folder / target).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.folder / name, self.folder / target)
                self._remove_emptied_folders(name)
        self._move.unlink()

    def _tidy_after_a_kill(self) -> None:
        if self._move.exists():
            self._finish_moving()
        for unfinished in self.folder.glob(f".sgg-{self.kind}-*.partial"):
            shutil.rmtree(unfinished)
        for unfinished in self.folder.glob(f"..sgg-{self.kind}.*.partial"):  # of the list
            unfinished.unlink()

    def _has_content(self, name: str, digest: str) -> bool:
        return (self.folder / name).is_file() and file_digest(self.folder / name) == digest

    def _remove_emptied_folders(self, name: str) -> None:
        for subfolder in Path(name).parents[:-1]:
            with suppress(OSError):  # it holds other files
                (self.folder / subfolder).rmdir()

    def _in_the_way(self, names: Collection[str]) -> dict[str, Path]:
        """For each of the names that is not free, the user's file that is at its place, or at its folder's."""
        ours = self.written_earlier(names)
        paths = {name: self.folder / name for name in names if name not in ours}
        blocked = {name: path.parent for name, path in paths.items() if path.parent.is_file()}
        return blocked | {name: path for name, path in paths.items() if os.path.lexists(path)}


def _stays_inside(name: str) -> bool:
    return not name.startswith(("/", "\\")) and ".." not in re.split(r"[/\\]", name) and not os.path.splitdrive(name)[0]


def _refuse(in_the_way: Iterable[Path]) -> None:
    if paths := list(dict.fromkeys(in_the_way)):
        raise InputError(
            f"{first_few(paths, 2)}: would be overwritten, and was not written by this command or has been "
            "changed since; move it away, or choose another folder"
        )


def _other_names(name: str) -> Iterator[str]:
    """Such as triplets__new.csv, or pictures__new/a.jpg, and then with numbers."""
    first, slash, rest = name.partition("/")
    stem, suffix = os.path.splitext(first)
    for number in itertools.count(1):
        yield f"{stem}{ASIDE}new{f'_{number}' if number > 1 else ''}{suffix}{slash}{rest}"


def aside_name(path: Path, differences: Sequence[Difference], suffixes: Sequence[str] = ("",)) -> Path:
    """A name beside `path` that gives the earlier values of what differs, and is free with each of the suffixes."""
    return _free_name(path.parent, path.name.removesuffix(suffixes[0]) + ASIDE + _earlier_values(differences), suffixes)


def _free_name(folder: Path, first_choice: str, suffixes: Sequence[str]) -> Path:
    name, number = first_choice, 1
    while any((folder / (name + suffix)).exists() for suffix in suffixes):
        number += 1
        name = f"{first_choice}_{number}"
    return folder / (name + suffixes[0])


def _earlier_values(differences: Sequence[Difference]) -> str:
    how = ",".join(_earlier_value(difference) for difference in differences[:2]) or EARLIER
    return re.sub(r"[^\w.,=+-]+", "_", how)[:90].rstrip(".")


def _earlier_value(difference: Difference) -> str:
    key, old, new = short_key(difference.key), difference.old, difference.new
    if difference.key in (PLUGINS, HISTORY, SOURCE):
        return f"earlier_{key.lower()}"
    if isinstance(old, Content):
        return f"earlier_{key}" if Path(old.name).name == Path(new.name).name else f"{key}={Path(shown(old)).name}"
    return f"{key}={shown(old)}"
