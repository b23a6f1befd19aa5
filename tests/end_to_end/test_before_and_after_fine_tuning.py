"""A model with a top meets a user's own spelling of its names, and is compared with what fine-tuning makes of it."""

import pytest
import torch
from helpers import edited, metrics, photos, read, sgg, weights

from maskrcnn_benchmark import Predictor

TOP = ["MODEL.HUB_DETECTOR.TRAIN", "top"]
CLASS_TABLES = ("detector.top.class_rows", "head.class_vectors.weight")


def in_capitals(content):
    for key in ("object_classes", "predicate_classes"):
        content[key] = [name.upper().replace(" ", "_") for name in content[key]]


def with_a_new_class_too(content):
    in_capitals(content)
    content["object_classes"].append("horse")


@pytest.fixture(scope="module")
def start(shapes, hub, tmp_path_factory):
    output = tmp_path_factory.mktemp("start")
    sgg("train", *photos(shapes, hub, output, *TOP))
    return output


@pytest.fixture
def fine_tune(shapes, hub, start, tmp_path):
    def run(edit, steps):
        data = []
        for part in ("train", "test"):
            data += [
                f"DATASETS.{part.upper()}",
                edited(shapes / f"shapes/{part}.json", tmp_path / f"{part}.json", edit),
            ]
        settings = [*TOP, *data, "MODEL.WEIGHT", start, "SOLVER.MAX_ITER", steps]
        return sgg("train", *photos(shapes, hub, tmp_path / "tuned", *settings))

    return run


def test_another_spelling_is_the_same_name(start, fine_tune, tmp_path):
    printed = fine_tune(with_a_new_class_too, steps=0)
    assert "classes are new to these weights: horse\n" in printed and "predicates are new" not in printed
    old, new = weights(start), weights(tmp_path / "tuned")
    assert old["detector.top.class_rows"].any(1).all()
    for name, tensor in old.items():
        assert torch.equal(new[name][:-1] if name in CLASS_TABLES else new[name], tensor), name


def test_a_test_in_another_spelling_has_the_same_figures(shapes, start, tmp_path):
    """The mixture scorer reads the counts of the predicates, and zR the triplets that were seen."""
    capitals = edited(shapes / "shapes/test.json", tmp_path / "capitals.json", in_capitals)
    for name, file in (("listed", shapes / "shapes/test.json"), ("capitals", capitals)):
        settings = [
            "MODEL.WEIGHT",
            start,
            "OUTPUT_DIR",
            tmp_path / name,
            "DATASETS.TEST",
            file,
            "SCORER.NAME",
            "mixture",
        ]
        sgg("test", "--config-file", start / "config.yml", "--task", "predcls", *settings)
    assert metrics(tmp_path / "listed")["ng-R@20"] > 0
    assert metrics(tmp_path / "capitals", "capitals") == metrics(tmp_path / "listed")


def test_the_start_is_compared_on_the_new_names(shapes, start, fine_tune, tmp_path):
    """As docs/labelling.md has it. Without a step of training, a fair comparison finds no gap."""
    before, tuned = tmp_path / "before", tmp_path / "tuned"
    fine_tune(with_a_new_class_too, steps=0)
    sgg("test", "--config-file", tuned / "config.yml", "MODEL.WEIGHT", start, "OUTPUT_DIR", before)
    printed = sgg("compare", before, tuned, "--output", tmp_path / "gap.json")
    assert f"A: Light, 1 seed, from {before}\nB: Light, 1 seed, from {tuned}\n" in printed
    assert {gap["difference"] for gap in read(tmp_path / "gap.json")["metrics"].values()} == {0}

    names = read(tmp_path / "test.json")
    photograph = shapes / "shapes/images/test_0000.png"
    after = Predictor(tuned)(photograph).triplets()
    as_asked = Predictor(start, classes=names["object_classes"], predicates=names["predicate_classes"])
    assert after and after == as_asked(photograph).triplets()
