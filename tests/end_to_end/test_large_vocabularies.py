"""FREQ for a vocabulary such as all of GQA's, whose full table would take 3.6 GB."""

import pytest
import torch
from figures import logged_figures
from helpers import DETECTIONS, NO_PIXELS, TASKS, edited, metrics, sgg, tiny, weights

from maskrcnn_benchmark.structures import frequency_table

pytest_plugins = ["figures"]

CAUSAL = ["RH.PREDICTOR", "CausalAnalysisPredictor", "RH.CAUSAL.EFFECT_TYPE", "TE", *TASKS["sgdet"], *DETECTIONS]


def test_gqas_vocabulary_trains_with_a_small_checkpoint(shapes, assert_as_expected, tmp_path):
    def widen(content):
        content["object_classes"] += [f"class {n}" for n in range(1700)]
        content["predicate_classes"] += [f"predicate {n}" for n in range(305)]

    settings = [*NO_PIXELS, "TEST.RELATION.SCORER.NAME", "image_mixture"]
    for split in ("train", "val", "test"):
        wide = edited(shapes / f"shapes/{split}.json", tmp_path / f"{split}.json", widen)
        settings += [f"DATASETS.{split.upper()}", wide]
    sgg("train", *tiny(shapes, tmp_path / "run", *settings))
    assert (tmp_path / "run/model_final.pth").stat().st_size < 20e6
    after_training = metrics(tmp_path / "run")
    sgg("test", "--config-file", tmp_path / "run/config.yml")
    assert metrics(tmp_path / "run") == after_training
    assert_as_expected(logged_figures(tmp_path / "run"))


@pytest.mark.parametrize("settings", [CAUSAL, ["RH.LOSS.NAME", "gcl"]], ids=["expected_prior", "gcl"])
def test_both_kinds_of_table_start_alike_and_each_loads_as_it_is(shapes, tmp_path, monkeypatch, settings):
    untrained = [*NO_PIXELS, *settings, "SOLVER.MAX_ITER", 0]
    sgg("train", *tiny(shapes, tmp_path / "full", *untrained))
    expected = metrics(tmp_path / "full")
    monkeypatch.setattr(frequency_table, "MOST_FULL_ENTRIES", 0)
    sgg("train", *tiny(shapes, tmp_path / "short", *untrained))
    assert metrics(tmp_path / "short") == expected

    full, short = weights(tmp_path / "full"), weights(tmp_path / "short")
    rows = next(name for name in short if name.endswith("frequency_rows"))
    table = rows.replace("_rows", "_bias")
    assert len(short[table]) < len(full[table])
    torch.testing.assert_close(short[table][short[rows].long()], full[table])
    sgg("test", "--config-file", tmp_path / "full/config.yml")
    assert metrics(tmp_path / "full") == expected


def test_the_shared_row_is_not_trained_and_fine_tuning_counts_again(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(frequency_table, "MOST_FULL_ENTRIES", 0)
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "first", *NO_PIXELS))
    table = weights(tmp_path / "first")["fusion.frequency_bias"]
    assert table[0].exp().tolist() == pytest.approx([1.001] + [0.001] * (table.shape[1] - 1))

    def one_image_and_a_new_class(content):
        content["images"] = content["images"][:1]
        content["object_classes"].append("new")

    few = edited(shapes / "shapes/train.json", tmp_path / "few.json", one_image_and_a_new_class)
    settings = ["MODEL.WEIGHT", tmp_path / "first/model_final.pth", "DATASETS.TRAIN", few, "SOLVER.TO_VAL", False]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "second", *NO_PIXELS, *settings))
    assert len(weights(tmp_path / "second")["fusion.frequency_bias"]) < len(table)
