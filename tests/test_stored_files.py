"""Files that released versions wrote still open, predict and resume as they did. See stored/README.md."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read, sgg, weights

from maskrcnn_benchmark.checkpoint.files import FORMAT_VERSION
from maskrcnn_benchmark.evaluation.stored_predictions import StoredPredictions

STORED = Path(__file__).parent / "stored"
every_version = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@every_version
def test_a_checkpoint_predicts(version, tmp_path):
    folder = STORED / f"version_{version}"
    assert torch.load(folder / "model_final.pth", weights_only=True)["format_version"] == version
    sgg("predict", "--weights", folder, "--input", STORED / "test.json", "--output", tmp_path, "--no-pictures")
    [ours], [theirs] = (read(own / "predictions.json").values() for own in (tmp_path, folder))
    assert (ours["bbox_labels"], ours["rel_pairs"]) == (theirs["bbox_labels"], theirs["rel_pairs"])
    np.testing.assert_allclose(ours["rel_all_scores"], theirs["rel_all_scores"], atol=1e-5)


@every_version
def test_a_run_resumes(version, tmp_path):
    run = shutil.copytree(STORED / f"version_{version}", tmp_path / "run")
    settings = ["DATASETS.ROOT", STORED, "OUTPUT_DIR", run, "SOLVER.MAX_ITER", 5]
    assert "at step 3" in sgg("train", "--config-file", run / "config.yml", *settings)
    np.testing.assert_allclose(weights(run)["head.classifier.weight"], read(run / "after_5_steps.json"), atol=1e-5)


@every_version
def test_results_are_scored_and_reported(version, tmp_path):
    folder = STORED / f"version_{version}"
    given = ["--predictions", folder / "inference/test/predictions.h5", "--task", "sgcls"]
    sgg("score", "--ground-truth", STORED / "test.json", *given, "--output", tmp_path / "again.json")
    ours, theirs = (read(file)["metrics"] for file in (tmp_path / "again.json", folder / "inference/test/metrics.json"))
    assert ours["mAP@0.5"] == theirs["mAP@0.5"] > 0
    [(image, graph)] = StoredPredictions(folder / "inference/test/predictions.h5")
    expected = read(folder / "predictions.json")[image]
    assert (graph.pairs.tolist(), graph.predicate_scores.tolist()) == (
        expected["rel_pairs"],
        expected["rel_all_scores"],
    )
    assert "MOTIFS + SCR" in sgg("report", folder, "--output", tmp_path)
