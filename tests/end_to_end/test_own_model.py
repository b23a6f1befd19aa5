"""A new kind of model in one plug-in file: examples/my_model.py, and small ones that are wrong or detect."""

import shutil

import pytest
import torch
from helpers import (
    REPOSITORY,
    edited,
    identical,
    launch,
    logged,
    metrics,
    read,
    refusal,
    rows,
    run_sweeps_in_this_process,
    sgg,
    tiny,
    torchrun,
    weights,
)

from maskrcnn_benchmark import Experiment, InputError, Predictor
from maskrcnn_benchmark.config import plugins
from maskrcnn_benchmark.data.shapes import draw_shapes

pytestmark = pytest.mark.xdist_group("own model")

GUESS = """
import numpy as np, torch
from maskrcnn_benchmark.extend import MODELS, Group, Model, Prediction

@MODELS.register("guess")
class Guess(Model):
    tasks = ("sgdet", "sgcls")
    reads_pixels = False

    def __init__(self, spec, *, fault: str = ""):
        super().__init__(spec)
        self.fault = fault
        self.slow, self.fast, self.idle = (torch.nn.Parameter(torch.zeros(())) for _ in range(3))
        if fault == "unsaved":
            self.noise = torch.randn(3)

    def parameter_groups(self):
        return [Group([self.slow]), Group([self.fast], rate_factor=10)]

    def losses(self, batch):
        total = self.slow + self.fast + self.idle
        return {"constant": {"own": total.detach()}, "vector": {"own": total[None]}}.get(self.fault, {"own": total})

    def predict(self, batch, task):
        return [self.of_image(sample, task) for sample in batch.samples]

    def of_image(self, sample, task):
        assert not sample.labels.any() and not len(sample.relations) and (task == "sgcls" or not len(sample.boxes))
        boxes = sample.boxes if task == "sgcls" else np.array([[0, 0, 9, 9], [20, 20, 29, 29]], np.float32)
        labels = np.full(len(boxes), 0 if self.fault == "background" else 1)
        scores = np.zeros((2, self.vocabulary.num_predicates - (self.fault == "columns")), np.float32)
        scores[:, 1] = -1 if self.fault == "logits" else (0.25, 0.75)
        return Prediction(boxes, labels, np.ones(len(boxes), np.float32), np.array([[0, 1], [1, 0]]), scores)
"""


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Work beside a copy of the example, whose parts are forgotten afterwards."""
    for name in ("my_model.py", "my_model.yaml"):
        shutil.copy(REPOSITORY / "examples" / name, tmp_path)
    (tmp_path / "guess.py").write_text(GUESS)
    monkeypatch.chdir(tmp_path)
    yield
    for path in tmp_path.glob("*.py"):
        path.unlink()
    plugins.forget_edited_plugins()


@pytest.fixture
def crops(shapes, example):
    return ["--config-file", "my_model.yaml", "ROOT", shapes, "MAX_ITER", 6, "LOG_PERIOD", 1, "WARMUP_ITERS", 2]


@pytest.fixture
def guess(shapes, example, tmp_path):
    plain_sgd = ["OPTIMIZER", "SGD", "SOLVER.MOMENTUM", 0, "WARMUP_ITERS", 0, "BASE_LR", 0.025, "MAX_ITER", 1]
    return [
        "--task",
        "sgdet",
        *tiny(shapes, tmp_path / "run", "PLUGINS", "guess.py", "MODEL.NAME", "guess", *plain_sgd),
    ]


def test_it_learns_the_demo(example, tmp_path):
    draw_shapes(tmp_path / "checkpoints/demo/shapes")
    sgg("train", "--config-file", "my_model.yaml", "--task", "sgcls")
    result = metrics(tmp_path / "checkpoints/my_model")
    assert result["R@100"] == pytest.approx(0.86, abs=0.02) and result["mAP@0.5"] > 0.99


def test_it_resumes_and_is_tested_alike(crops, tmp_path):
    constant_rate = ["SCHEDULE.TYPE", "WarmupMultiStepLR"]
    sgg("train", *crops, *constant_rate, "OUTPUT_DIR", "whole")
    sgg("train", *crops, *constant_rate, "OUTPUT_DIR", "parts", "MAX_ITER", 3)
    assert "at step 3" in sgg("train", *crops, *constant_rate, "OUTPUT_DIR", "parts")
    identical(tmp_path / "whole", tmp_path / "parts")
    assert logged(tmp_path / "parts", "train/objects") == logged(tmp_path / "whole", "train/objects")
    sgg("test", "--config-file", "parts/config.yml", "MODEL.WEIGHT", "parts", "OUTPUT_DIR", "tested")
    assert metrics(tmp_path / "tested") == metrics(tmp_path / "whole")
    assert "trained with MODEL.CROPS.WIDTH 128" in refusal(
        "test", "--config-file", "parts/config.yml", "CROPS.WIDTH", 9
    )


def test_two_processes_train_it_as_one_does(crops, tmp_path):
    sgd = ["OPTIMIZER", "SGD", "--config-file", tmp_path / "my_model.yaml"]
    sgg("train", *crops, *sgd, "OUTPUT_DIR", "one")
    torchrun(2, "-m", "maskrcnn_benchmark", "train", *crops, *sgd, "OUTPUT_DIR", tmp_path / "two")
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-5, rtol=0)
    assert metrics(tmp_path / "two") == pytest.approx(metrics(tmp_path / "one"))


def test_it_stands_beside_a_two_stage_model_in_a_sweep_and_a_report(shapes, example, tmp_path, monkeypatch):
    commands = run_sweeps_in_this_process(monkeypatch)
    (tmp_path / "sweep.yaml").write_text(
        "SEEDS: [0, 1]\nSET: {MAX_ITER: 2}\nROWS:\n  MOTIFS: {CONFIG: configs/demo/boxes.yaml}\n"
        "  Narrow crops: {CONFIG: my_model.yaml, CROPS.WIDTH: 16}\n"
    )
    for _ in range(2):
        sgg("sweep", "sweep.yaml", "ROOT", shapes, "OUTPUT_DIR", "all")
    assert commands == ["train"] * 4
    assert weights(tmp_path / "all/Narrow_crops/seed_0")["name.weight"].shape[1] == 16
    table = rows("all")
    recalls = [metrics(tmp_path / f"all/Narrow_crops/seed_{seed}")["R@100"] for seed in (0, 1)]
    assert table["Narrow crops"] == (pytest.approx(50 * sum(recalls), abs=1e-3), 2) and table["MOTIFS"][1] == 2
    launch("-m", "maskrcnn_benchmark", "report", "all", cwd=tmp_path)  # without the plug-in
    assert "Narrow crops" in (tmp_path / "report/report.html").read_text(encoding="utf-8")


def test_it_is_fine_tuned_on_other_names(crops, shapes, tmp_path):
    sgg("train", *crops, "OUTPUT_DIR", "first")
    names = read(shapes / "shapes/train.json")
    more = edited(shapes / "shapes/train.json", tmp_path / "more.json", lambda data: data["object_classes"].append("x"))
    sgg("train", "--skip-test", *crops, "WEIGHT", "first", "DATASETS.TRAIN", more, "MAX_ITER", 0, "TO_VAL", False)
    old, new = weights(tmp_path / "first")["name.weight"], weights(tmp_path / "checkpoints/my_model")["name.weight"]
    assert len(new) == len(names["object_classes"]) + 2 and torch.equal(new[:-1], old)


def test_it_takes_steps_from_python(crops, shapes, tmp_path):
    sgg("train", *crops)
    lab = Experiment("my_model.yaml", {"ROOT": shapes, "MAX_ITER": 6, "WARMUP_ITERS": 2})
    lab.train()
    assert lab.evaluate("test") == metrics(tmp_path / "checkpoints/my_model")


def test_its_export_says_how_to_predict_and_its_keys_may_follow_names(crops, shapes, tmp_path):
    sgg("train", "--skip-test", *crops)
    sgg("export", "--weights", "checkpoints/my_model", "--output", "shared", "PLUGINS", "my_model.py")
    assert "--output graphs PLUGINS FILES" in (tmp_path / "shared/README.md").read_text()
    predict = ["predict", "--weights", "shared", "--input", shapes / "shapes/test.json", "--output", "graphs"]
    keys = ["CROPS.WIDTH", 9, "PLUGINS", "my_model.py"]
    assert "trained with MODEL.CROPS.WIDTH 128" in refusal(*predict, "--predicates", "above", *keys)


def test_what_it_cannot_do_is_refused(crops):
    assert "cannot do sgdet; give --task predcls or sgcls" in refusal("train", *crops, "--task", "sgdet")
    assert "LOSS.NAME has no effect without a two-stage model" in refusal("train", *crops, "LOSS.NAME", "scr")
    assert "is for a two-stage model" in refusal("train", *crops, "DATASETS.DETECTIONS", "shapes/detections.json")


def test_its_parameter_groups_set_the_rates(guess, tmp_path):
    """Each gradient is 1, and the rate is 0.025 for each of 4 images."""
    sgg("train", "--skip-test", *guess)
    trained = {name: tensor.item() for name, tensor in weights(tmp_path / "run").items()}
    assert trained == pytest.approx({"slow": -0.1, "fast": -1, "idle": 0})


def test_one_that_finds_its_own_objects_sees_no_answers_and_is_ranked(guess, shapes, tmp_path):
    sgg("train", *guess)
    predictor = Predictor(tmp_path / "run", overrides={"PLUGINS": ["guess.py"]})
    photograph = shapes / "shapes/images/test_0000.png"
    graph = predictor(photograph)
    assert [(edge.subject, edge.object, edge.score) for edge in graph.relations] == [(1, 0, 0.75), (0, 1, 0.25)]
    with pytest.raises(InputError, match="takes no given ones"):
        predictor(photograph, [[0, 0, 5, 5], [9, 9, 20, 20]], predictor.vocabulary.objects[:2])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("constant", "Guess.losses must return a loss that has a gradient"),
        ("vector", "`own` as a float scalar tensor"),
        ("background", "`labels` as whole numbers from 1 to 5, not 0"),
        ("columns", "`predicate_scores` as a NumPy array of shape"),
        ("logits", "scores of 0 or more"),
    ],
)
def test_its_mistakes_are_named(guess, fault, message):
    assert message in refusal("train", *guess, "GUESS.FAULT", fault)


def test_a_random_tensor_that_is_not_saved_is_refused(guess):
    sgg("train", "--skip-test", *guess, "GUESS.FAULT", "unsaved")
    assert "model's tensor `noise`" in refusal("test", "--config-file", "run/config.yml")
