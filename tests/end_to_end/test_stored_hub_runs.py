"""Runs that release 0.5 made on a Hub detector, whose shipped configs now train its top. See stored/README.md."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import identical, metrics, outcome, read, rows, run_sweeps_in_this_process, sgg, weights
from test_stored_files import (
    STORED,
    assert_same_predictions,
    assert_tested_alike,
    assert_weights_after_5_steps,
    contents,
)

pytestmark = pytest.mark.xdist_group("hub")

TRAIN, PRECISION = "MODEL.HUB_DETECTOR.TRAIN", "MODEL.HUB_DETECTOR.PRECISION"
GEOMETRY = "MODEL.ROI_RELATION_HEAD.LIGHT.CHECK_GEOMETRY"
PHOTOS, FINE_TUNED, NEW = Path("photos"), Path("fine_tuned"), Path("new")


@pytest.fixture(autouse=True)
def version_5(tmp_path, monkeypatch):
    """A copy of the runs, as the working directory."""
    shutil.copytree(STORED / "images", tmp_path / "images")
    monkeypatch.chdir(shutil.copytree(STORED / "version_5", tmp_path / "version_5"))


def settings(run):
    """Those of its latest result."""
    record = read(run / "inference/test/metrics.json")["record"]
    return record["training"]["settings"] | record["test"]["settings"]


def has_top(run):
    return any(name.endswith("top.class_rows") for name in weights(run))


@pytest.mark.parametrize(("model", "run"), [(PHOTOS, PHOTOS), ("exported", PHOTOS), (FINE_TUNED, FINE_TUNED)], ids=str)
def test_it_predicts(model, run):
    sgg("predict", "--weights", model, "--input", "test.json", "--output", NEW, "--no-pictures")
    assert_same_predictions(NEW, run)


@pytest.mark.parametrize("run", [PHOTOS, FINE_TUNED], ids=str)
@pytest.mark.parametrize("config", ["{}.yaml", "{}/config.yml"])
def test_it_tests_and_goes_on_as_it_was_going(run, config):
    command = ["--config-file", config.format(run)]
    assert torch.load(run / "model_final.pth", weights_only=True)["format_version"] == 5
    assert_tested_alike(run, *command, "MODEL.WEIGHT", run)
    assert "finished at step 3" in sgg("train", *command)
    assert len(list(run.glob("inference/*"))) == 1

    printed = sgg("train", *command, "SOLVER.MAX_ITER", 5)
    assert "at step 3" in printed and printed.count("From step") == 1  # for MAX_ITER alone
    assert_weights_after_5_steps(run)
    assert [settings(run)[key] for key in (TRAIN, PRECISION, GEOMETRY)] == ["none", "float32", False]
    assert not has_top(run)


def test_its_exported_folder_stays_as_it_was_under_the_shipped_config():
    sgg("test", "--config-file", "photos.yaml", "MODEL.WEIGHT", "exported", "OUTPUT_DIR", NEW)
    assert (settings(NEW)[TRAIN], settings(NEW)[PRECISION]) == ("none", "float32")
    assert metrics(NEW) == pytest.approx(metrics(PHOTOS))


def test_a_precision_that_is_asked_for_makes_another_result():
    sgg("test", "--config-file", "photos.yaml", PRECISION, "fast")
    assert settings(PHOTOS)[PRECISION] == "fast"
    [earlier] = PHOTOS.glob("inference/test__*")
    assert "float32" in earlier.name


def test_a_run_of_the_former_recipe_for_fine_tuning_stays_finished(tmp_path, monkeypatch):
    """It is of release 0.6."""
    monkeypatch.chdir(shutil.copytree(STORED / "version_6", tmp_path / "version_6"))
    stored = metrics(FINE_TUNED)
    printed = sgg("train", "--config-file", "fine_tuned.yaml")
    assert "finished at step 200" in printed and "From step" not in printed
    assert metrics(FINE_TUNED) == pytest.approx(stored)
    sgg("predict", "--weights", FINE_TUNED, "--input", "../version_5/test.json", "--output", NEW, "--no-pictures")
    assert_same_predictions(NEW, FINE_TUNED)


def test_a_check_of_geometry_is_not_silently_left_out():
    trained = ["MODEL.WEIGHT", FINE_TUNED, GEOMETRY, True]
    _, out, err = outcome(["test", "--config-file", "fine_tuned.yaml", *trained])
    assert "CHECK_GEOMETRY stays False" in out + err
    sgg("test", "--config-file", FINE_TUNED / "config.yml", *trained)
    assert settings(FINE_TUNED)[GEOMETRY]


def test_its_sweep_stays_finished_and_a_seed_with_a_top_is_not_averaged_with_it(monkeypatch):
    sweep, row = Path("sweep.yaml"), Path("sweep/Light")
    commands, finished = run_sweeps_in_this_process(monkeypatch), contents(row / "seed_0")
    assert "seed 0: finished" in sgg("sweep", sweep) and not commands

    sweep.write_text(sweep.read_text().replace("SEEDS: [0]", "SEEDS: [0, 1]"))
    sgg("sweep", sweep)
    assert commands == ["train"] and contents(row / "seed_0") == finished
    assert has_top(row / "seed_1")
    assert [seeds for _, seeds in rows(row).values()] == [1, 1]


def test_it_is_not_averaged_with_a_run_from_another_ready_model(monkeypatch):
    sgg("export", "--weights", FINE_TUNED, "--output", "ready")
    monkeypatch.setattr("maskrcnn_benchmark.checkpoint.folder._READY_FOLDER", Path("ready"))
    sgg("train", "--config-file", FINE_TUNED / "config.yml", "SEED", 1, "OUTPUT_DIR", NEW)
    old, new = rows(FINE_TUNED, NEW)
    assert "earlier release's ready model" in old and "earlier" not in new


@pytest.mark.parametrize("start", [PHOTOS, "exported"], ids=str)
def test_a_new_run_from_its_weights_gains_a_top(start):
    sgg("train", "--config-file", "photos.yaml", "MODEL.WEIGHT", start, "OUTPUT_DIR", NEW)
    assert has_top(NEW) and (settings(NEW)[TRAIN], settings(NEW)[PRECISION]) == ("top", "float32")


def test_the_check_of_geometry_does_not_reach_training_through_a_first_model():
    for is_on in (False, True):
        staged = ["RH.STAGES.NAME", "ietrans", GEOMETRY, is_on, "OUTPUT_DIR", f"checked_{is_on}"]
        sgg("train", "--skip-test", "--config-file", PHOTOS / "config.yml", *staged)
    identical(Path("checked_False"), Path("checked_True"))
