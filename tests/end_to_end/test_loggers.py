"""The curves of training. The real trackers' tests are slow, and need their extras."""

import json
import sys

import pytest
from helpers import NO_PIXELS, logged, refusal, sgg, tiny

from maskrcnn_benchmark.extend import LOGGERS, Logger


@pytest.fixture
def run(shapes, tmp_path):
    validation = ["SOLVER.TO_VAL", True, "SOLVER.PRE_VAL", False]
    return tiny(shapes, tmp_path, *NO_PIXELS, *validation, "SOLVER.LOG_PERIOD", 1)


@pytest.fixture
def own_registry(monkeypatch):
    list(LOGGERS)
    monkeypatch.setattr(LOGGERS, "_entries", dict(LOGGERS._entries))


def train_and_resume(run, name):
    for steps in (2, 4):
        printed = sgg("train", *run, "LOGGER.NAME", name, "SOLVER.MAX_ITER", steps)
    return printed


def test_a_plugins_logger_continues_on_resuming(run, tmp_path, own_registry):
    seen = []

    @LOGGERS.register("mine")
    class Mine(Logger):
        def write(self, step, figures):
            if "train/loss" in figures:
                seen.append((self.run, step, figures["train/loss"]))

    train_and_resume(run, "mine")
    assert {step: loss for _, step, loss in seen} == pytest.approx(logged(tmp_path, "train/loss"))
    assert len({told.id for told, _, _ in seen}) == 1 and [told.step for told, _, _ in seen] == [0, 0, 2, 2]
    assert seen[0][0].settings["SOLVER.BASE_LR"] == 0.002 and "DATASETS.ROOT" not in seen[0][0].settings


@pytest.mark.parametrize(("method", "warnings"), [("__init__", 1), ("write", 3), ("close", 1)])
def test_a_logger_that_fails_does_not_end_training(run, tmp_path, own_registry, method, warnings):
    def fail(*_):
        raise ConnectionError("the server is down")

    LOGGERS.register("mine")(type("Mine", (Logger,), {"write": lambda *_: None, method: fail}))
    printed = sgg("train", *run, "LOGGER.NAME", "mine", "SOLVER.MAX_ITER", 5)
    assert printed.count("training goes on: ConnectionError: the server is down") == warnings
    assert len(logged(tmp_path, "train/loss")) == 5


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_missing_client_is_named_before_training(run, tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    assert f'pip install ".[{name}]"' in refusal("train", *run, "LOGGER.NAME", name)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_mlflows_local_store(run, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    mlflow = pytest.importorskip("mlflow")
    assert "has failed" not in train_and_resume(run, "mlflow")
    store = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    [tracked] = store.search_runs([store.get_experiment_by_name("sgg").experiment_id])
    assert tracked.data.params["SOLVER.BASE_LR"] == "0.002" and tracked.info.status == "FINISHED"
    for ours, theirs in (("train/loss", "train/loss"), ("val/R@100", "val/R_at_100")):
        curve = {point.step: point.value for point in store.get_metric_history(tracked.info.run_id, theirs)}
        assert curve == pytest.approx(logged(tmp_path, ours))


def wandb_records(path):
    """Its log is blocks of records, each behind a checksum, a length and a type."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, pieces = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        left_in_block = -position % 32768
        if left_in_block and left_in_block < 7:
            position += left_in_block
            continue
        length, kind = int.from_bytes(content[position + 4 : position + 6], "little"), content[position + 6]
        pieces += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # a whole record, or the last piece of one
            yield Record.FromString(pieces)
            pieces = b""


@pytest.mark.slow
def test_an_offline_run_of_weights_and_biases(run, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    pytest.importorskip("wandb")
    assert "has failed" not in train_and_resume(run, "wandb")
    files = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert len(files) == 2 and files[0].name == files[1].name  # one id
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for file in files
        for record in wandb_records(file)
    ]
    for name in ("train/loss", "val/R@100"):
        assert {row["step"]: row[name] for row in rows if name in row} == pytest.approx(logged(tmp_path, name))
