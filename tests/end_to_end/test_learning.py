"""Models learn what they should. The slow tests repeat the figures of docs/results.md."""

import pytest
from helpers import TASKS, metrics, sgg

from maskrcnn_benchmark.data.shapes import draw_shapes

HEADS = ["MotifPredictor", "VCTreePredictor", "SGTransformerPredictor", "BGNNPredictor"]
SCR = ["RH.LOSS.NAME", "scr"]
chain = pytest.mark.xdist_group("chain")


def trained(config, root, output, *overrides):
    sgg("train", "--config-file", f"configs/{config}.yaml", "DATASETS.ROOT", root, "OUTPUT_DIR", output, *overrides)
    return metrics(output)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's data, a detector trained on it from nothing, and FREQ on that detector."""
    root = tmp_path_factory.mktemp("demo")
    draw_shapes(root / "shapes")
    trained("demo/detector", root, root / "detector")
    sgdet(root, "FrequencyPredictor")
    return root


def sgdet(root, head, *overrides):
    detector = ["MODEL.PRETRAINED_DETECTOR_CKPT", root / "detector"]
    return trained("demo/relations", root, root / head, *detector, *TASKS["sgdet"], "RH.PREDICTOR", head, *overrides)


@chain
def test_the_detector_learns_from_nothing(demo):
    assert metrics(demo / "detector")["mAP@0.5"] >= 0.7


@chain
@pytest.mark.parametrize("head", [HEADS[0], *(pytest.param(head, marks=pytest.mark.slow) for head in HEADS[1:])])
def test_a_head_on_that_detector_beats_freq(demo, head):
    assert sgdet(demo, head)["R@20"] > metrics(demo / "FrequencyPredictor")["R@20"]


def test_freq_on_visual_genomes_boxes(real_data, tmp_path):
    """The expected figures come from an independent implementation."""
    ours = trained("boxes_only", real_data, tmp_path, "RH.PREDICTOR", "FrequencyPredictor")
    assert [ours[name] for name in ("R@20", "R@100", "mR@100")] == pytest.approx([0.562, 0.642, 0.174], abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("head", HEADS)
def test_scr_on_visual_genomes_boxes(real_data, head, tmp_path):
    plain = trained("boxes_only", real_data, tmp_path / "plain", "RH.PREDICTOR", head)
    balanced = trained("boxes_only", real_data, tmp_path / "scr", "RH.PREDICTOR", head, *SCR)
    assert balanced["mR@100"] >= plain["mR@100"] + 0.08 and balanced["R@100"] >= 0.56
    if head == "MotifPredictor":
        assert plain["R@20"] >= 0.60 and plain["R@100"] >= 0.65
        assert balanced["mR@100"] >= 0.26 and balanced["R@100"] >= 0.58


@pytest.mark.slow
def test_the_best_config(real_data, tmp_path):
    assert trained("boxes_only_best", real_data, tmp_path)["F@100"] >= 0.47


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "metric", "least"), [([], "R@20", 0.45), (SCR, "mR@100", 0.12), (TASKS["sgcls"], "R@100", 0.14)]
)
def test_photographs(real_data, overrides, metric, least, tmp_path):
    assert trained("resnet18_cpu", real_data, tmp_path, *overrides)[metric] >= least
