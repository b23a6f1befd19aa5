"""The base class of loggers, which keep the curves of training, and their registry."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.registry import Configurable, Registry


@dataclass(frozen=True)
class LoggedRun:
    """What a logger is told of its run."""

    folder: Path  # OUTPUT_DIR
    name: str  # the last parts of that, for a tracker's list
    id: str  # the same each time that the run resumes, and in no other run
    step: int  # steps already taken. Later ones may have been logged before an interruption, and come again
    settings: Mapping[str, Any]  # the config keys in use, without those that name files


class Logger(Configurable):
    """Keeps the curves of training. Only the first process has one. If it raises, training goes on without it.

    Its constructor takes a LoggedRun, then its options as keyword-only arguments, which become its config keys.
    """

    def __init__(self, run: LoggedRun):
        self.run = run

    @classmethod
    def check_installed(cls) -> None:
        """Raise InputError if its client is missing. It is called before the run starts."""

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        """`figures` have names such as train/loss and val/R@100."""
        raise NotImplementedError

    def close(self) -> None:
        """Called at the end of training, also after an interruption or an error."""


LOGGERS: Registry[Logger] = Registry("logger", Logger, "maskrcnn_benchmark.loggers")
