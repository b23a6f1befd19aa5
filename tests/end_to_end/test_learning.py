"""Models learn what they should: the figures of docs/results.md, in percent.

Another processor or thread count moves a trained model's figures as another seed would, so the tolerances are of that
size. A figure that is too good fails too, since it points to a leak or to a fault in a metric.
"""

import pytest
from figures import assert_percentages
from helpers import SCR, TASKS, metrics, sgg

from maskrcnn_benchmark.data.shapes import draw_shapes

chain = pytest.mark.xdist_group("chain")
slow = pytest.mark.slow


def trained(config, root, output, *overrides):
    sgg("train", "--config-file", f"configs/{config}.yaml", "DATASETS.ROOT", root, "OUTPUT_DIR", output, *overrides)
    return metrics(output)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's data, and a detector trained on it from nothing."""
    root = tmp_path_factory.mktemp("demo")
    draw_shapes(root / "shapes")
    trained("demo/detector", root, root / "detector")
    return root


@chain
def test_the_detector_learns_from_nothing(demo):
    assert_percentages(metrics(demo / "detector"), {"mAP@0.5": 100.0}, within=2)


@chain
@pytest.mark.parametrize(
    ("head", "recall"),
    [
        ("FrequencyPredictor", 20.2),
        ("MotifPredictor", 89.2),
        pytest.param("VCTreePredictor", 89.9, marks=slow),
        pytest.param("SGTransformerPredictor", 88.6, marks=slow),
        pytest.param("BGNNPredictor", 88.7, marks=slow),
    ],
)
def test_a_head_on_that_detector(demo, head, recall):
    settings = ["MODEL.PRETRAINED_DETECTOR_CKPT", demo / "detector", *TASKS["sgdet"], "RH.PREDICTOR", head]
    assert_percentages(trained("demo/relations", demo, demo / head, *settings), {"R@20": recall}, within=3)


def test_freq_on_visual_genomes_boxes(real_data, tmp_path):
    """The expected figures come from an independent implementation."""
    ours = trained("boxes_only", real_data, tmp_path, "RH.PREDICTOR", "FrequencyPredictor")
    assert [ours[name] for name in ("R@20", "R@100", "mR@100")] == pytest.approx([0.562, 0.642, 0.174], abs=0.002)


@slow
@pytest.mark.parametrize(
    ("head", "plain", "with_scr"),
    [
        ("MotifPredictor", (61.9, 66.0, 17.6), (54.7, 59.1, 31.8)),
        ("VCTreePredictor", (62.0, 66.0, 17.4), (54.6, 58.9, 32.5)),
        ("SGTransformerPredictor", (61.8, 66.0, 18.1), (56.7, 61.0, 28.6)),
        ("BGNNPredictor", (62.2, 66.0, 16.3), (57.9, 62.4, 29.3)),
    ],
)
def test_scr_on_visual_genomes_boxes(real_data, head, plain, with_scr, tmp_path):
    """Over MOTIFS' seeds, these figures have a standard deviation of up to 0.3, and of 0.8 with SCR."""
    for name, loss, figures, tolerance in [("plain", [], plain, 1.2), ("scr", SCR, with_scr, 3)]:
        ours = trained("boxes_only", real_data, tmp_path / name, "RH.PREDICTOR", head, *loss)
        assert_percentages(ours, dict(zip(("R@20", "R@100", "mR@100"), figures, strict=True)), within=tolerance)


@slow
def test_the_best_config(real_data, tmp_path):
    ours = trained("boxes_only_best", real_data, tmp_path)
    assert_percentages(ours, {"R@20": 52.5, "R@100": 57.2}, within=1)
    assert_percentages(ours, {"F@100": 48.4}, within=2)


@slow
@pytest.mark.parametrize(
    ("overrides", "figures"),
    [
        ([], {"R@20": 49.4, "R@100": 53.7, "mR@100": 8.8}),
        (TASKS["sgcls"], {"R@20": 20.1, "R@100": 21.8, "mR@100": 3.7}),
        (
            [*TASKS["sgdet"], "DATASETS.DETECTIONS", "vrd_photos/detections.json"],
            {"R@20": 15.8, "R@100": 17.0, "mR@100": 2.5},
        ),
    ],
    ids=list(TASKS),
)
def test_photographs(real_data, overrides, figures, tmp_path):
    assert_percentages(trained("resnet18_cpu", real_data, tmp_path, *overrides), figures, within=2)


@slow
def test_photographs_with_scr(real_data, tmp_path):
    ours = trained("resnet18_cpu", real_data, tmp_path, *SCR)
    assert_percentages(ours, {"R@20": 41.8, "R@100": 46.0}, within=3)
    # The mean of five seeds, which lie between 11.8, for this one, and 15.0. Cross-entropy has 8.8.
    assert_percentages(ours, {"mR@100": 13.6}, within=3)
