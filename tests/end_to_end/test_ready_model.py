"""The model inside the package. The slow tests download the real networks, and repeat our results."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from figures import assert_percentages
from helpers import SCR, TRAIN, edited, identical, logged, metrics, read, refusal, sgg, torchrun, weights, write
from PIL import Image

from maskrcnn_benchmark import Predictor

PHOTOS = ["--config-file", "configs/photos.yaml"]
READY = ["MODEL.WEIGHT", "sgg://ready"]
AS_SHIPPED = ["--config-file", "configs/photos_fine_tune.yaml", *READY]
PREDCLS = ["RH.USE_GT_BOX", True, "RH.USE_GT_OBJECT_LABEL", True]


@pytest.mark.parametrize(
    ("labels", "boxes", "expected"),
    [
        (["shirt", "person"], [[155, 90, 245, 210], [150, 30, 250, 380]], ("person", "wearing", "shirt")),
        (["table", "cup"], [[20, 200, 380, 390], [180, 170, 220, 230]], ("cup", "on", "table")),
        (["sky", "building"], [[0, 0, 399, 150], [50, 120, 350, 380]], ("sky", "above", "building")),
    ],
)
def test_it_knows_everyday_layouts(labels, boxes, expected):
    assert Predictor()(np.zeros((400, 400, 3), np.uint8), boxes, labels).triplets()[0][:3] == expected


def test_a_data_sets_names_are_its_vocabulary_and_number_the_output(tmp_path):
    image = {
        "id": "a",
        "width": 400,
        "height": 400,
        "boxes": [[150, 30, 250, 380], [155, 90, 245, 210]],
        "labels": [2, 1],
    }
    content = {"object_classes": ["jacket", "man"], "predicate_classes": ["ride", "wear"], "images": [image]}
    data = write(tmp_path / "data.json", content)
    sgg("predict", "--input", data, "--output", tmp_path / "out", "--no-pictures", *PREDCLS)
    found = read(tmp_path / "out/predictions.json")["a"]
    assert (found["bbox_labels"], found["rel_pairs"][0], found["rel_labels"][0]) == ([2, 1], [0, 1], 2)
    assert len(found["rel_all_scores"][0]) == 3


@pytest.mark.parametrize("arguments", [PHOTOS, ["MODEL.WEIGHT", "checkpoints/mine"]])
def test_it_does_not_stand_in_for_a_model_that_was_meant(arguments, tmp_path):
    assert "does not choose the model" in refusal("predict", "--input", tmp_path, "--output", tmp_path, *arguments)


def test_it_is_not_tested_on_the_benchmarks_images(tmp_path):
    """A test image of VG150, known by its id and size under any annotations. Another size is another image."""
    boxes = [[0, 0, 50, 50], [10, 10, 30, 30]]
    image = {"id": "2335477", "width": 500, "height": 391, "boxes": boxes, "labels": [1, 2], "relations": [[0, 1, 1]]}
    content = {"object_classes": ["man", "hat"], "predicate_classes": ["wearing", "on"], "images": [image]}
    test = ["test", *PHOTOS, *READY, *PREDCLS, "OUTPUT_DIR", tmp_path, "DATASETS.TEST", tmp_path / "vg.json"]
    write(tmp_path / "vg.json", content)
    assert "image 2335477 is also in the training set" in refusal(*test)
    write(tmp_path / "vg.json", content | {"images": [image | {"width": 640}]})
    sgg(*test)


def test_it_has_seen_the_training_photographs_and_no_others(real_data, tmp_path):
    test = ["test", *AS_SHIPPED, *PREDCLS, "DATASETS.ROOT", real_data, "OUTPUT_DIR", tmp_path, "DATASETS.TEST"]
    held_out = [f"more_photos/{data}_{part}.json" for data in ("vg", "gqa") for part in ("val", "test")]
    sgg(*test, ["vrd_photos/val.json", "vrd_photos/test.json", *held_out])
    assert_percentages(metrics(tmp_path), {"R@100": 56.9}, within=0.3)
    for name in ("vrd_photos/train.json", "more_photos/vg_train.json", "more_photos/gqa_train.json"):
        assert "is also in the training set" in refusal(*test, name)


def test_it_follows_the_boxes_by_default():
    predictor = Predictor(predicates=["bigger than", "smaller than"])
    graph = predictor(Image.new("RGB", (400, 512)), [[20, 10, 150, 500], [300, 460, 350, 505]], ["person", "helmet"])
    expected = {("person", "bigger than", "helmet"), ("helmet", "smaller than", "person")}
    assert {triplet[:3] for triplet in graph.triplets()} == expected


def trained(real_data, output, *overrides, config="photos"):
    sgg(
        "train", "--config-file", f"configs/{config}.yaml", "DATASETS.ROOT", real_data, "OUTPUT_DIR", output, *overrides
    )
    return metrics(output)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "figures"),
    [
        ("vrd_photos/test", {"R@20": 25.5, "R@100": 35.9, "mR@100": 6.9}),
        ("more_photos/vg_test", {"R@20": 22.2, "R@100": 29.9, "mR@100": 8.1}),
        ("more_photos/gqa_test", {"R@20": 13.6, "R@100": 19.8, "mR@100": 4.6}),
    ],
)
def test_its_recall_without_training(real_data, data, figures, tmp_path):
    """int8 rounds otherwise on another kind of processor."""
    sgg("test", *AS_SHIPPED, "DATASETS.ROOT", real_data, "DATASETS.TEST", f"{data}.json", "OUTPUT_DIR", tmp_path)
    assert_percentages(read(tmp_path / "inference" / Path(data).name / "metrics.json")["metrics"], figures, within=0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "overrides", "figures"),
    [
        ("photos", [], {"R@20": 24.2, "R@100": 33.2, "mR@100": 4.9}),
        ("photos", SCR, {"R@20": 17.7, "R@100": 25.4, "mR@100": 8.1}),
        ("photos_sgcls", [], {"R@20": 25.9, "R@100": 28.2}),
    ],
    ids=["plain", "scr", "sgcls"],
)
def test_training_on_photographs(real_data, config, overrides, figures, tmp_path):
    """Another processor moves these as another seed would."""
    assert_percentages(trained(real_data, tmp_path, *overrides, config=config), figures, within=1.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "overrides", "figures"),
    [
        ("photos_fine_tune", [], {"R@20": 25.1, "R@100": 35.2, "mR@100": 6.5}),
        ("photos", ["SOLVER.MAX_ITER", 100], {"R@20": 16.2, "R@100": 24.3, "mR@100": 3.1}),
    ],
    ids=["fine_tuned", "from_nothing"],
)
def test_training_on_a_hundred_photographs(real_data, config, overrides, figures, tmp_path):
    def first_hundred(content):
        del content["images"][100:]

    few = ["DATASETS.TRAIN", edited(real_data / "vrd_photos/train.json", tmp_path / "few.json", first_hundred)]
    assert_percentages(trained(real_data, tmp_path / "run", *few, *overrides, config=config), figures, within=1.5)


@pytest.mark.slow
def test_the_real_detr_finds_what_transformers_does(real_data):
    name = "facebook/detr-resnet-50"
    photograph = Image.open(real_data / "vrd_photos" / read(real_data / "vrd_photos/val.json")["images"][15]["file"])
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    detr = transformers.AutoModelForObjectDetection.from_pretrained(name)
    with torch.no_grad():
        output = detr(**processor(photograph, return_tensors="pt"))
    [found] = processor.post_process_object_detection(output, threshold=0.9, target_sizes=[photograph.size[::-1]])
    order = found["boxes"][:, 0].argsort()

    overrides = {"MODEL.HUB_DETECTOR.NAME": name, "MODEL.ROI_RELATION_HEAD.OBJECT_CLASSIFICATION_REFINE": False}
    graph = Predictor(overrides=overrides, classes=["person", "frisbee", "car"])(photograph)
    sure = sorted((node for node in graph.objects if node.score > 0.9), key=lambda node: node.box[0])
    assert [node.name for node in sure] == [detr.config.id2label[label] for label in found["labels"][order].tolist()]
    np.testing.assert_allclose([node.box for node in sure], found["boxes"][order], atol=2)


@pytest.mark.slow
@pytest.mark.parametrize("detector", ["google/owlvit-base-patch32", "facebook/detr-resnet-50"])
def test_a_real_detector_trains_whole(real_data, detector, tmp_path):
    """On the same two photographs at every step. The top stays as it is, so a lower loss is the network's doing."""

    def first_two(content):
        del content["images"][2:]

    few = edited(real_data / "vrd_photos/train.json", tmp_path / "few.json", first_two)
    run = [*PHOTOS, "--skip-test", "DATASETS.TRAIN", few, "TO_VAL", False, "HUB_DETECTOR.NAME", detector]
    run += ["HUB_DETECTOR.TRAIN", "all", "HUB_DETECTOR.IMAGE_SIZE", 256, "TOP_LR_FACTOR", 0, "SOLVER.IMS_PER_BATCH", 2]
    run += ["SOLVER.WARMUP_ITERS", 0, "LOG_PERIOD", 1, "CHECKPOINT_PERIOD", 6, "MAX_ITER", 8, "BASE_LR", 0.00075]
    sgg("train", *run, "OUTPUT_DIR", tmp_path / "whole")
    losses = logged(tmp_path / "whole", "train/detector_scores")
    print(losses)
    assert losses[8] < 0.9 * losses[1]

    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "whole/model_0000006.pth", tmp_path / "resumed")
    assert "at step 6" in sgg("train", *run, "OUTPUT_DIR", tmp_path / "resumed")
    identical(tmp_path / "whole", tmp_path / "resumed")

    run += ["MAX_ITER", 1, "OPTIMIZER", "SGD", "TRUNK_LR_FACTOR", 1, "CONTEXT_DROPOUT_RATE", 0]
    sgg("train", *run, "OUTPUT_DIR", tmp_path / "one")
    torchrun(2, TRAIN, *run, "OUTPUT_DIR", tmp_path / "two")
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-6, rtol=1e-5)
