"""Weights & Biases. Install it with `pip install ".[wandb]"`."""

import os
from collections.abc import Mapping
from types import ModuleType
from typing import Literal

from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.loggers.base import LOGGERS, LoggedRun, Logger


def _client() -> ModuleType:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # it would send its own crashes home, also when offline
    return import_extra("wandb", "wandb", "LOGGER.NAME wandb")


@LOGGERS.register("wandb", title="Weights & Biases")
class WeightsAndBiases(Logger):
    """Keeps the curves and the settings as a run of Weights & Biases.

    Args:
        mode: `offline` only writes into the run's folder, from where `wandb sync` can upload it. `online` uploads
            during training.
        project: The project that the run belongs to.
        entity: The user or team that owns the project. If empty, it is your default one.

    Details:
        - Nothing leaves this machine until you set `MODE online`, which needs `wandb login` first.
        - A resumed run continues its curves. A step that is taken again appears twice.
        - If wandb fails, the log says so and training goes on. After three failures in a row, nothing more is sent.
    """

    def __init__(
        self, run: LoggedRun, *, mode: Literal["offline", "online"] = "offline", project: str = "sgg", entity: str = ""
    ):
        super().__init__(run)
        wandb = _client()
        self._tracked = wandb.init(
            mode=mode,
            project=project,
            entity=entity or None,
            dir=run.folder,
            id=run.id,
            name=run.name,
            resume="allow" if mode == "online" else None,  # offline parts are joined by their id when they are synced
            config=dict(run.settings),
            settings=wandb.Settings(console="off", disable_git=True, save_code=False, quiet=True),
        )
        # Its own step may never go back, as ours does on resuming.
        self._tracked.define_metric("*", step_metric="step")

    @classmethod
    def check_installed(cls) -> None:
        _client()

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        self._tracked.log({**figures, "step": step})

    def close(self) -> None:
        self._tracked.finish()
