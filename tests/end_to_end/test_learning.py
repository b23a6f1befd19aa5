"""Models learn what they should: the figures in docs/results, in percent.

Another processor or thread count moves a trained model's figures as another seed would, so the tolerances are of that
size. A figure that is too good fails too, since it points to a leak or to a fault in a metric.
"""

import csv

import pytest
from figures import assert_percentages
from helpers import REPOSITORY, SCR, TASKS, metrics, sgg

from maskrcnn_benchmark.data.shapes import draw_shapes

chain = pytest.mark.xdist_group("chain")
slow = pytest.mark.slow
RECALLS = ["R@20", "R@100", "mR@100"]


def trained(config, root, output, *overrides):
    sgg("train", "--config-file", f"configs/{config}.yaml", "DATASETS.ROOT", root, "OUTPUT_DIR", output, *overrides)
    return metrics(output)


def documented(file, names, **cells):
    """The figures of those names, in the one row of docs/results/FILE.csv that has those cells."""
    with open(REPOSITORY / f"docs/results/{file}.csv", encoding="utf-8", newline="") as lines:
        [row] = [row for row in csv.DictReader(lines) if cells.items() <= row.items()]
    return {name: float(row[name]) for name in names}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's data, and a detector trained on it from nothing."""
    root = tmp_path_factory.mktemp("demo")
    draw_shapes(root / "shapes")
    trained("demo/detector", root, root / "detector")
    return root


@chain
def test_the_detector_learns_from_nothing(demo):
    expected = documented("drawings", ["mAP@0.5"], task="detection")
    assert_percentages(metrics(demo / "detector"), expected, within=2)


@chain
@pytest.mark.parametrize(
    ("head", "model"),
    [
        ("FrequencyPredictor", "FREQ"),
        ("MotifPredictor", "MOTIFS"),
        pytest.param("VCTreePredictor", "VCTree", marks=slow),
        pytest.param("SGTransformerPredictor", "SG-Transformer", marks=slow),
        pytest.param("BGNNPredictor", "BGNN", marks=slow),
    ],
)
def test_a_head_on_that_detector(demo, head, model):
    settings = ["MODEL.PRETRAINED_DETECTOR_CKPT", demo / "detector", *TASKS["sgdet"], "RH.PREDICTOR", head]
    expected = documented("drawings", ["R@20"], model=model)
    assert_percentages(trained("demo/relations", demo, demo / head, *settings), expected, within=3)


def test_freq_on_visual_genomes_boxes(real_data, tmp_path):
    """The expected figures come from an independent implementation."""
    ours = trained("boxes_only", real_data, tmp_path, "RH.PREDICTOR", "FrequencyPredictor")
    assert [ours[name] for name in ("R@20", "R@100", "mR@100")] == pytest.approx([0.562, 0.642, 0.174], abs=0.002)


@slow
@pytest.mark.parametrize(
    ("head", "method"),
    [
        ("MotifPredictor", "MOTIFS"),
        ("VCTreePredictor", "VCTree"),
        ("SGTransformerPredictor", "SG-Transformer"),
        ("BGNNPredictor", "BGNN"),
    ],
)
def test_scr_on_visual_genomes_boxes(real_data, head, method, tmp_path):
    """Over MOTIFS' seeds, these figures have a standard deviation of up to 0.3, and of 0.8 with SCR."""
    for name, loss, row, tolerance in [("plain", [], method, 1.2), ("scr", SCR, f"{method} + SCR", 3)]:
        ours = trained("boxes_only", real_data, tmp_path / name, "RH.PREDICTOR", head, *loss)
        assert_percentages(ours, documented("vg150_boxes", RECALLS, method=row), within=tolerance)


@slow
def test_the_best_config(real_data, tmp_path):
    ours = trained("boxes_only_best", real_data, tmp_path)
    assert_percentages(ours, documented("vg150_boxes", ["R@20", "R@100"], method="Best"), within=1)
    assert_percentages(ours, documented("vg150_boxes", ["F@100"], method="Best"), within=2)


@slow
@pytest.mark.parametrize(
    ("overrides", "task"),
    [
        ([], "PredCls"),
        (TASKS["sgcls"], "SGCls"),
        ([*TASKS["sgdet"], "DATASETS.DETECTIONS", "vrd_photos/detections.json"], "SGDet"),
    ],
    ids=list(TASKS),
)
def test_photographs(real_data, overrides, task, tmp_path):
    expected = documented("resnet18", RECALLS, method="MOTIFS", task=task)
    assert_percentages(trained("resnet18_cpu", real_data, tmp_path, *overrides), expected, within=2)


@slow
def test_photographs_with_scr(real_data, tmp_path):
    ours = trained("resnet18_cpu", real_data, tmp_path, *SCR)
    assert_percentages(ours, documented("resnet18", ["R@20", "R@100"], method="MOTIFS + SCR"), within=3)
    # Mean recall moves much with the seed, so it is compared with the mean of five seeds.
    mean = documented("other_results", ["value"], topic="ResNet-18")["value"]
    assert_percentages(ours, {"mR@100": mean}, within=3)
