"""How commands write into a folder that the user names.

A hidden list in the folder holds the digest of each file that a command wrote. Only a file that still has that digest
is ever replaced or deleted: any other is the user's.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from maskrcnn_benchmark.common.digests import file_digest
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.common.files import read_json, write_json
from maskrcnn_benchmark.runs.record import HISTORY, PLUGINS, SOURCE, Content, Difference, short_key, shown

ASIDE = "__"  # between a name and how the earlier file of that name differs


class OutputFolder:
    """The files of one kind in a folder, such as the predictions. Names are relative, with forward slashes."""

    def __init__(self, folder: Path, kind: str, adopted: Collection[str] = ()):
        """`adopted` are the files that the caller has recognised as a command's own, listed or not."""
        self.folder = folder
        self.kind = kind
        self.adopted = adopted
        self._list = folder / f".sgg-{kind}"

    def check_free(self, names: Iterable[str], inputs: Iterable[str | Path] = ()) -> None:
        """Refuse now, before the work is done, if these files would replace a user's, or the command's own input."""
        earlier = self.written_earlier()
        self._refuse_taken(names, earlier)
        to_be_replaced = {os.path.realpath(self.folder / name) for name in earlier}
        if not to_be_replaced:
            return
        needed = [path for path in inputs if os.path.realpath(path) in to_be_replaced]
        if needed:
            raise InputError(f"{first_few(needed, 2)}: is an input, and would be overwritten; choose another folder")

    def written_earlier(self) -> dict[str, str]:
        """The digests of the files that are still as a command left them."""
        listed = read_json(self._list) if self._list.is_file() else {}
        intact = {}
        for name in [*listed, *self.adopted]:
            path = self.folder / name
            is_inside = not PurePosixPath(name).is_absolute() and ".." not in Path(name).parts
            if is_inside and path.is_file() and not path.is_symlink():
                digest = file_digest(path)
                if name in self.adopted or digest in listed[name]:
                    intact[name] = digest
        return intact

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yield an empty folder to write in. If the block succeeds, its files replace all the earlier ones."""
        self.folder.mkdir(parents=True, exist_ok=True)
        prefix = f".sgg-{self.kind}-"
        for left_by_a_killed_command in self.folder.glob(f"{prefix}*.partial"):
            shutil.rmtree(left_by_a_killed_command)
        with tempfile.TemporaryDirectory(".partial", prefix, self.folder) as staging:
            yield Path(staging)
            self._move_in(Path(staging))

    def _move_in(self, staging: Path) -> None:
        files = sorted(path for path in staging.rglob("*") if path.is_file())
        new = {path.relative_to(staging).as_posix(): file_digest(path) for path in files}
        earlier = self.written_earlier()
        changing = [name for name in new if not self._has_content(name, new[name])]
        self._refuse_taken(changing, earlier)

        # A command that is killed from here on leaves a mix of both outputs, and both are listed.
        both = {name: [digest] for name, digest in earlier.items()}
        for name, digest in new.items():
            both.setdefault(name, []).append(digest)
        write_json(self._list, both, indent=None)
        for name in earlier.keys() - new.keys():
            self._delete(name)
        for name in changing:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staging / name, self.folder / name)
        write_json(self._list, {name: [digest] for name, digest in new.items()}, indent=None)

    def _has_content(self, name: str, digest: str) -> bool:
        return (self.folder / name).is_file() and file_digest(self.folder / name) == digest

    def _delete(self, name: str) -> None:
        """Delete a file, and the subfolders that this leaves empty."""
        (self.folder / name).unlink(missing_ok=True)
        for subfolder in Path(name).parents[:-1]:
            with suppress(OSError):  # it holds other files
                (self.folder / subfolder).rmdir()

    def _refuse_taken(self, names: Iterable[str], earlier: Collection[str]) -> None:
        paths = [self.folder / name for name in names if name not in earlier]
        taken = [path for path in paths if os.path.lexists(path)]
        taken += [folder for folder in {path.parent for path in paths} if folder.is_file()]
        if taken:
            raise InputError(
                f"{first_few(taken, 2)}: would be overwritten, and was not written by this command or has been "
                "changed since; move it away, or choose another folder"
            )


def aside_name(path: Path, differences: Sequence[Difference], suffixes: Sequence[str] = ("",)) -> Path:
    """A name beside `path` that gives the earlier values of what differs, and is free with each of the suffixes."""
    suffix = suffixes[0]
    how = ",".join(_earlier_value(difference) for difference in differences[:2]) or "earlier"
    first_choice = path.name.removesuffix(suffix) + ASIDE + re.sub(r"[^\w.,=+-]+", "_", how)[:90].rstrip(".")
    name, number = first_choice, 1
    while any(path.with_name(name + ending).exists() for ending in suffixes):
        number += 1
        name = f"{first_choice}_{number}"
    return path.with_name(name + suffix)


def _earlier_value(difference: Difference) -> str:
    key, old, new = short_key(difference.key), difference.old, difference.new
    if difference.key in (PLUGINS, HISTORY, SOURCE):
        return f"earlier_{key.lower()}"
    if isinstance(old, Content):
        return f"earlier_{key}" if Path(old.name).name == Path(new.name).name else f"{key}={Path(shown(old)).name}"
    return f"{key}={shown(old)}"
