"""The id and the file name that each image or video has in an output folder.

Details:
    - An image is predicted again if its id or its file's content has changed, so a renamed file counts as new. For a
      JSON input, a change of its boxes or labels counts too.
    - The graphs are saved after each batch, in the hidden folder `.sgg-predictions-store`, which is about as large as
      `predictions.json`. The other files are brought up to date when the command ends, and about twice a minute while
      the folder is small.
    - Output that has moved to a folder such as `earlier/top_k=100` can be an `--output` again.
    - Only one command at a time can write to a folder. Under `torchrun`, all processes must see that folder.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from maskrcnn_benchmark.structures.vocabulary import plain_name

_UNSAFE_IN_FILE_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.')
_IMAGE_SUFFIX = re.compile(r"(?<=.)\.(jpe?g|png|gif|bmp|tiff?|webp|mp4|mov)$", re.IGNORECASE)
_LONGEST_STEM = 60


@dataclass(frozen=True)
class Entry:
    """An image or a video in an output folder."""

    name: str  # its id in the input
    key: str  # a digest of that name and of its content
    is_video: bool
    id: str = ""  # its name, with a number behind once a later input has given that name to other content
    stem: str = ""  # of its files; it stays in its folder, and differs from the others on any file system

    @property
    def picture(self) -> str:
        return f"videos/{self.stem}.mp4" if self.is_video else f"pictures/{self.stem}.jpg"

    @property
    def features(self) -> str:
        """A video has a folder, with a file for each frame."""
        return f"features/{self.stem}" if self.is_video else f"features/{self.stem}.npz"


def merged(earlier: Sequence[Entry], given: Sequence[Entry]) -> dict[str, Entry]:
    """All by their keys, the new ones last. The `given` get their names as ids, so no look-up finds a stale graph."""
    entries = {entry.key: entry for entry in earlier}
    names, keys = {entry.name for entry in given}, {entry.key for entry in given}
    to_place = [entry for entry in given if entries.setdefault(entry.key, entry).id != entry.name]
    to_place += [entry for entry in earlier if entry.id in names and entry.key not in keys]
    staying = entries.keys() - {entry.key for entry in to_place}
    ids = _FreeNames((entries[key].id for key in staying), str)
    stems = _FreeNames((entries[key].stem for key in staying), _folded)
    for entry in to_place:
        entries[entry.key] = replace(entry, id=ids.take(entry.name), stem=stems.take(_safe_stem(entry.name)))
    return entries


class _FreeNames:
    """Hands out names that differ from all others, also after `fold`."""

    def __init__(self, taken: Iterable[str], fold: Callable[[str], str]):
        self.fold = fold
        self.taken = {fold(name) for name in taken}
        self.numbers: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        name = wanted
        while self.fold(name) in self.taken:
            self.numbers[wanted] += 1
            name = f"{wanted}~{self.numbers[wanted]}"
        self.taken.add(self.fold(name))
        return name


def _folded(stem: str) -> str:
    """As macOS compares file names."""
    return plain_name(stem).casefold()


def _safe_stem(image_id: str) -> str:
    # Of a long path, the file's own name says more than its folders do.
    short = image_id[-_LONGEST_STEM:] if "/" in image_id else image_id[:_LONGEST_STEM]
    name = _UNSAFE_IN_FILE_NAME.sub("_", short)
    return _IMAGE_SUFFIX.sub("", name)
