"""The end of a key stands for it, and --task for the two booleans."""

import pytest
import yaml
from helpers import NO_PIXELS, TASKS, TINY, identical, read, refusal, run_sweeps_in_this_process, sgg, tiny

from maskrcnn_benchmark.config.loading import load_config


def test_short_keys_give_the_run_of_the_full_ones(shapes, tmp_path):
    full = [*NO_PIXELS, "RH.LOSS.NAME", "scr", "RH.PREDICTOR", "VCTreePredictor", "RH.LOSS.SCR.DELTA", 0.5]
    short = ["CONV_BODY", "none", "LOSS.NAME", "scr", "PREDICTOR", "VCTreePredictor", "SCR.DELTA", 0.5]
    sgg("train", *tiny(shapes, tmp_path / "full", *full, *TASKS["sgcls"]))
    sgg("train", "--task", "SGCls", *tiny(shapes, tmp_path / "short", *short))
    identical(tmp_path / "full", tmp_path / "short")
    assert read(tmp_path / "short/record.json") == read(tmp_path / "full/record.json")


def test_the_last_spelling_of_a_key_wins():
    assert load_config(TINY, ["MAX_ITER", "5", "SOLVER.MAX_ITER", "6", "MAX_ITER", "7"]).SOLVER.MAX_ITER == 7


def test_an_ending_of_several_keys_or_of_part_of_a_word_is_refused(shapes, tmp_path):
    run = ["train", *tiny(shapes, tmp_path)]
    assert "may be SOLVER.IMS_PER_BATCH or TEST.IMS_PER_BATCH" in refusal(*run, "IMS_PER_BATCH", 2)
    assert "unknown key ITER" in refusal(*run, "ITER", 2)
    assert "SCR.DELTA has no effect without" in refusal(*run, "SCR.DELTA", 0.5)
    assert "--task sets USE_GT_BOX" in refusal(*run, "--task", "sgcls", "USE_GT_BOX", False)


def test_task_and_weight_in_a_test(shapes, tmp_path):
    sgg("train", "--skip-test", "--task", "sgdet", *tiny(shapes, tmp_path / "run"))
    sgg("test", "--task", "sgcls", *tiny(shapes, tmp_path / "tested"), "WEIGHT", tmp_path / "run")
    assert read(tmp_path / "tested/inference/test/metrics.json")["task"] == "sgcls"


def test_in_a_sweep(shapes, tmp_path, monkeypatch):
    run_sweeps_in_this_process(monkeypatch)
    file = tmp_path / "sweep.yaml"
    file.write_text(f"CONFIG: {TINY}\nSET: {{CONV_BODY: none, SOLVER.MAX_ITER: 9}}\nGRID:\n  MAX_ITER: [1, 2]\n")
    sweep = ["sweep", file, "ROOT", shapes, "OUTPUT_DIR", tmp_path]
    sgg(*sweep, "--task", "sgcls")
    for steps in (1, 2):
        saved = yaml.safe_load((tmp_path / f"MAX_ITER_{steps}/seed_0/config.yml").read_text())
        assert saved["SOLVER"]["MAX_ITER"] == steps
        assert read(tmp_path / f"MAX_ITER_{steps}/seed_0/inference/test/metrics.json")["task"] == "sgcls"
    assert "the command line sets SOLVER.MAX_ITER" in refusal(*sweep, "SOLVER.MAX_ITER", 3)


@pytest.mark.parametrize(
    ("words", "has_relations"),
    [
        (["MODEL.NAME", "faster_rcnn"], False),
        (["MODEL.NAME", "two_stage"], True),
        (["RELATION_ON", "False"], False),
    ],
)
def test_the_name_and_the_switch_choose_among_the_same_two_kinds(words, has_relations):
    assert load_config(TINY, words) == load_config(TINY, ["MODEL.RELATION_ON", str(has_relations)])
