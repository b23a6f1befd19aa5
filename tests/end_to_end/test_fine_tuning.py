"""Weights that meet other names: fine-tuning on them, and testing or predicting a part of the model's."""

import numpy as np
import pytest
import torch
from figures import logged_figures
from helpers import DETECTIONS, NO_PIXELS, SCR, TASKS, edited, metrics, photos, read, refusal, sgg, tiny, weights

from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.modeling.heads.base import HEADS

pytest_plugins = ["figures"]

NO_STEPS = ["SOLVER.MAX_ITER", 0]


def with_other_names(content):
    """The lists are reversed. Then the first class is renamed, and a predicate is put before the others."""
    classes, predicates = content["object_classes"], content["predicate_classes"]
    content["object_classes"] = ["novelty", *classes[-2::-1]]
    content["predicate_classes"] = ["chasing", *predicates[::-1]]
    for image in content["images"]:
        image["labels"] = [len(classes) + 1 - label for label in image["labels"]]
        image["relations"] = [[*ends, len(predicates) + 2 - predicate] for *ends, predicate in image["relations"]]


@pytest.fixture(scope="module")
def other_data(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("other")
    train, test = (
        edited(shapes / f"shapes/{name}.json", folder / f"{name}.json", with_other_names) for name in ("train", "test")
    )
    return ["DATASETS.TRAIN", train, "DATASETS.TEST", test]


@pytest.fixture(scope="module")
def detector(shapes, tmp_path_factory):
    output = tmp_path_factory.mktemp("detector")
    sgg("train", "--skip-test", *tiny(shapes, output, "MODEL.RELATION_ON", False))
    return output


def test_a_detectors_rows_follow_their_names(shapes, detector, other_data, tmp_path):
    printed = sgg(
        "train", *tiny(shapes, tmp_path, "MODEL.RELATION_ON", False, "MODEL.WEIGHT", detector, *other_data, *NO_STEPS)
    )
    assert "are new to these weights: novelty" in printed and "detector.box_head.classifier.weight" in printed
    old, new = weights(detector), weights(tmp_path)
    for name, tensor in old.items():
        if "box_head.classifier" in name or "box_head.regressor" in name:
            count = len(old["detector.box_head.classifier.bias"])
            before, after = tensor.unflatten(0, (count, -1)), new[name].unflatten(0, (count, -1))
            assert torch.equal(after[0], before[0]) and torch.equal(after[2:], before[1:-1].flip(0))
            assert not torch.equal(after[1], before[-1])
        else:
            assert torch.equal(new[name], tensor)


def test_a_frozen_detector_of_other_classes_gives_features_but_no_boxes(shapes, detector, other_data, tmp_path):
    run = tiny(shapes, tmp_path / "run", "MODEL.PRETRAINED_DETECTOR_CKPT", detector, *other_data)
    assert "has no class 'novelty', and it stays frozen in sgdet" in refusal("train", *run, *TASKS["sgdet"])
    sgg("train", *run)
    name = "detector.backbone.fpn.inner_blocks.0.0.weight"
    assert torch.equal(weights(tmp_path / "run")[name], weights(detector)[name])
    predict = [
        "predict",
        "--weights",
        tmp_path / "run",
        "--input",
        shapes / "shapes/images",
        "--output",
        tmp_path / "out",
    ]
    assert "never trained on its classes" in refusal(*predict)


@pytest.mark.parametrize("head", list(HEADS))
@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_every_head_is_fine_tuned_on_other_names(shapes, other_data, head, task, assert_as_expected, tmp_path):
    model = [*NO_PIXELS, *TASKS[task], "RH.PREDICTOR", head, *SCR, "SOLVER.OPTIMIZER", "SGD"]
    if head == "DT2Predictor":
        model += ["MODEL.BACKBONE.CONV_BODY", "timm/test_resnet"]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "old", *model))
    run = tiny(shapes, tmp_path / "new", *model, "MODEL.WEIGHT", tmp_path / "old", *other_data)
    printed = sgg("train", "--skip-test", *run, *NO_STEPS)
    old, new = weights(tmp_path / "old"), weights(tmp_path / "new")
    changed = [name for name, tensor in old.items() if not torch.equal(new[name], tensor)]
    assert "fusion.frequency_bias" in changed and [name for name in changed if name not in printed] == []
    sgg("train", *run)
    table = weights(tmp_path / "new")["fusion.frequency_bias"]
    assert_as_expected(logged_figures(tmp_path / "new") | {"table": table.double().norm().item()})


@pytest.mark.parametrize("head", ["MotifPredictor", "VCTreePredictor", "PrototypeEmbeddingNetwork", "LightPredictor"])
def test_known_names_keep_their_scores(shapes, other_data, head, tmp_path):
    """The ratio of two predicates' probabilities does not depend on what other predicates there are."""
    model = [*NO_PIXELS, "RH.PREDICTOR", head, "RH.PREDICT_USE_BIAS", False]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "old", *model))
    sgg(
        "train",
        "--skip-test",
        *tiny(shapes, tmp_path / "new", *model, "MODEL.WEIGHT", tmp_path / "old", *other_data, *NO_STEPS),
    )
    names = read(shapes / "shapes/train.json")
    boxes, labels = [[5, 5, 40, 40], [30, 50, 90, 99]], names["object_classes"][:2]
    scores = {}
    for run in ("old", "new"):
        for predicate in names["predicate_classes"][:2]:
            graph = Predictor(tmp_path / run, predicates=[predicate])(np.zeros((128, 128, 3), np.uint8), boxes, labels)
            scores.setdefault(run, []).append(next(edge.score for edge in graph.relations if edge.subject == 0))
    assert scores["new"][0] / scores["new"][1] == pytest.approx(scores["old"][0] / scores["old"][1], rel=1e-4)


def test_a_light_model_gains_priors_and_features(shapes, hub, other_data, tmp_path):
    sgg("train", "--skip-test", *photos(shapes, hub, tmp_path / "old"))
    sgg("export", "--weights", tmp_path / "old", "--output", tmp_path / "model")
    more = [*SCR, "MODEL.HUB_DETECTOR.TOKENS", True, "RH.USE_GT_BOX", True, "MODEL.WEIGHT", tmp_path / "model"]
    printed = sgg("train", *photos(shapes, hub, tmp_path / "new", *more, *other_data, *NO_STEPS))
    [line] = [line for line in printed.splitlines() if line.startswith("These tensors start anew")]
    assert "head.of_features.weight" in line and "fusion.embedding_map.weight" in line and "head.mix" not in line
    assert torch.equal(weights(tmp_path / "new")["head.mix.weight"], weights(tmp_path / "old")["head.mix.weight"])


def with_few_names(content):
    """Only the first three classes and the first two predicates are listed, both reversed."""
    content["object_classes"] = content["object_classes"][2::-1]
    content["predicate_classes"] = content["predicate_classes"][1::-1]
    for image in content["images"]:
        image["labels"] = [3 - (label - 1) % 3 for label in image["labels"]]
        image["relations"] = [[*ends, 3 - predicate] for *ends, predicate in image["relations"] if predicate <= 2]


@pytest.mark.parametrize("task", TASKS)
def test_data_that_lists_a_part_of_the_names(shapes, task, tmp_path):
    run = tiny(shapes, tmp_path, *TASKS[task])
    sgg("train", "--skip-test", *run)
    few = edited(shapes / "shapes/test.json", tmp_path / "few.json", with_few_names)
    sgg("test", *run, "DATASETS.TEST", few)
    result = read(tmp_path / "inference/few/metrics.json")
    assert result["predicates"] == read(few)["predicate_classes"]
    assert result["metrics"]["mR@100"] == pytest.approx(np.mean(result["per_predicate"]["R@100"]))

    sgg("predict", "--weights", tmp_path, "--input", few, "--output", tmp_path / "out", "--no-pictures")
    for image in read(tmp_path / "out/predictions.json").values():
        assert image["object_classes"] == read(few)["object_classes"] and set(image["bbox_labels"]) <= {1, 2, 3}
    scored = tmp_path / "scored.json"
    sgg(
        "score",
        "--task",
        task,
        "--ground-truth",
        few,
        "--predictions",
        tmp_path / "out/predictions.json",
        "--output",
        scored,
    )
    assert read(scored)["metrics"]["R@100"] == metrics(tmp_path, "few")["R@100"]


def test_predicting_a_part_of_the_names_changes_no_score(shapes, tmp_path):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path, *NO_PIXELS, *TASKS["sgdet"], *DETECTIONS))
    data = read(shapes / "shapes/test.json")
    predict = ["predict", "--weights", tmp_path, "--input", shapes / "shapes/test.json", "--no-pictures"]
    predict += ["--top-k", 999, "DATASETS.ROOT", shapes]
    sgg(*predict, "--output", tmp_path / "all")
    classes, predicate = data["object_classes"][:3], data["predicate_classes"][2]
    sgg(*predict, "--output", tmp_path / "part", "--classes", ", ".join(classes), "--predicates", predicate)

    def scores(folder, column):
        return {
            (image_id, *image["bbox"][subject], *image["bbox"][object_]): row[column]
            for image_id, image in read(tmp_path / folder / "predictions.json").items()
            for (subject, object_), row in zip(image["rel_pairs"], image["rel_all_scores"], strict=True)
            if max(image["bbox_labels"][subject], image["bbox_labels"][object_]) <= 3
        }

    assert scores("part", 1) == scores("all", 3) != {}
    assert "the model has no class 'dragon'" in refusal(*predict, "--output", tmp_path / "new", "--classes", "dragon")
