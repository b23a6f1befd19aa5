"""Training figures, for the progress bar, the log and TensorBoard."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from maskrcnn_benchmark.structures.distributed import rank

logger = logging.getLogger(__name__)

_HEADLINE = ("R@20", "R@100", "mR@100", "R@50", "mR@50")


class Journal:
    def __init__(self, folder: Path, first_step: int, last_step: int, period: int, bar: "tqdm[Any]"):
        # Purging hides what an interrupted run logged after its last checkpoint.
        self._writer = SummaryWriter(folder, purge_step=first_step + 1) if rank() == 0 else None
        self._first_step, self._last_step, self._period, self._bar = first_step, last_step, period, bar
        self._started = time.monotonic()
        self._sums: Counter[str] = Counter()
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        if self._writer is not None:
            self._writer.close()

    def step(self, step: int, figures: Mapping[str, float], rate: float) -> None:
        self._sums.update(figures)
        self._count += 1
        loss = sum(value for name, value in self._sums.items() if name != "gradient_norm") / self._count
        self._bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
        if step % self._period and step != self._last_step:
            return
        means = {name: total / self._count for name, total in self._sums.items()}
        self._sums, self._count = Counter(), 0
        self._write(step, "train", {"loss": loss, **means, "learning_rate": rate})
        pace = (time.monotonic() - self._started) / (step - self._first_step)
        parts = "  ".join(f"{name} {value:.4f}" for name, value in means.items())
        eta = timedelta(seconds=round(pace * (self._last_step - step)))
        logger.info(f"step {step}/{self._last_step}  {parts}  lr {rate:.3g}  ETA {eta}")

    def validation(self, step: int, metrics: Mapping[str, float | None], decisive: str) -> None:
        defined = {name: value for name, value in metrics.items() if value is not None}
        self._write(step, "val", defined)
        names = [*[name for name in _HEADLINE if name in defined][:3], decisive]
        figures = "  ".join(f"{name} {100 * defined[name]:.2f}" for name in dict.fromkeys(names) if name in defined)
        logger.info(f"validation after step {step}: {figures}")

    def _write(self, step: int, group: str, figures: Mapping[str, float]) -> None:
        if self._writer is not None:
            for name, value in figures.items():
                self._writer.add_scalar(f"{group}/{name}", value, step)
