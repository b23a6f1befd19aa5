"""The checkpoints of a run's folder."""

import os
from pathlib import Path, PureWindowsPath

from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.checkpoint.model_folder import WEIGHTS_FILE
from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import open_text, write_text
from maskrcnn_benchmark.runs.record import FINAL

READY = "sgg://ready"  # the model inside the package
_READY_FOLDER = Path(__file__).parents[1] / "ready_model"
_ON_HUB = "hf://"
_POINTER = "last_checkpoint"


def numbered_name(step: int) -> str:
    return f"model_{step:07d}.pth"


def _numbered(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"model_{'[0-9]' * 7}.pth"))


def last_checkpoint(folder: Path) -> Path | None:
    """The checkpoint that the folder's pointer file names; without one, the final or the newest numbered."""
    pointer = folder / _POINTER
    if not pointer.is_file():
        candidates = [folder / FINAL, *reversed(_numbered(folder))]
        return next((path for path in candidates if path.is_file()), None)
    with open_text(pointer) as file:
        named = file.read().strip()
    # Scene-Graph-Benchmark writes the path on the machine that trained, with either kind of slash.
    for candidate in (folder / PureWindowsPath(named).name, Path(named)):
        if candidate.is_file():
            return candidate
    if named == FINAL and (aside := sorted(folder.glob("model_final__step=*.pth"), key=os.path.getmtime)):
        return aside[-1]  # the run was killed as it replaced that file
    raise InputError(f"{pointer}: names {named!r}, which is not in that folder")


def checkpoint_at(location: str) -> Path:
    """A file, the last checkpoint of a run's folder, or the weights of an exported one: local, on the Hub, or READY."""
    if not location:  # such as a shell variable that is not set
        raise InputError("the path of the weights is empty")
    if location == READY:
        return _READY_FOLDER / WEIGHTS_FILE
    if location.startswith(_ON_HUB):
        return hub.model_folder(location.removeprefix(_ON_HUB).rstrip("/")) / WEIGHTS_FILE
    path = Path(location).expanduser()
    if not path.is_dir():
        return path
    last, exported = last_checkpoint(path), path / WEIGHTS_FILE
    if last is None and not exported.is_file():
        raise InputError(f"{path}: this folder holds no checkpoint")
    return last or exported


def mark_last(path: Path, keep: int) -> None:
    """Point to `path`, and only then delete all but the newest `keep` numbered checkpoints; 0 keeps all."""
    write_text(path.with_name(_POINTER), path.name)
    if keep == 0:
        return
    for old in _numbered(path.parent)[:-keep]:
        if old != path and _was_saved_under_its_name(old):
            old.unlink()


def _was_saved_under_its_name(path: Path) -> bool:
    """Whether a run wrote the file under this name. Otherwise it is the user's copy, to be kept."""
    try:
        run = read_checkpoint(path, verify=False).run
    except InputError:
        return False
    return run is not None and run.saved_as == path.name


def is_written_or_begun(path: Path) -> bool:
    return any(path.parent.glob(f".{path.name}.*.partial")) or path.exists()


def remove_partial_files(folder: Path) -> None:
    """Delete what a killed run left half written. Call it only while holding the folder's lock."""
    for path in folder.glob(".*.[0-9]*.partial"):
        if path.is_file():
            path.unlink()
