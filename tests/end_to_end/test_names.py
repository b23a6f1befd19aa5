"""Labels written as names, and inputs that lack what a job does not use."""

from pathlib import Path

import pytest
from helpers import TASKS, metrics, read, refusal, sgg, write
from small_sets import LISTS, data_set, enter_case, named_scene, predict, run_on, scene, with_files

from maskrcnn_benchmark.data.readers.json_format import read_json_split

TRIPLETS = [("mug", "on", "desk"), ("cat", "under", "desk"), ("lamp", "beside", "cat")]


def names_in(path):
    split = read_json_split(path)
    return [[split.vocabulary.objects[label - 1] for label in record.labels] for record in split]


def predicted_names(folder):
    names = read(folder / "out/classes.json")["object_classes"]
    predictions = read(folder / "out/predictions.json")
    return {key: [names[label - 1] for label in entry["bbox_labels"]] for key, entry in predictions.items()}


def test_names_without_lists_convert(tmp_path, monkeypatch):
    enter_case("graphs-by-name", tmp_path, monkeypatch)
    assert "3 images, 3 relations" in sgg("convert", "json", "graphs.json", "--output", "data.json")
    assert read("data.json")["predicate_classes"] == ["on"] and names_in(Path("data.json")) == [["mug", "desk"]] * 3


@pytest.mark.parametrize(
    ("classes", "labels", "expected"),
    [
        (["mug", "desk"], ["desk", 1], ["desk", "mug"]),
        (["mug", "desk"], ["2", "1"], ["desk", "mug"]),
        (["0", "1", "2"], ["0", "2"], ["0", "2"]),
        (["0", "1", "2"], [1, 2], ["0", "1"]),
        (["7", "1", "mug"], ["1", "mug"], ["1", "mug"]),
        (None, ["10", "2"], ["10", "2"]),
        (None, ["caf\u00e9", "cafe\u0301 "], ["café", "café"]),
    ],
)
def test_names_and_numbers(classes, labels, expected, tmp_path):
    assert names_in(data_set(tmp_path / "set.json", [scene(0, labels=labels)], object_classes=classes)) == [expected]


@pytest.mark.parametrize(
    ("classes", "fields", "cause"),
    [
        (["0", "1", "2"], {"labels": ["1", "2"]}, "both a name"),
        (["mug", "desk"], {"labels": ["mug", "dsk"]}, "Did you mean desk?"),
        (None, {"labels": ["mug", 2]}, "there is no 'object_classes'"),
        (None, {"labels": ["mug", "Mug"]}, "differ only in case"),
        (["mug", "desk"], {"relations": [[0, "on", 1]]}, "[subject, object, predicate]"),
    ],
)
def test_unclear_names(classes, fields, cause, tmp_path):
    path = data_set(tmp_path / "set.json", [scene(0, **fields)], object_classes=classes)
    assert cause in refusal("check-data", path)


def test_splits_that_each_use_some_of_the_names(tmp_path):
    train = data_set(tmp_path / "train.json", [named_scene(n, *TRIPLETS[n % 3]) for n in range(12)], {})
    images = [named_scene(20, *TRIPLETS[1]), named_scene(21, "zebra", "behind", "mug")]
    test = data_set(tmp_path / "test.json", images, {})
    assert "No problems" in sgg("check-data", train, test)
    unseen = write(tmp_path / "unseen.json", [["zebra", "mug", "behind"]])
    printed = sgg("train", *run_on(tmp_path, "SOLVER.MAX_ITER", 10, "TEST.ZERO_SHOT_TRIPLETS", unseen))
    assert "cannot learn them: 'zebra', 'behind'" in printed
    result = read(tmp_path / "run/inference/test/metrics.json")
    recalls = dict(zip(result["predicates"], result["per_predicate"]["R@20"], strict=True))
    assert (recalls["under"], recalls["behind"], result["images_scored_zero_shot"]) == (1, 0, 1)

    sgg(*predict(tmp_path, test, "--no-pictures"))
    assert predicted_names(tmp_path) == {"20": ["cat", "desk"], "21": ["zebra", "mug"]}
    numbered = ["TEST.ZERO_SHOT_TRIPLETS", write(tmp_path / "numbered.json", [[1, 2, 1]])]
    assert "write names" in refusal("test", *run_on(tmp_path, *numbered))
    data_set(test, [named_scene(30, "horse", "on", "desk")], {})
    assert "has no 'horse'" in refusal("test", *run_on(tmp_path))


def test_predicting_asks_only_for_what_the_model_reads(tmp_path):
    data_set(tmp_path / "train.json", map(scene, range(4)), object_classes=["mug", "desk", "lamp"])
    sgg("train", "--skip-test", *run_on(tmp_path))
    [image] = with_files(tmp_path, [scene(9, labels=[2, 1], relations=[[0, 7, "flies"]])])
    del image["width"], image["height"]
    inputs = [
        ({}, image | {"labels": ["lamp", "mug"]}),
        ({"object_classes": ["mug", "lamp", "unused"]}, image),
        ({}, image | {"labels": [3, 1]}),
    ]
    for lists, record in inputs:
        sgg(*predict(tmp_path, data_set(tmp_path / "mine.json", [record], lists), "--no-pictures"))
        assert predicted_names(tmp_path) == {"9": ["lamp", "mug"]}
    unknown = data_set(tmp_path / "mine.json", [image | {"labels": ["lamps", "mug"]}], {})
    assert "Did you mean lamp?" in refusal(*predict(tmp_path, unknown))
    assert "2 boxes but 0 labels" in refusal(*predict(tmp_path, data_set(unknown, [image | {"labels": None}])))


def test_sgcls_predicts_on_boxes_without_labels(tmp_path, monkeypatch):
    enter_case("sgcls-boxes-without-labels", tmp_path, monkeypatch)
    sgg("train", "--config-file", "small.yaml", "--skip-test", *TASKS["sgcls"], "OUTPUT_DIR", "run")
    sgg(*predict(Path(), "mine.json", "--no-pictures"))
    prediction = read("out/predictions.json")["7"]
    assert prediction["bbox"] == [[25, 9, 49, 29], [22, 27, 75, 64]] and len(prediction["bbox_labels"]) == 2


def test_a_detector_needs_no_predicates(tmp_path):
    images = with_files(tmp_path, [scene(n, relations=[]) for n in range(6)])
    objects = {"object_classes": LISTS["object_classes"]}
    data_set(tmp_path / "train.json", images[:4], objects)
    test = data_set(tmp_path / "test.json", images[4:], objects)
    assert "No problems" in sgg("check-data", test)
    sgg("train", *run_on(tmp_path, "MODEL.RELATION_ON", False, pixels=True))
    assert list(metrics(tmp_path / "run")) == ["mAP@0.5"]
    sgg(*predict(tmp_path, test))
    assert list(predicted_names(tmp_path)) == ["4", "5"]
    sgg("score", "--ground-truth", test, "--predictions", tmp_path / "out/predictions.json", "--task", "detection")


def test_half_an_emoji(tmp_path):
    half = "\ud83d"
    images = [named_scene(n, f"mug{half}", f"on{half}", "desk") | {"id": f"{n}{half}"} for n in range(6)]
    images[5]["file"] = f"{half}.jpg"
    train = data_set(tmp_path / "train.json", images[:4], {})
    test = data_set(tmp_path / "test.json", images[4:], {})
    printed = sgg("check-data", train, test, "--no-images") + sgg("train", *run_on(tmp_path))
    printed += sgg(*predict(tmp_path, test)) + sgg("convert", "json", test, "--output", tmp_path / "copy.json")
    assert b"on\\ud83d" in printed.encode()
    assert names_in(tmp_path / "copy.json") == [["mug\\ud83d", "desk"]] * 2
    for predictions in ("out/predictions.json", "run/inference/test/predictions.h5"):
        score = ["--ground-truth", test, "--predictions", tmp_path / predictions, "--task", "predcls"]
        sgg("score", *score, "--output", tmp_path / f"{Path(predictions).suffix[1:]} score.json")
    assert read(tmp_path / "h5 score.json")["metrics"]["R@20"] == 1
    assert "no such file" in refusal("check-data", data_set(test, images[5:], {}))
