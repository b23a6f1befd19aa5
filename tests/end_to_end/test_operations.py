"""Operations per image, against counts worked by hand."""

import csv
import io
import random
import statistics

import numpy as np
import pytest
import torch
from helpers import TINY, metrics, photos, read, run_sweeps_in_this_process, sgg, tiny

from maskrcnn_benchmark.config import plugins
from maskrcnn_benchmark.modeling.perception.per_object import int8

COUNT = ["TEST.COUNT_OPERATIONS", True]
WORKER = """
import random
import numpy as np, torch
from torch import nn
from maskrcnn_benchmark.extend import MODELS, Model, Prediction
from maskrcnn_benchmark.modeling.layers.fourier import SmallConvolution

@MODELS.register("worker")
class Worker(Model):
    reads_pixels = False

    def __init__(self, spec, *, work: str = "linear"):
        super().__init__(spec)
        self.work = work
        self.linear = nn.Linear(8, 5)
        self.small = SmallConvolution(2, 3, side=7)
        self.lstm = nn.LSTM(8, 4, num_layers=2, bidirectional=True)
        self.gru = nn.GRU(8, 4)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.bilinear = nn.Bilinear(8, 8, 3)
        self.compiled = torch.compile(lambda rows: self.linear(rows), backend="eager") if work == "compiled" else None

    def losses(self, batch):
        return {"own": self.linear.bias.sum()}

    def predict(self, batch, task):
        return [self.of_image(sample) for sample in batch.samples]

    def of_image(self, sample):
        count = len(sample.boxes)
        rows = torch.ones(count, 8)
        {
            "linear": lambda: self.linear(rows),
            "of a parameter": lambda: self.linear(self.linear.weight[1:]),
            "compiled": lambda: self.compiled(rows),
            "vectors": lambda: (rows @ rows[0], rows[0] @ rows[0], torch.ones(count, count).addmm_(rows, rows.T)),
            "small": lambda: self.small(torch.ones(count, 2, 7, 7)),
            "lstm": lambda: self.lstm(rows[:, None].repeat(1, 3, 1)),
            "gru": lambda: self.gru(rows),
            "layer": lambda: self.layer(rows[None]),
            "bilinear": lambda: self.bilinear(rows, rows),
            "fft": lambda: torch.fft.rfft(rows),
        }[self.work]()
        pairs = np.argwhere(~np.eye(count, dtype=bool))
        shape = len(pairs), self.vocabulary.num_predicates
        scores = torch.rand(shape).numpy() * np.random.rand(*shape) * [random.random() for _ in range(shape[1])]
        return Prediction(sample.boxes, sample.labels, np.ones(count, np.float32), pairs, scores.astype(np.float32))
"""
# The multiply-adds of an image with n objects.
BY_HAND = {
    "linear": lambda n: n * 8 * 5,
    "of a parameter": lambda n: 4 * 8 * 5,
    "compiled": lambda n: n * 8 * 5,
    "vectors": lambda n: n * 8 + 8 + n * n * 8,
    "small": lambda n: n * 7 * 7 * 9 * 2 * 3,
    "lstm": lambda n: n * 3 * 2 * 2 * (4 * 4) * (8 + 4),  # 3 sequences, 2 layers, 2 directions, 4 gates of 4
    "gru": lambda n: n * (3 * 4) * (8 + 4),
    "layer": lambda n: n * (4 * 8 * 8 + 2 * 8 * 16) + 2 * n * n * 8,
}


@pytest.fixture
def worker(shapes, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    yield ["--task", "predcls", *tiny(shapes, tmp_path, "PLUGINS", tmp_path / "worker.py", "MODEL.NAME", "worker")]
    (tmp_path / "worker.py").unlink()
    plugins.forget_edited_plugins()


def cost(output):
    return read(output / "inference/test/details.json")["cost"]


def report(*paths):
    return sgg("report", *paths, "--metrics", "R@20", "operations", "--no-page")


@pytest.mark.parametrize("work", BY_HAND)
def test_the_count_is_that_worked_by_hand(worker, shapes, tmp_path, work):
    sgg("train", *worker, "MODEL.WORKER.WORK", work, *COUNT)
    objects = [len(image["boxes"]) for image in read(shapes / "shapes/test.json")["images"]]
    assert len(set(objects)) > 1
    assert cost(tmp_path)["multiply_adds"] == pytest.approx(statistics.mean(map(BY_HAND[work], objects)))


def test_a_long_split_is_sampled_evenly(worker, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("maskrcnn_benchmark.engine.operations._MOST_IMAGES", 3)
    sgg("train", *worker, *COUNT)
    objects = [len(read(shapes / "shapes/test.json")["images"][row]["boxes"]) for row in (0, 3, 6)]
    assert cost(tmp_path)["multiply_adds"] == pytest.approx(40 * statistics.mean(objects))
    assert "the mean over 3 test images" in report(tmp_path)


@pytest.mark.parametrize(("work", "operator"), [("bilinear", "aten::_trilinear"), ("fft", "aten::_fft_r2c")])
def test_work_that_the_counter_would_miss_gives_no_figure(worker, tmp_path, work, operator):
    sgg("train", *worker, "MODEL.WORKER.WORK", work, *COUNT)
    assert cost(tmp_path)["multiply_adds"] is None and f"the counter does not know {operator}" in report(tmp_path)


def test_counting_changes_no_metric_of_a_model_that_draws_random_numbers(worker, tmp_path):

    sgg("train", "--skip-test", *worker)
    for counts in (False, True):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        sets = ["DATASETS.TEST", "[shapes/test.json, shapes/val.json]", "MODEL.WEIGHT", tmp_path / "model_final.pth"]
        sgg("test", *worker, *sets, "OUTPUT_DIR", tmp_path / str(counts), "TEST.COUNT_OPERATIONS", counts)
    assert metrics(tmp_path / "True", "val") == metrics(tmp_path / "False", "val")
    assert cost(tmp_path / "True")["multiply_adds"] and cost(tmp_path / "False")["multiply_adds"] is None


@pytest.mark.skipif(not int8.is_supported(), reason="needs an x86 processor with AVX2")
def test_int8_counts_as_float32_does_and_the_cache_gives_no_figure(shapes, hub, tmp_path):
    for precision in ("float32", "fast"):
        settings = ["HUB_DETECTOR.PRECISION", precision, "MAX_ITER", 0, "ROI_HEADS.DETECTIONS_PER_IMG", 1]
        sgg("train", *photos(shapes, hub, tmp_path / precision, *settings, *COUNT))
    assert cost(tmp_path / "fast")["multiply_adds"] == cost(tmp_path / "float32")["multiply_adds"] > 0

    cache = ["FEATURE_CACHE.LIMIT_GB", 1, "FEATURE_CACHE.DIR", tmp_path / "cache"]
    sgg("test", "--config-file", tmp_path / "fast/config.yml", *cache)
    assert cost(tmp_path / "fast")["multiply_adds"] is None and "and no feature cache" in report(tmp_path)


def test_a_sweep_that_gains_the_column_tests_its_runs_again(shapes, tmp_path, monkeypatch):
    launched = run_sweeps_in_this_process(monkeypatch)
    command = ["sweep", tmp_path / "sweep.yaml", "DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path]
    for columns, commands in (("[R@20]", 1), ("[R@20, operations]", 2), ("[R@20, operations]", 2)):
        (tmp_path / "sweep.yaml").write_text(f"CONFIG: {TINY}\nMETRICS: {columns}")
        sgg(*command)
        assert len(launched) == commands
    [row] = [
        row for row in csv.DictReader(io.StringIO((tmp_path / "tables.csv").read_text())) if "GMAC" in row["metric"]
    ]
    assert float(row["mean"]) == round(cost(tmp_path / "run/seed_0")["multiply_adds"] / 1e9, 4) > 0
