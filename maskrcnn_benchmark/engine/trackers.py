"""The loggers of a run, none of which can end it."""

import logging
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from maskrcnn_benchmark.common.files import open_text, write_text
from maskrcnn_benchmark.config.settings import TrainingSettings
from maskrcnn_benchmark.loggers.base import LoggedRun, Logger

logger = logging.getLogger(__name__)

_ID_FILE = ".sgg-tracker-id"
_MAX_FAILURES = 3  # in a row, after which a logger is given up


class Trackers:
    """TensorBoard and the config's logger, for a run that has taken `step` steps."""

    def __init__(self, settings: TrainingSettings, step: int):
        folder = settings.output
        run_id = _run_id(folder, is_new=step == 0)
        run = LoggedRun(folder, "/".join(folder.parts[-2:]), run_id, step, settings.logged_config)
        self._loggers: dict[str, Logger] = {}
        self._failures: dict[str, int] = {}
        for part in settings.loggers:
            with self._guarded(part.name):
                self._loggers[part.name] = part.build(run)

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        for name, tracker in self._loggers.items():
            if self._failures[name] < _MAX_FAILURES:
                with self._guarded(name):
                    tracker.write(step, figures)

    def close(self) -> None:
        for name, tracker in self._loggers.items():
            with self._guarded(name):
                tracker.close()

    @contextmanager
    def _guarded(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failures[name] = self._failures.get(name, 0) + 1
            logger.warning(f"The logger {name} has failed, and training goes on: {type(error).__name__}: {error}")
        else:
            self._failures[name] = 0


def _run_id(folder: Path, is_new: bool) -> str:
    path = folder / _ID_FILE
    if is_new or not path.is_file():
        write_text(path, uuid.uuid4().hex)
    with open_text(path) as file:
        return file.read().strip()
