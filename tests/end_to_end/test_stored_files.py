"""Files that released versions wrote still open, predict and resume as they did. See stored/README.md."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPOSITORY, edited, launch, logged, metrics, read, refusal, run_sweeps_in_this_process, sgg, weights

from maskrcnn_benchmark.evaluation.formats.h5_predictions import StoredPredictions

STORED = REPOSITORY / "tests/support/stored"
MOTIFS = STORED / "version_2"
METHODS = ("grcnn", "nice", "pe_net")
ROUNDING = 1e-5  # of a score, relative to it: how much another version of torch may move it


@pytest.fixture
def methods(tmp_path, monkeypatch):
    """A copy of the runs, as the working directory."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored") / "version_2_methods")
    return Path.cwd()


def assert_same_predictions(output, run):
    [ours], [theirs] = (read(folder / "predictions.json").values() for folder in (output, run))
    assert ours["bbox_labels"] == theirs["bbox_labels"] and sorted(ours["rel_pairs"]) == sorted(theirs["rel_pairs"])
    places = [theirs["rel_pairs"].index(pair) for pair in ours["rel_pairs"]]  # of our pairs, in their list
    for key in ("rel_labels", "rel_scores", "rel_all_scores"):
        np.testing.assert_allclose(ours[key], np.array(theirs[key])[places], atol=1e-5)
    # A pair may only have changed places with one of the same score.
    scores = np.array(theirs["rel_scores"]) * np.array(theirs["bbox_scores"])[theirs["rel_pairs"]].prod(1)
    np.testing.assert_allclose(scores[places], scores, rtol=ROUNDING)


def assert_tested_alike(run, *arguments):
    """Testing again gives the stored metrics, and takes the stored result for its own."""
    expected = metrics(run)
    sgg("test", *arguments)
    assert {metric: metrics(run)[metric] for metric in expected} == pytest.approx(expected)
    assert len(list(run.glob("inference/*"))) == 1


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
    assert_tested_alike(run, *command)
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


@pytest.fixture
def version_4(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored") / "version_4")
    return Path.cwd()


@pytest.mark.parametrize(
    ("model", "run"),
    [
        ("version_3/tde", "version_3/tde"),
        ("version_3/exported", "version_3/tde"),
        ("version_4/sweep/MOTIFS/seed_0", "version_4/sweep/MOTIFS/seed_0"),
        ("version_4/bpl_sa", "version_4/bpl_sa"),
        ("version_4/from_bpl_sa", "version_4/from_bpl_sa"),
        ("version_4/exported", "version_4/bpl_sa"),
    ],
)
def test_a_later_checkpoint_or_exported_folder_predicts(model, run, tmp_path):
    sgg("predict", "--weights", STORED / model, "--input", STORED / "test.json", "--output", tmp_path, "--no-pictures")
    assert_same_predictions(tmp_path, STORED / run)


@pytest.mark.parametrize("name", ["detector", "bpl_sa", "from_bpl_sa"])
@pytest.mark.parametrize("config", ["{}.yaml", "{}/config.yml"])
def test_a_run_of_format_4_tests_and_goes_on_as_it_was_going(version_4, name, config):
    run, command = version_4 / name, ["--config-file", config.format(name)]
    assert torch.load(run / "model_final.pth", weights_only=True)["format_version"] == 4
    assert read(run / "record.json")["version"] == 2
    assert_tested_alike(run, "--config-file", run / "config.yml")
    for steps in (4, 5):
        printed = sgg("train", *command, "SOLVER.MAX_ITER", steps)
        assert f"at step {steps - 1}" in printed and printed.count("From step") == 1  # for MAX_ITER alone
    assert_weights_after_5_steps(run)


@pytest.mark.parametrize("start", ["bpl_sa/model_final.pth", "exported"])
def test_a_new_run_starts_from_bpl_sa_of_format_4_as_it_did(version_4, start):
    sgg("train", "--config-file", "from_bpl_sa.yaml", "MODEL.WEIGHT", start, "OUTPUT_DIR", "new")
    sgg("predict", "--weights", "new", "--input", "../test.json", "--output", "graphs", "--no-pictures")
    assert_same_predictions(version_4 / "graphs", version_4 / "from_bpl_sa")


def test_a_stopped_run_of_format_4_keeps_its_plateau_and_its_best_model(version_4):
    """It stopped after step 3. Its validation at step 2 was the first failure, and stays the best."""
    run = version_4 / "sweep/MOTIFS/seed_1"
    best = (run / "model_best.pth").read_bytes()
    printed = sgg("train", "--config-file", run / "config.yml", "SOLVER.LOG_PERIOD", 1)
    assert "at step 3" in printed and "From step" not in printed
    assert logged(run, "train/learning_rate") == pytest.approx({4: 0.04, 5: 0.02})
    assert logged(run, "val/R@100") == pytest.approx({4: 3 / 11, 5: 3 / 11})
    assert (run / "model_best.pth").read_bytes() == best
    assert_weights_after_5_steps(run)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_a_sweep_of_format_4_goes_on_and_gains_a_seed(version_4, monkeypatch):
    """Seed 0 is finished and has its curve, seed 1 is stopped, and seed 2 is new."""
    row, sweep = version_4 / "sweep/MOTIFS", version_4 / "sweep.yaml"
    sweep.write_text(sweep.read_text().replace("SEEDS: [0, 1]", "SEEDS: [0, 1, 2]"))
    commands, finished = run_sweeps_in_this_process(monkeypatch), contents(row / "seed_0")
    assert "seed 0: finished" in sgg("sweep", sweep)
    assert commands == ["train", "train"] and contents(row / "seed_0") == finished
    assert_weights_after_5_steps(row / "seed_1")
    assert rows(row) == [("MOTIFS", "3")]
    assert sgg("sweep", sweep).count(": finished") == 3 and len(commands) == 2


def test_a_curve_of_format_4_is_reported_and_traced_alike(version_4):
    run = version_4 / "sweep/MOTIFS/seed_0"
    stored = read(run / "curves/mixture.json")
    sgg("report", run, "--output", "report")
    assert Path("report/figures/trade_off.pdf").exists()
    sgg("curve", "--config-file", run / "config.yml")
    traced = read(run / "curves/mixture.json")
    assert (traced["values"], traced["chosen"]) == (stored["values"], stored["chosen"])
    for ours, theirs in zip(traced["traces"], stored["traces"], strict=True):
        for our_point, their_point in zip(ours["points"], theirs["points"], strict=True):
            assert {name: our_point[name] for name in their_point} == pytest.approx(their_point)
    assert [path.name for path in run.glob("curves/*.json")] == ["mixture.json"]  # the old one was not set aside


@pytest.mark.parametrize(
    ("model", "config"),
    [
        ("../version_3/detector", "../version_3/detector.yaml"),
        ("../version_3/tde", "../version_3/tde.yaml"),
        ("../version_3/exported", "../version_3/tde.yaml"),
        ("detector", "detector.yaml"),
        ("bpl_sa", "base.yaml"),
        ("from_bpl_sa", "base.yaml"),
        ("exported", "base.yaml"),
    ],
)
def test_old_weights_still_refuse_their_training_images(version_4, model, config):
    def only_the_second_image(content):
        content["images"] = content["images"][1:2]

    seen = edited(STORED / "train.json", version_4 / "seen.json", only_the_second_image)
    (version_4.parent / "train.json").unlink()  # so that only the weights can know them
    test = ["test", "--config-file", config, "MODEL.WEIGHT", model, "DATASETS.TRAIN", "val.json", "OUTPUT_DIR", "new"]
    assert "image train_0001 is also in the training set" in refusal(*test, "DATASETS.TEST", seen)
    sgg(*test)
