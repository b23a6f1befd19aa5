"""Training figures, for the progress bar, the log and the loggers."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Self

from tqdm import tqdm

from maskrcnn_benchmark.common.distributed import rank
from maskrcnn_benchmark.config.settings import TrainingSettings
from maskrcnn_benchmark.engine.trackers import Trackers

logger = logging.getLogger(__name__)

_HEADLINE = ("R@20", "R@100", "mR@100", "R@50", "mR@50")  # a validation's line has the first three that exist
_SLOW_STEPS = 2  # the first ones wait for the loader and warm the device up, so they are not timed
_ESTIMATE_AFTER_STEPS, _ESTIMATE_AFTER_SECONDS = 20, 20  # whichever comes first


class TrainingLog:
    """It writes the means of the steps every SOLVER.LOG_PERIOD steps, and each validation's metrics."""

    def __init__(self, settings: TrainingSettings, first_step: int, last_step: int, bar: "tqdm[Any]"):
        self._trackers = Trackers(settings, first_step) if rank() == 0 else None
        self._first_step = first_step
        self._last_step = last_step
        self._period = settings.log_period
        self._bar = bar
        self._timed_from = (first_step, time.monotonic())
        self._has_estimated = False
        self._may_end_early = settings.schedule.needs_validation
        self._start_period()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        if self._trackers is not None:
            self._trackers.close()

    def add(self, losses: Mapping[str, float], gradient_norm: float) -> None:
        """Count a step that was not skipped."""
        self._loss_sums.update(losses)
        self._norm_sum += gradient_norm
        self._count += 1
        self._bar.set_postfix_str(f"loss {self._loss_sums.total() / self._count:.4f}", refresh=False)

    def estimate_duration(self, step: int) -> None:
        """Call it after every step. Once it has timed a few, it says how long the rest will take."""
        if step <= self._first_step + _SLOW_STEPS:
            self._timed_from = (step, time.monotonic())
            return
        first, started = self._timed_from
        has_timed_enough = (
            step - first >= _ESTIMATE_AFTER_STEPS or time.monotonic() - started >= _ESTIMATE_AFTER_SECONDS
        )
        if self._has_estimated or not has_timed_enough or step == self._last_step:
            return
        self._has_estimated = True
        ending = ", unless a plateau ends the run sooner" if self._may_end_early else ""
        logger.info(
            f"At {self._seconds_per_step(step):.2g} s a step, the remaining {self._last_step - step:,} steps will take "
            f"about {self._time_left(step)}{ending}. Validation and the test add to that"
        )

    def _seconds_per_step(self, step: int) -> float:
        first, started = self._timed_from
        return (time.monotonic() - started) / max(1, step - first)

    def _time_left(self, step: int) -> timedelta:
        return timedelta(seconds=round(self._seconds_per_step(step) * (self._last_step - step)))

    def is_due(self, step: int) -> bool:
        return step % self._period == 0 or step == self._last_step

    def write(self, step: int, rate: float, counters: Mapping[str, float]) -> None:
        """Write the means since the last time, and the `counters` as they are."""
        means = {name: total / self._count for name, total in self._loss_sums.items()}
        total = {}
        if self._count:
            total["loss"] = sum(means.values())
            means["gradient_norm"] = self._norm_sum / self._count
        self._start_period()
        self._write(step, "train", {**total, **means, "learning_rate": rate, **counters})
        figures = [f"{name} {value:.4f}" for name, value in means.items()]
        figures += [f"lr {rate:.3g}", *(f"{name} {value:g}" for name, value in counters.items())]
        logger.info(f"step {step}/{self._last_step}  {'  '.join(figures)}  ETA {self._time_left(step)}")

    def validation(self, step: int, metrics: Mapping[str, float | None], decisive: str) -> None:
        defined = {name: value for name, value in metrics.items() if value is not None}
        self._write(step, "val", defined)
        shown = [name for name in _HEADLINE if name in defined][:3]
        if decisive in defined and decisive not in shown:
            shown.append(decisive)
        figures = "  ".join(f"{name} {100 * defined[name]:.2f}" for name in shown)
        logger.info(f"validation after step {step}: {figures}")

    def _start_period(self) -> None:
        self._loss_sums: Counter[str] = Counter()
        self._norm_sum = 0.0
        self._count = 0

    def _write(self, step: int, group: str, figures: Mapping[str, float]) -> None:
        if self._trackers is not None:
            self._trackers.write(step, {f"{group}/{name}": float(value) for name, value in figures.items()})
