"""`inference/<data set>` holds the latest test. Another result that was there moves aside, and is never lost."""

import itertools
import logging
import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from maskrcnn_benchmark.engine.read_runs import read_run
from maskrcnn_benchmark.report.runs import Run, short_key
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.record import HISTORY, PLUGINS, Content, Difference, shown

logger = logging.getLogger(__name__)

METRICS = "metrics.json"
_FILES = ("predictions.h5", "details.json", "config.yml", METRICS)  # the last shows that a result is whole
_ASIDE = "__"


@contextmanager
def new_result(folder: Path) -> Iterator[Path]:
    """Yield a folder to write a test's files in. They move into `folder` only if the block succeeds."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{folder.name}.", folder.parent) as staging:
        yield Path(staging)
        with FileLock(folder.parent.with_name(".inference.lock")):  # several tests of one run may end at once
            _move_in(Path(staging), folder)


def aside_name(path: Path, differences: Sequence[Difference]) -> Path:
    """A free name beside `path`, which gives the earlier values of what differs."""
    stem, suffix = (path.name, "") if path.is_dir() else (path.stem, path.suffix)
    how = ",".join(_earlier_value(difference) for difference in differences[:2]) or "earlier"
    name = stem + _ASIDE + re.sub(r"[^\w.,=+-]+", "_", how)[:90].rstrip(".")
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(path.with_name(name + suffix) for name in names if not path.with_name(name + suffix).exists())


def _earlier_value(difference: Difference) -> str:
    key, old, new = short_key(difference.key), difference.old, difference.new
    if difference.key in (PLUGINS, HISTORY):
        return f"earlier_{key.lower()}"
    if isinstance(old, Content):
        return f"earlier_{key}" if Path(old.name).name == Path(new.name).name else f"{key}={Path(shown(old)).name}"
    return f"{key}={shown(old)}"


def _move_in(staging: Path, folder: Path) -> None:
    new = read_run(staging / METRICS)
    earlier = _result_in(folder)
    if any((folder / name).exists() for name in _FILES) and not _is_same(earlier, new):
        differences = earlier.record.differences(new.record) if earlier and earlier.record and new.record else []
        aside = folder.rename(aside_name(folder, differences))
        logger.info(f"The earlier result is now in {aside}")

    folder.mkdir(exist_ok=True)
    _delete_files(folder)
    for name in _FILES:
        if (staging / name).exists():
            (staging / name).replace(folder / name)

    for other in folder.parent.iterdir():
        if other.name.startswith(folder.name + _ASIDE) and _is_same(_result_in(other), new):
            _delete_files(other)
            with suppress(OSError):  # it also holds files of the user's
                other.rmdir()


def _delete_files(folder: Path) -> None:
    for name in reversed(_FILES):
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
    return all(math.isclose(before.get(name) or 0, value or 0, abs_tol=1e-6) for name, value in now.items())
