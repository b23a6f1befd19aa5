"""Saving results. `inference/<data set>` holds the latest test; another result moves aside, and is never lost."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import write_json, write_text
from maskrcnn_benchmark.common.locks import locked
from maskrcnn_benchmark.runs.folders import ASIDE, OutputFolder, aside_name
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.runs.stored import CONFIG, DETAILS, METRICS, PREDICTIONS, read_result
from maskrcnn_benchmark.runs.upgrade import is_unlisted_output

logger = logging.getLogger(__name__)

_FILES = (PREDICTIONS, DETAILS, CONFIG, METRICS)  # the last shows that a result is whole
_MOVED_ASIDE = ".sgg-moved-aside"  # it holds the name that its folder was given


@contextmanager
def new_result(folder: Path) -> Iterator[Path]:
    """Yield a folder to write a test's files in. They move into `folder` only if the block succeeds."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{folder.name}.", folder.parent) as staging:
        yield Path(staging)
        with locked(folder.parent.with_name(".inference.lock")):  # several tests of one run may end at once
            _move_in(Path(staging), folder)


def was_moved_aside(folder: Path) -> bool:
    """Whether a later test has taken this result's place. A folder that the user has copied or renamed is theirs."""
    note = folder / _MOVED_ASIDE
    return note.is_file() and note.read_text(encoding="utf-8") == folder.name


class ScoresFile:
    """The --output of `sgg score` or `sgg compare`. Anything but an earlier one of that command is refused at once."""

    def __init__(self, path: Path, command: str):
        self._name = path.name
        adopted = [path.name] if is_unlisted_output(path, command) else []
        self._output = OutputFolder(path.parent, f"{command}-{path.name}", adopted)
        self._output.check_free([path.name])

    def write(self, content: dict[str, Any]) -> None:
        self._output.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", self._output.folder) as staging:
            write_json(Path(staging, self._name), content)
            self._output.add({self._name: Path(staging, self._name)})


def _move_in(staging: Path, folder: Path) -> None:
    new = read_result(staging / METRICS)
    if any((folder / name).exists() for name in _FILES) and not _can_be_replaced(folder, new):
        earlier = _result_in(folder)
        differences = earlier.record.differences(new.record) if earlier and earlier.record and new.record else []
        aside = folder.rename(aside_name(folder, differences))
        write_text(aside / _MOVED_ASIDE, aside.name)
        logger.info(f"The earlier result is now in {aside}")

    _output(folder).add({name: staging / name for name in _FILES if (staging / name).exists()}, instead_of=_FILES)
    (folder / _MOVED_ASIDE).unlink(missing_ok=True)

    # A test that was moved aside and is now the latest again is kept once.
    for other in folder.parent.iterdir():
        if other.name.startswith(folder.name + ASIDE) and was_moved_aside(other) and _can_be_replaced(other, new):
            for file in (*(other / name for name in reversed(_FILES)), *other.glob(".sgg-*")):
                file.unlink(missing_ok=True)
            with suppress(OSError):  # it also holds files of the user's
                other.rmdir()


def _output(folder: Path) -> OutputFolder:
    """Without its list, as after a copy without hidden files, a result is known by its record and figures alone."""
    output = OutputFolder(folder, "result")
    return output if output.listed() else OutputFolder(folder, "result", adopted=_FILES)


def _can_be_replaced(folder: Path, new: Result) -> bool:
    """Whether the folder holds the same result, in files that have not been edited."""
    earlier = _result_in(folder)
    if earlier is None or not new.repeats(earlier):
        return False
    intact = _output(folder).written_earlier()
    return all(name in intact for name in _FILES if (folder / name).exists())


def _result_in(folder: Path) -> Result | None:
    try:
        return read_result(folder / METRICS)
    except InputError:
        return None
