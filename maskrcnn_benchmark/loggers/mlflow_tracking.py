"""MLflow. Install it with `pip install ".[mlflow]"`."""

import os
import re
import time
from collections.abc import Mapping
from types import ModuleType

from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.loggers.base import LOGGERS, LoggedRun, Logger

_ID_TAG = "sgg_run"


def _client() -> ModuleType:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # by default a dead server holds training for minutes
    return import_extra("mlflow", "mlflow", "LOGGER.NAME mlflow")


@LOGGERS.register("mlflow", title="MLflow")
class MLflow(Logger):
    """Sends the curves and the settings to an MLflow store.

    Args:
        tracking_uri: The address of an MLflow server or store. If it is empty, the variable MLFLOW_TRACKING_URI is
            used. Without either, the curves stay on this machine, in mlflow.db in the run's folder.
        experiment: The name of the MLflow experiment, which is created if needed.

    Details:
        - MLflow does not allow @ in a name, so R@100 appears as `R_at_100`.
        - A resumed run continues its curves. A step that is taken again appears twice.
        - If MLflow fails, the log says so and training goes on. After three failures in a row, nothing more is sent.
    """

    def __init__(self, run: LoggedRun, *, tracking_uri: str = "", experiment: str = "sgg"):
        super().__init__(run)
        mlflow = _client()
        self._entities = mlflow.entities
        local = f"sqlite:///{run.folder.resolve() / 'mlflow.db'}"
        self._store = mlflow.MlflowClient(tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or local)
        self._run_id = self._find_or_create(experiment)

    @classmethod
    def check_installed(cls) -> None:
        _client()

    def _find_or_create(self, experiment: str) -> str:
        store, run = self._store, self.run
        found = store.get_experiment_by_name(experiment)
        experiment_id = found.experiment_id if found else store.create_experiment(experiment)
        earlier = store.search_runs([experiment_id], f"tags.{_ID_TAG} = '{run.id}'")
        if earlier:
            store.update_run(earlier[0].info.run_id, status="RUNNING")
            return earlier[0].info.run_id
        run_id = store.create_run(experiment_id, tags={_ID_TAG: run.id}, run_name=run.name).info.run_id
        store.log_batch(run_id, params=[self._entities.Param(key, str(value)) for key, value in run.settings.items()])
        return run_id

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        now = round(1000 * time.time())
        metrics = [self._entities.Metric(_allowed(name), value, now, step) for name, value in figures.items()]
        self._store.log_batch(self._run_id, metrics=metrics)

    def close(self) -> None:
        self._store.set_terminated(self._run_id)


def _allowed(name: str) -> str:
    """MLflow refuses most punctuation, so val/R@100 becomes val/R_at_100."""
    return re.sub(r"[^\w ./-]", "_", name.replace("@", "_at_"))
