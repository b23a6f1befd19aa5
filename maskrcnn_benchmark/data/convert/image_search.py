"""Finding the file of each annotated image in a folder and its subfolders.

Details:
    - `--images` is searched with its subfolders. An image gets the file whose path ends most like its own, so
      `cam1/7.jpg` and `cam2/7.jpg` stay apart. No two images get the same file.
    - If no file has the image's name, the search ignores case, and then the extension.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.file_names import match_names, stem
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Draft
from maskrcnn_benchmark.data.readers.images import image_files, readable_extensions


def find_files(drafts: Sequence[Draft], folder: Path) -> int:
    """Give each draft its file, and return the number of files that none of them names.

    No two drafts get one file. A draft whose file cannot be told from another gets a fault.
    """
    root = str(folder.absolute())
    files = dict.fromkeys(files_below(folder))
    names = []
    for draft in progress(drafts, "Finding image files", len(drafts), "image"):
        # The listing lacks a file that is hidden, lies elsewhere or has an unusual extension.
        path = str(Path(root, draft.name))
        exists = path in files or os.path.isfile(path)
        if exists:
            files[path] = None
        names.append(path if exists and ".." in draft.name.split("/") else draft.name)

    paths = list(files)
    by_stem = {stem(path).casefold(): path for path in paths}
    matches = match_names(names, paths, root)
    for draft, match in zip(drafts, matches, strict=True):
        with draft.noting_faults():
            if len(match.files) > 1:
                raise InputError(f"could be {paths[match.files[0]]} or {paths[match.files[1]]}")
            if match.is_shared:
                raise InputError(f"{paths[match.files[0]]} could be its file, or that of another record")
        if match.is_clear:
            draft.file = paths[match.files[0]]
        elif namesake := by_stem.get(stem(draft.name).casefold()):
            draft.why_missing = f"is not in {folder}; {namesake} is taken to be another photograph"
        else:
            draft.why_missing = f"is not in {folder}"
    return len(paths) - len({file for match in matches for file in match.files})


def files_below(top: Path) -> list[str]:
    """The image files of the folder, and of its subfolders unless they are hidden. Links are followed once."""
    root = str(top.absolute())
    files = image_files(Path(root))
    visited = set()
    for folder, subfolders, _ in os.walk(root, followlinks=True):
        real_folder = os.path.realpath(folder)
        if real_folder in visited:
            subfolders.clear()
            continue
        visited.add(real_folder)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if folder != root:
            files += image_files(Path(folder))
    return _without_unreadable_twins([str(file) for file in files])


def _without_unreadable_twins(files: list[str]) -> list[str]:
    """Leave out the raw file or the video that a camera saves beside a photograph."""
    parts = [os.path.splitext(file) for file in files]
    readable = {start for start, extension in parts if extension.lower() in readable_extensions()}
    return [
        start + extension
        for start, extension in parts
        if extension.lower() in readable_extensions() or start not in readable
    ]
