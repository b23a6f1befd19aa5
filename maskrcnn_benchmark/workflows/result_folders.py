"""`inference/<data set>` holds the latest test. Another result that was there moves aside, and is never lost."""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from maskrcnn_benchmark.common.digests import file_digest
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import read_json, write_json, write_text
from maskrcnn_benchmark.common.locks import locked
from maskrcnn_benchmark.report.reading import MOVED_ASIDE, read_run, was_moved_aside
from maskrcnn_benchmark.report.runs import Run
from maskrcnn_benchmark.runs.folders import ASIDE, aside_name

logger = logging.getLogger(__name__)

METRICS = "metrics.json"
_FILES = ("predictions.h5", "details.json", "config.yml", METRICS)  # the last shows that a result is whole
_DIGESTS = ".sgg-result"


@contextmanager
def new_result(folder: Path) -> Iterator[Path]:
    """Yield a folder to write a test's files in. They move into `folder` only if the block succeeds."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{folder.name}.", folder.parent) as staging:
        yield Path(staging)
        with locked(folder.parent.with_name(".inference.lock")):  # several tests of one run may end at once
            _move_in(Path(staging), folder)


def _move_in(staging: Path, folder: Path) -> None:
    new = read_run(staging / METRICS)
    if any((folder / name).exists() for name in _FILES) and not _can_be_replaced(folder, new):
        earlier = _result_in(folder)
        differences = earlier.record.differences(new.record) if earlier and earlier.record and new.record else []
        aside = folder.rename(aside_name(folder, differences))
        write_text(aside / MOVED_ASIDE, aside.name)
        logger.info(f"The earlier result is now in {aside}")

    folder.mkdir(exist_ok=True)
    _delete_files(folder)
    names = [name for name in _FILES if (staging / name).exists()]
    write_json(folder / _DIGESTS, {name: file_digest(staging / name) for name in names}, indent=None)
    for name in names:
        (staging / name).replace(folder / name)

    # A test that was moved aside and is now the latest again is kept once.
    for other in folder.parent.iterdir():
        if other.name.startswith(folder.name + ASIDE) and was_moved_aside(other) and _can_be_replaced(other, new):
            _delete_files(other)
            with suppress(OSError):  # it also holds files of the user's
                other.rmdir()


def _can_be_replaced(folder: Path, new: Run) -> bool:
    """Whether the folder holds the same result, in files that have not been edited. Release 0.2 kept no digests."""
    if not _is_same(_result_in(folder), new):
        return False
    if not (folder / _DIGESTS).is_file():
        return True
    digests = read_json(folder / _DIGESTS)
    return all(digests.get(name) == file_digest(folder / name) for name in _FILES if (folder / name).exists())


def _delete_files(folder: Path) -> None:
    for name in (*reversed(_FILES), _DIGESTS, MOVED_ASIDE):
        (folder / name).unlink(missing_ok=True)


def _result_in(folder: Path) -> Run | None:
    try:
        return read_run(folder / METRICS)
    except InputError:
        return None


def _is_same(earlier: Run | None, new: Run) -> bool:
    """The figures are compared too, since a record does not cover edits to this package."""
    if earlier is None or earlier.record is None or new.record is None or earlier.record.differences(new.record):
        return False
    before, now = earlier.result["metrics"], new.result["metrics"]
    return all(math.isclose(before[name] or 0, now[name] or 0, abs_tol=1e-6) for name in before.keys() & now.keys())
