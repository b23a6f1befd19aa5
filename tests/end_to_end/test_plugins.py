"""The head and the loss in examples/, and the mistakes of plug-ins."""

import shutil

import pytest
import torch
from helpers import NO_PIXELS, TASKS, metrics, read, refusal, sgg, tiny
from plugin_examples import EXAMPLES, forget_plugins

from maskrcnn_benchmark.extend import Detections
from maskrcnn_benchmark.modeling.perception.backbone_only import BackboneOnly

pytestmark = pytest.mark.xdist_group("plugins")


@pytest.fixture(autouse=True)
def clean_registries(monkeypatch):
    forget_plugins(monkeypatch)


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my method")
    for name in ("my_head.py", "my_loss.py", "my_method.yaml"):
        shutil.copy(EXAMPLES / name, folder)
    data = [word for part in ("train", "val", "test") for word in (f"DATASETS.{part.upper()}", f"shapes/{part}.json")]
    settings = [*data, "DATASETS.ROOT", shapes, "SOLVER.MAX_ITER", 30, "OUTPUT_DIR", folder / "run"]
    with pytest.MonkeyPatch.context() as patch:
        forget_plugins(patch)
        sgg("train", "--config-file", folder / "my_method.yaml", *settings)
    return folder


def test_the_examples_train_with_their_own_keys(trained):
    saved = torch.load(trained / "run/model_final.pth", weights_only=True)
    counts = saved["statistics"]["predicate_counts"].clamp(min=1)
    assert saved["model"]["head.hidden.weight"].shape == (128, 3 * 128)
    torch.testing.assert_close(saved["training"]["loss"]["shift"], (counts / counts.sum()).log() / 2)
    assert metrics(trained / "run")["R@100"] > 0.3
    assert "PairMLP + prior_shifted" in sgg("report", trained / "run", "--output", trained / "report")


def test_they_are_listed(monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    listing = sgg("list", "--plugins", "my_head.py", "my_loss.py", "cosine_loss.py")
    assert all(text in listing for text in ("PAIRMLP.WIDTH: 256", "PRIOR_SHIFTED.TAU: 1.0", "Menon et al., 2021"))
    assert "COSINE.NOISE: 0.1 The standard deviation of the noise." in " ".join(listing.split())


def test_a_checkpoint_does_not_run_its_plugins_and_predicts_without_its_loss(trained, shapes, tmp_path):
    command = ["predict", "--weights", trained / "run", "--input", shapes / "shapes/val.json", "--output", tmp_path]
    assert "unknown head 'PairMLP'. If a file of yours registers it, name that in PLUGINS" in refusal(*command)
    sgg(*command, "--no-pictures", "PLUGINS", shutil.copy(trained / "my_head.py", tmp_path))
    assert len(read(tmp_path / "predictions.json")) == 5


def test_a_run_is_tested_without_the_file_of_its_loss(trained, tmp_path):
    run = shutil.copytree(trained / "run", tmp_path / "run")
    config = (run / "config.yml").read_text()
    (run / "config.yml").write_text(config.replace("my_loss.py", "gone.py"))
    assert "gone.py is gone" in sgg("test", "--config-file", run / "config.yml")
    result = read(run / "inference/test/metrics.json")
    assert (result["loss"], result["metrics"]) == ("prior_shifted", metrics(trained / "run"))
    assert "gone.py: no such file" in refusal("train", "--config-file", run / "config.yml")


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        (None, "one Detections for each of the 4 images"),
        (Detections([[1, 1, 9, 9]], [1, 2], [0.5]), "1 boxes, 2 labels and 1 scores"),
        (Detections([[1, 1, 9, 9]], [0], [0.5]), "label 0"),
        (Detections([[1, 1, 9, 9]], [1], [50]), "between 0 and 1"),
    ],
)
def test_a_perception_that_returns_the_wrong_thing_is_named(shapes, tmp_path, monkeypatch, found, cause):
    monkeypatch.setattr(BackboneOnly, "finds_boxes", True)
    monkeypatch.setattr(BackboneOnly, "detect", lambda _, batch, maps: [found] * len(batch.samples))
    message = refusal("train", *tiny(shapes, tmp_path, *NO_PIXELS, *TASKS["sgdet"]))
    assert "BackboneOnly.detect" in message and cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "mine.py: no such file"),
        ('@LOSSES.register("scr")\nclass Mine(RelationLoss): ...', "registered twice"),
        ('@LOSSES.register("a")\nclass Mine(RelationLoss):\n def __init__(self, stats, *, x): ...', "needs a default"),
    ],
)
def test_a_bad_plugin_is_named(tmp_path, text, cause):
    if text:
        (tmp_path / "mine.py").write_text(f"from maskrcnn_benchmark.extend import LOSSES, RelationLoss\n{text}\n")
    message = refusal("train", "--config-file", "configs/boxes_only.yaml", "PLUGINS", tmp_path / "mine.py")
    assert cause in message and "mine.py" in message


def test_the_list_has_every_part_with_its_paper_and_options():
    listing = " ".join(sgg("list").split())
    for text in (
        "KERNPredictor KERN (Chen et al.",
        "SCR.LAMBDA: 0.06 A skewed pair has a beta",
        "ppdl Approximate PPDL",
        "BILEVEL.",
        "MIXTURE.A",
    ):
        assert text in listing
    assert "KERN" not in sgg("list", "losses")
