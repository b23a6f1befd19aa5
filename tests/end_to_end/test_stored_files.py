"""Files that released versions wrote still open, predict and resume as they did. See stored/README.md."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPOSITORY, launch, logged, metrics, read, refusal, sgg, weights

from maskrcnn_benchmark.evaluation.formats.h5_predictions import StoredPredictions

STORED = REPOSITORY / "tests/support/stored"
MOTIFS = STORED / "version_2"
METHODS = ("grcnn", "nice", "pe_net")


@pytest.fixture
def methods(tmp_path, monkeypatch):
    """A copy of the runs, as the working directory."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored") / "version_2_methods")
    return Path.cwd()


def assert_same_predictions(output, run):
    [ours], [theirs] = (read(folder / "predictions.json").values() for folder in (output, run))
    assert ours["bbox_labels"] == theirs["bbox_labels"]
    # By pair, since another version of torch may round ties the other way.
    by_pair = [dict(zip(map(tuple, each["rel_pairs"]), each["rel_all_scores"], strict=True)) for each in (ours, theirs)]
    torch.testing.assert_close(*by_pair, atol=1e-5, rtol=0)
    np.testing.assert_allclose(ours["rel_scores"], theirs["rel_scores"], atol=1e-5)


def assert_weights_after_5_steps(run):
    expected = read(run / "after_5_steps.json")
    assert expected
    for name, values in expected.items():
        np.testing.assert_allclose(weights(run)[name], values, atol=1e-5)


def rows(*runs):
    table = csv.DictReader(io.StringIO(sgg("report", *runs, "--format", "csv", "--no-page")))
    return [(row["model"], row["seeds"]) for row in table if row["metric"] == "R@100"]


@pytest.mark.parametrize(
    "run", [MOTIFS, *(STORED / "version_2_methods" / name for name in METHODS)], ids=lambda run: run.name
)
def test_a_checkpoint_predicts(run, tmp_path):
    assert torch.load(run / "model_final.pth", weights_only=True)["format_version"] == 2
    sgg("predict", "--weights", run, "--input", STORED / "test.json", "--output", tmp_path, "--no-pictures")
    assert_same_predictions(tmp_path, run)


def test_a_run_resumes_from_its_saved_config(tmp_path):
    run = shutil.copytree(MOTIFS, tmp_path / "run")
    command = ["train", "--config-file", run / "config.yml", "DATASETS.ROOT", STORED]
    assert "at step 3" in sgg(*command, "SOLVER.MAX_ITER", 5)
    np.testing.assert_allclose(weights(run)["head.classifier.weight"], read(run / "after_5_steps.json"), atol=1e-5)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("config", ["{}.yaml", "{}/config.yml"])
def test_a_run_tests_and_resumes_under_the_defaults_that_it_began_with(methods, name, config):
    run, command = methods / name, ["--config-file", config.format(name)]
    expected = metrics(run)
    sgg("test", *command)
    if name != "pe_net":  # all its scores are tied, so its metrics follow the rounding of torch's version
        assert {metric: metrics(run)[metric] for metric in expected} == pytest.approx(expected)
        assert len(list(run.glob("inference/*"))) == 1
    for steps in (4, 5):
        assert f"at step {steps - 1}" in sgg("train", *command, "SOLVER.MAX_ITER", steps)
    assert_weights_after_5_steps(run)


def test_a_run_with_a_plugin(methods):
    command = ["-m", "maskrcnn_benchmark"]
    given = ["--input", "../test.json", "--output", "graphs", "--no-pictures", "PLUGINS", "method.py"]
    launch(*command, "predict", "--weights", "plugin", *given, cwd=methods)
    assert_same_predictions(methods / "graphs", methods / "plugin")
    assert rows("plugin") == [("UnionOnly + scaled", "1")]
    launch(*command, "train", "--config-file", "plugin.yaml", "SOLVER.MAX_ITER", 5, cwd=methods)
    assert_weights_after_5_steps(methods / "plugin")


def test_changed_annotations_are_still_refused(methods):
    assert "DATASETS.TRAIN" in refusal(
        "train", "--config-file", "grcnn.yaml", "DATASETS.TRAIN", "test.json", "--skip-test"
    )
    assert "also in the training set" in refusal("test", "--config-file", "grcnn.yaml", "DATASETS.TEST", "train.json")


@pytest.mark.parametrize(("name", "cause"), [("grcnn", "FORM unrectified"), ("nice", "release 0.2's nice")])
def test_a_corrected_method_is_not_averaged_with_its_earlier_form(methods, name, cause):
    earlier = ["SEED", 1, "OUTPUT_DIR", "new", "INPUT.HORIZONTAL_FLIP_PROB_TRAIN", 0.5]
    sgg("train", "--config-file", f"{name}.yaml", *earlier)
    old, new = rows(name, "new")
    assert cause in old[0] and cause not in new[0]


def test_an_unchanged_method_is_averaged_with_a_new_seed(methods):
    sgg("train", "--config-file", "pe_net/config.yml", "SEED", 1, "OUTPUT_DIR", "new")
    assert rows("pe_net", "new") == [("PE-Net (on validation images)", "2")]  # as these runs are


def test_results_are_scored_and_reported(tmp_path):
    given = ["--predictions", MOTIFS / "inference/test/predictions.h5", "--task", "sgcls"]
    sgg("score", "--ground-truth", STORED / "test.json", *given, "--output", tmp_path / "again.json")
    assert read(tmp_path / "again.json")["metrics"]["mAP@0.5"] == metrics(MOTIFS)["mAP@0.5"] > 0
    [(image, graph)] = StoredPredictions(MOTIFS / "inference/test/predictions.h5")
    expected = read(MOTIFS / "predictions.json")[image]
    assert graph.pairs.tolist() == expected["rel_pairs"]
    assert graph.predicate_scores.tolist() == expected["rel_all_scores"]
    printed = sgg("report", STORED, "--output", tmp_path)
    assert all(name in printed for name in ("MOTIFS + SCR", "G-RCNN", "RelDN + NICE", "PE-Net"))


@pytest.fixture
def version_3(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored") / "version_3")
    return Path.cwd()


@pytest.mark.parametrize("name", ["detector", "imp", "kern", "tde"])
@pytest.mark.parametrize("config", ["{}.yaml", "{}/config.yml"])
def test_a_run_of_format_3_goes_on_as_it_was_going(version_3, name, config):
    run, command = version_3 / name, ["train", "--config-file", config.format(name)]
    assert torch.load(run / "model_final.pth", weights_only=True)["format_version"] == 3
    for steps in (4, 5):
        printed = sgg(*command, "SOLVER.MAX_ITER", steps)
        assert f"at step {steps - 1}" in printed and printed.count("From step") == 1  # for MAX_ITER alone
    assert_weights_after_5_steps(run)
    assert read(run / "record.json")["settings"].get("SOLVER.VAL_AS_TEST", False) == (name == "tde")


def test_a_detector_of_format_3_takes_a_new_rate_as_a_new_run_would(version_3):
    sgg("train", "--config-file", "detector.yaml", "SOLVER.MAX_ITER", 4, "SOLVER.BASE_LR", 0.004)
    assert logged(version_3 / "detector", "train/learning_rate")[4] == pytest.approx(0.008)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("imp", "MASK_LR_FACTOR 0.1"), ("kern", "PRIOR_LABELS predicted"), ("tde", "options of its test")],
)
def test_a_result_of_format_3_is_not_averaged_with_a_corrected_run(version_3, name, cause):
    sgg("train", "--config-file", f"{name}.yaml", "SEED", 1, "OUTPUT_DIR", "new", "MODEL.WEIGHT", "")
    old, new = rows(name, "new")
    assert cause in old[0] and cause not in new[0]
