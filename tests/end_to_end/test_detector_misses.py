"""The ceiling of recall, and recall by object size."""

import pytest
from helpers import NO_PIXELS, TASKS, read, sgg, tiny, write

PERSON, HORSE = ON, NEAR = 1, 2


def image(name, size, objects, relations):
    labels, boxes = zip(*objects, strict=True)
    return {"id": name, "width": size[0], "height": size[1], "boxes": boxes, "labels": labels, "relations": relations}


def graph(objects, relations):
    return {
        "bbox": [box for _, box in objects],
        "bbox_labels": [label for label, _ in objects],
        "bbox_scores": [1] * len(objects),
        "rel_pairs": [relation[:2] for relation in relations],
        "rel_all_scores": [[0, int(predicate == ON), int(predicate == NEAR)] for _, _, predicate in relations],
    }


@pytest.fixture
def case():
    """The true images, and their predictions."""
    field = [
        (PERSON, [0, 0, 95, 95]),  # 96 x 96, just large
        (HORSE, [200, 0, 231, 31]),  # 32 x 32, just medium
        (HORSE, [300, 0, 330, 31]),  # 31 x 32, just small, and taken for a person
        (HORSE, [300, 200, 499, 399]),  # large
    ]
    in_field = [
        [0, 1, ON],  # medium, recalled
        [0, 2, ON],  # small, and its object is not found
        [0, 3, ON],  # large, found, but taken for "near"
        [3, 0, NEAR],  # large, recalled
    ]
    # At twice the resolution, the limits are 64 x 64 and 192 x 192.
    crowd = [(PERSON, [0, 0, 59, 59]), (PERSON, [2, 2, 61, 61]), (HORSE, [400, 400, 549, 549])]  # small, small, medium
    in_crowd = [
        [0, 1, NEAR],  # small, and one box stands for both people
        [0, 2, ON],  # small, recalled
        [2, 1, NEAR],  # small, found, but its pair is not listed
    ]
    images = [
        image("field", (640, 480), field, in_field),
        image("crowd", (1280, 960), crowd, in_crowd),
        image("alone", (640, 480), field[:1], []),  # left out
    ]
    predictions = {
        "field": graph(
            [field[0], field[1], (PERSON, field[2][1]), field[3]], [[0, 1, ON], [0, 2, ON], [0, 3, NEAR], [3, 0, NEAR]]
        ),
        "crowd": graph([(PERSON, [0, 0, 60, 60]), crowd[2]], [[0, 1, ON]]),
        "alone": graph([], []),
    }
    return images, predictions


def score(folder, images, predictions, *more, task="sgdet"):
    """The saved result, and the words of each printed line."""
    truth = {"object_classes": ["person", "horse"], "predicate_classes": ["on", "near"], "images": images}
    files = ["--ground-truth", write(folder / "truth.json", truth)]
    files += ["--predictions", write(folder / "graphs.json", predictions)]
    printed = sgg("score", *files, "--task", task, "--output", folder / "result.json", *more)
    return read(folder / "result.json"), [line.split() for line in printed.splitlines()]


def test_a_case_worked_by_hand(case, tmp_path):
    result, lines = score(tmp_path, *case)
    assert result["metrics"]["R@100"] == pytest.approx((2 / 4 + 1 / 3) / 2)
    assert result["recall_ceiling"] == pytest.approx((3 / 4 + 2 / 3) / 2)
    assert result["by_size"] == {
        "small": pytest.approx({"relations": 4, "R@100": (0 + 1 / 3) / 2, "objects": 3, "objects_found": 2 / 3}),
        "medium": {"relations": 1, "R@100": 1, "objects": 2, "objects_found": 1},
        "large": {"relations": 2, "R@100": 1 / 2, "objects": 2, "objects_found": 1},
    }
    assert "Relations with both objects found, the ceiling of R: 70.83".split() in lines
    assert ["small", "4", "16.67", "3", "66.67"] in lines


def test_one_to_one_matching_finds_one_object_with_a_box(case, tmp_path):
    result, _ = score(tmp_path, *case, "--matching", "one_to_one")
    assert result["recall_ceiling"] == pytest.approx((3 / 4 + 1 / 3) / 2)
    assert result["by_size"]["small"]["objects_found"] == pytest.approx(1 / 3)


def test_open_images_pools_the_relations(case, tmp_path):
    result, lines = score(tmp_path, *case, "--protocol", "open_images")
    assert result["recall_ceiling"] == pytest.approx(5 / 7)
    assert [figures["R@50"] for figures in result["by_size"].values()] == [1 / 4, 1, 1 / 2]
    assert ["size", "relations", "R@50", "objects", "found"] in lines


def test_a_size_with_nothing_to_average(case, tmp_path):
    images, predictions = case
    result, lines = score(tmp_path, images[1:], predictions)
    assert result["by_size"]["medium"] == {"relations": 0, "R@100": None, "objects": 1, "objects_found": 1}
    assert result["by_size"]["large"] == {"relations": 0, "R@100": None, "objects": 0, "objects_found": None}
    assert ["large", "0", "-", "0", "-"] in lines


def test_a_short_cut_list_keeps_the_figures_of_the_boxes(case, tmp_path):
    images, predictions = case
    whole, _ = score(tmp_path, images, predictions)
    predictions["field"] |= {"rel_pairs": [[0, 1]], "rel_all_scores": [[0, 1, 0]], "rel_pairs_cut": True}
    cut, _ = score(tmp_path, images, predictions)
    assert cut["recall_ceiling"] == whole["recall_ceiling"]
    assert cut["by_size"] == {size: figures | {"R@100": None} for size, figures in whole["by_size"].items()}


@pytest.mark.parametrize("task", ["predcls", "sgcls", "detection"])
def test_other_tasks_have_neither(case, task, tmp_path):
    images, predictions = case
    result, _ = score(tmp_path, images[:1], predictions, task=task)
    assert not {"recall_ceiling", "by_size"} & result.keys()


def test_a_model_and_its_saved_predictions_agree(shapes, tmp_path):
    """Twelve sure decoys in each image push the pairs of the real detections out of the saved hundred."""
    real = [found | {"score": 0.1} for found in read(shapes / "shapes/detections.json")]
    decoys = [
        {"image_id": image_id, "category_id": 1, "bbox": [4 * place, 0, 3, 3], "score": 1}
        for image_id in dict.fromkeys(found["image_id"] for found in real)
        for place in range(12)
    ]
    detections = ["DATASETS.DETECTIONS", write(tmp_path / "detections.json", real + decoys)]
    detections += ["MODEL.ROI_HEADS.DETECTIONS_PER_IMG", 30, "RH.OBJECT_CLASSIFICATION_REFINE", False]
    detections += ["TEST.RELATION.REQUIRE_OVERLAP", False]
    printed = sgg("train", *tiny(shapes, tmp_path / "run", *NO_PIXELS, *TASKS["sgdet"], *detections))
    folder = tmp_path / "run/inference/test"
    files = ["--ground-truth", shapes / "shapes/test.json", "--predictions", folder / "predictions.h5"]
    sgg("score", *files, "--task", "sgdet", "--output", tmp_path / "again.json")

    tested, scored = read(folder / "metrics.json"), read(tmp_path / "again.json")
    assert tested["metrics"]["pR@100"] == 0 < tested["recall_ceiling"]
    assert (scored["recall_ceiling"], scored["by_size"]) == (tested["recall_ceiling"], tested["by_size"])
    assert "both objects found" in printed
