"""Finding the images and videos in a user's folder.

Details:
    - A folder is read with its subfolders, and links are followed. An image's id is its path from the folder, such as
      `day2/a.jpg`.
    - Images and videos are recognised by their content, so a wrong or missing extension does no harm.
    - Hidden files, other kinds of file and the output of an earlier `sgg predict` are passed over.
"""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from maskrcnn_benchmark.common.errors import InputError, first_few, printable
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.readers.images import (
    HEIF_EXTENSIONS,
    UNREADABLE_IMAGE_EXTENSIONS,
    holds_image,
    readable_extensions,
)
from maskrcnn_benchmark.data.readers.videos import MOTION_JPEG_EXTENSIONS, VIDEO_EXTENSIONS, holds_video
from maskrcnn_benchmark.runs.folders import OutputFolder

_SYSTEM_FOLDERS = ("@eaDir", "$RECYCLE.BIN", "System Volume Information", "__MACOSX", "lost+found")
_ALSO_TYPESCRIPT = (".ts", ".mts")

# Why something is passed over, for one and for several.
_HIDDEN_FILE = ("hidden file", "hidden files")
_HIDDEN_FOLDER = ("hidden folder", "hidden folders")
_OTHER_FILE = ("file that is no image or video", "files that are no image or video")
_EARLIER_OUTPUT = ("file that `sgg predict` wrote", "files that `sgg predict` wrote")
_REPEATING_LINK = ("link that leads to a folder again", "links that lead to a folder again")


@dataclass
class Media:
    """Files by their names, which are their paths from the user's folder."""

    images: dict[str, Path] = field(default_factory=dict)
    videos: dict[str, Path] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)  # one for each file or subfolder that cannot be opened
    passed_over: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))  # by reason

    def passed_over_sentence(self) -> str:
        """A count of all that was passed over, or nothing."""
        counts = []
        for (one, several), names in sorted(self.passed_over.items()):
            examples = first_few([repr(name) for name in names], 2)
            counts.append(f"{len(names):,} {one if len(names) == 1 else several} ({examples})")
        return f"Passed over {', '.join(counts)}" if counts else ""


def find_media(given: Path) -> Media:
    """What a folder and its subfolders hold, or a single file. Content counts for more than an extension."""
    media = Media()
    if not given.is_dir():
        found = media.videos if given.is_file() and _kind_of(given) == "video" else media.images
        found[printable(given.name)] = given
        return media

    files = sorted(_files_under(given, media))
    for path in progress(files, "Finding images and videos", len(files), "file"):
        name = _name(path, given)
        try:
            kind = _kind_of(path) if path.is_file() or not path.exists() else None  # opening a pipe would wait
        except OSError as error:
            media.failures.append(f"{printable(str(path))}: cannot be opened: {error.strerror}")
            continue
        if kind == "image":
            media.images[name] = path
        elif kind == "video":
            media.videos[name] = path
        else:
            media.passed_over[_OTHER_FILE].append(name)
    return media


def _files_under(root: Path, media: Media) -> list[Path]:
    """The files that may be a user's images or videos. The others are noted in `media`."""
    files = []
    earlier_outputs: set[Path] = set()
    visited = set(root.resolve().parents)  # a link to one of these would lead out of the folder, and into it again
    folders = [root]
    links: list[Path] = []  # they wait, so that a folder that is also linked to keeps its own name
    while folders or links:
        folder = folders.pop() if folders else links.pop(0)
        if folder.resolve() in visited:
            media.passed_over[_REPEATING_LINK].append(_name(folder, root))
            continue
        visited.add(folder.resolve())
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            media.failures.append(f"{printable(str(folder))}: cannot be opened: {error.strerror}")
            continue
        with suppress(InputError, OSError):  # a damaged list of outputs must not cost the folder
            earlier_outputs.update(folder / name for name in OutputFolder(folder, "predictions").written_earlier())
        for path in entries:
            is_folder = os.path.isdir(path)
            if path.name.startswith(".sgg-"):  # a command's notes on its own files
                continue
            if path in earlier_outputs:
                media.passed_over[_EARLIER_OUTPUT].append(_name(path, root))
            elif path.name.startswith(".") or path.name in _SYSTEM_FOLDERS:
                media.passed_over[_HIDDEN_FOLDER if is_folder else _HIDDEN_FILE].append(_name(path, root))
            elif not is_folder:
                files.append(path)
            elif path.is_symlink():
                links.append(path)
            else:
                folders.append(path)
    return files


def _kind_of(path: Path) -> str | None:
    """Whether it is an "image" or a "video". Failing its content, its name decides, so that its fault is reported."""
    suffix = path.suffix.lower()
    if suffix in MOTION_JPEG_EXTENSIONS:
        return "video"
    if suffix in UNREADABLE_IMAGE_EXTENSIONS:  # some raw files are built as videos are
        return "image"
    if holds_image(path):
        return "image"
    if suffix in VIDEO_EXTENSIONS:
        return None if suffix in _ALSO_TYPESCRIPT and _is_text(path) else "video"
    if holds_video(path):
        return "video"
    return "image" if suffix in readable_extensions() or suffix in HEIF_EXTENSIONS else None


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
    return bool(start) and b"\0" not in start


def _name(path: Path, root: Path) -> str:
    return printable(path.relative_to(root).as_posix())
