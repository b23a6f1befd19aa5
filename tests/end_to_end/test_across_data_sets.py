"""DATASETS.ACROSS: a test on another data set, by name, without the images that the model has seen."""

import pytest
from helpers import NO_PIXELS, TINY, metrics, read, refusal, run_sweeps_in_this_process, sgg, write
from small_sets import data_set, run_on, scene

from maskrcnn_benchmark import Experiment

ACROSS = ["DATASETS.ACROSS", True]
OWN = {"object_classes": ["mug", "desk", "lamp"], "predicate_classes": ["under", "on"]}
OTHER = {"object_classes": ["cat", "desk", "mug"], "predicate_classes": ["near", "on", "under"]}


def own_scene(number):
    """A mug on a desk, and the desk under the mug. Each image has its own size, as photographs of the web do."""
    return scene(number, width=200 + number, relations=[[0, 1, 2], [1, 0, 1]])


def other_scene(number):
    """Annotated again, with a cat in front. FREQ gets 2 of the 5 right: it lacks "cat" and "near"."""
    boxes = [[50, 5, 70, 25], [12, 12, 44, 44], [8, 33, 104, 84]]
    relations = [[1, 2, 2], [2, 1, 3], [1, 2, 1], [0, 2, 2], [1, 0, 1]]
    return scene(number, width=200 + number, boxes=boxes, labels=[1, 3, 2], relations=relations)


@pytest.fixture
def folder(tmp_path):
    """Of the other data set's 12 images, 4 are training images and 2 validate."""
    data_set(tmp_path / "train.json", map(own_scene, range(10)), OWN)
    data_set(tmp_path / "val.json", map(own_scene, (10, 11)), OWN)
    data_set(tmp_path / "test.json", map(other_scene, range(6, 18)), OTHER)
    return tmp_path


def validated(folder, *more):
    return run_on(folder, "DATASETS.VAL", folder / "val.json", "SOLVER.TO_VAL", True, *more)


def test_seen_images_are_left_out_and_lacking_names_are_missed(folder):
    printed = sgg("train", *validated(folder, *ACROSS, "SOLVER.BASE_LR", 0))
    after_training = read(folder / "run/inference/test/metrics.json")
    assert (after_training["images"], after_training["images_left_out"]) == (6, 6)
    assert after_training["training_images"] == 0 and "validation_images" not in after_training
    assert after_training["lacking"] == ["cat", "near"] and after_training["predicates"] == OTHER["predicate_classes"]
    assert after_training["metrics"]["R@100"] == after_training["metrics"]["ng-R@100"] == pytest.approx(2 / 5)
    assert after_training["per_predicate"]["R@100"] == pytest.approx([0, 1 / 2, 1])
    assert "Not the whole test set: 6 images" in printed and "It lacks: cat, near" in printed

    sgg("test", "--config-file", folder / "run/config.yml")
    assert [path.name for path in (folder / "run/inference").iterdir()] == ["test"]  # it is the same result
    assert Experiment(weights=folder / "run").evaluate("test") == after_training["metrics"]
    assert "(lacks names, seen images left out)" in sgg("report", folder / "run", "--no-page")
    sgg("compare", folder / "run", folder / "run/inference/test/predictions.h5")  # it finds the images that were scored


def test_case_plays_no_part(folder):
    capitals = {key: [name.title() for name in names] for key, names in OTHER.items()}
    data_set(folder / "test.json", map(other_scene, range(6, 18)), capitals)
    sgg("train", *validated(folder, *ACROSS, "SOLVER.BASE_LR", 0))
    result = read(folder / "run/inference/test/metrics.json")
    assert result["lacking"] == ["Cat", "Near"] and result["metrics"]["R@100"] == pytest.approx(2 / 5)
    sgg("report", folder / "run", "--output", folder / "report")


def test_a_head_with_names_lacks_none_and_compares_with_one_that_does(folder, hub, monkeypatch):
    commands = run_sweeps_in_this_process(monkeypatch)
    data = {"ROOT": str(folder), "TRAIN": ["train.json"], "VAL": [], "TEST": ["test.json"], "ACROSS": True}
    rows = {"closed": {}, "open": {"PREDICTOR": "LightPredictor", "TEXT_ENCODER": str(hub / "text")}}
    sweep = write(folder / "sweep.yaml", {"CONFIG": str(TINY), "SET": {"DATASETS": data}, "ROWS": rows})
    for _ in range(2):
        assert "open (seen images left out)" in sgg("sweep", sweep, "OUTPUT_DIR", folder / "out", *NO_PIXELS)
    assert commands == ["train", "train"]
    assert metrics(folder / "out/open/seed_0")["ng-R@100"] == 1  # the list has room for every triplet
    assert "8 images" in sgg("compare", folder / "out/closed", folder / "out/open")


def test_an_image_may_have_no_class_that_the_model_knows(folder):
    cats = scene(20, labels=[1, 1], relations=[[0, 1, 2]])
    data_set(folder / "test.json", [cats, cats | {"id": 21, "labels": [1, 2]}, other_scene(22)], OTHER)
    sgg("train", *run_on(folder, *ACROSS, "SOLVER.BASE_LR", 0, "TEST.IMS_PER_BATCH", 1))
    assert metrics(folder / "run")["R@100"] == pytest.approx(2 / 5 / 3)


def test_without_the_key_both_are_refused_with_its_name(folder):
    sgg("train", "--skip-test", *run_on(folder))
    message = refusal("test", *run_on(folder))
    assert "image 6, 7, 8 and 1 more is also in the training set" in message and "DATASETS.ACROSS True" in message
    data_set(folder / "test.json", [other_scene(20)], OTHER)
    message = refusal("test", *run_on(folder))
    assert "which has no 'cat'" in message and "DATASETS.ACROSS True" in message


def test_an_overlap_with_ones_own_test_set_stays_refused(folder):
    data_set(folder / "test.json", map(own_scene, (9, 20, 21)), OWN)
    assert "image 9 is also in the training set" in refusal("train", *run_on(folder, *ACROSS))
    sgg("train", "--skip-test", *run_on(folder))
    assert "image 9 is also in the training set" in refusal("test", *run_on(folder, *ACROSS))


def test_a_data_set_with_nothing_to_score_is_refused(folder):
    data_set(folder / "test.json", map(other_scene, range(10)), OTHER)
    assert "has seen all its images" in refusal("train", *run_on(folder, *ACROSS))
    data_set(folder / "test.json", [other_scene(20)], OTHER | {"predicate_classes": ["a", "b", "c"]})
    assert "has no predicate that the model has" in refusal("train", *run_on(folder, *ACROSS))
