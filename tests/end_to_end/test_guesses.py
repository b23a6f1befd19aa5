"""Checks that must refuse a mistake and pass valid data: leaks, misspelt fields, and detections files."""

import copy
import time

import numpy as np
import pytest
from helpers import TASKS, refusal, sgg, write
from small_sets import LISTS, data_set, run_on, scene, with_files

from maskrcnn_benchmark.cli.main import main
from maskrcnn_benchmark.runs.seen import Images
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def detections(images, **fields):
    """COCO results that find every box of the images."""
    results = []
    for image in images:
        for (x1, y1, x2, y2), label in zip(image["boxes"], image["labels"], strict=True):
            result = {"image_id": image["id"], "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 0.9}
            results.append(result | fields)
    return results


def test_splits_that_both_count_from_one_are_no_leak(tmp_path):
    train = data_set(tmp_path / "train.json", [*map(scene, range(4)), scene(4, relations=[])])
    test = data_set(tmp_path / "test.json", [scene(20, id=0), scene(21, id=1), scene(22, id=2, relations=[])])
    printed = sgg("train", *run_on(tmp_path))
    assert "training leaves out 1 of 5 images" in printed and "recall leaves out 1 of 3 images" in printed
    found = write(tmp_path / "found.json", detections(map(scene, range(5))))
    assert "cannot tell apart" in refusal("check-data", train, test, "--detections", found)


def test_real_leaks(tmp_path):
    images = [scene(n, width=128 + n) for n in range(6)]
    train = data_set(tmp_path / "train.json", [*images, *with_files(tmp_path, [scene(9)])])
    (tmp_path / "link.jpg").symlink_to(tmp_path / "9.jpg")
    leaks = [
        [images[0] | {"boxes": images[0]["boxes"][::-1]}],
        [scene(30, file="link.jpg")],
        [image | {"boxes": scene(40)["boxes"]} for image in images],  # annotated anew
    ]
    for leaked in leaks:
        test = data_set(tmp_path / "test.json", leaked)
        assert f"found {len(leaked)} problems" in refusal("check-data", train, test, "--no-images")


def test_looking_for_leaks_at_the_size_of_visual_genome(tmp_path):
    def split(ids):
        boxes = np.zeros((0, 4), np.float32)
        labels = np.zeros(0, int)
        relations = np.zeros((0, 3), int)
        records = [ImageRecord(str(n), 500, 375, boxes, labels, relations, f"{tmp_path}/{n}.jpg") for n in ids]
        return Split.of("", Vocabulary(("a",), ("p",)), records)

    train = split(range(58_000))
    test = split(range(57_999, 84_000))
    start = time.process_time()
    assert Images(test).shared_with(Images(train)) == ["57999"]
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    "image",
    [
        {"id": 1, "width": 9, "height": 9, "caption": "a mug", "captions": ["a mug"], "label": "office"},
        {key: value for key, value in scene(1, locations=["kitchen"]).items() if key != "relations"},
        scene(1, width=640, height=480, boxes=[[-100, 10, 200, 300], [5, 5, 50, 50]]),
        scene(1, boxes=[[0, 0, 1, 1], [0, 0, 1, 1]]),
    ],
)
def test_valid_images(image, tmp_path):
    assert "No problems" in sgg("check-data", data_set(tmp_path / "set.json", [image]))


def test_a_box_far_to_the_left_is_called_that(tmp_path):
    path = data_set(tmp_path / "set.json", [scene(1, boxes=[[-100, 10, 60, 60], [5, 5, 50, 50]])])
    assert "start at x=-100" in refusal("check-data", path)


def test_detections_must_cover_most_images(tmp_path):
    images = [scene(n) for n in range(200)]
    check = ["check-data", data_set(tmp_path / "test.json", images), "--detections", tmp_path / "found.json"]
    write(tmp_path / "found.json", detections(images[3:]))
    assert "no detection for 3 of the 200 images" in sgg(*check)
    write(tmp_path / "found.json", detections([*images[:1], *map(scene, range(200, 204))]))
    assert "no detection for 199 of the 200 images" in refusal(*check)
    data_set(tmp_path / "train.json", map(scene, range(200, 204)))
    settings = [*TASKS["sgdet"], "DATASETS.DETECTIONS", tmp_path / "found.json"]
    assert "199 of the 200" in refusal("train", *run_on(tmp_path, *settings))


@pytest.mark.parametrize("foreign", [{"category_name": "zebra"}, {"category_name": None}, {"category_id": 77}])
def test_foreign_classes_are_counted_unless_they_are_most(foreign, tmp_path):
    images = [scene(n) for n in range(4)]
    found = detections(images)
    if "category_name" in foreign:
        found = [entry | {"category_name": LISTS["object_classes"][entry["category_id"] - 1]} for entry in found]
    check = ["check-data", data_set(tmp_path / "set.json", images), "--detections", tmp_path / "found.json"]
    write(tmp_path / "found.json", [*found, found[0] | foreign])
    printed = sgg(*check)
    assert "1 of 9 detections are of a class" in printed and "R 100.00 and mR 100.00 with their" in printed
    write(tmp_path / "found.json", found + [found[0] | foreign] * 9)
    assert "found.json" in refusal(*check)


def test_bare_ids_of_another_numbering_are_refused(tmp_path):
    images = [scene(n) for n in range(4)]
    found = write(tmp_path / "found.json", detections(image | {"labels": [2, 1]} for image in images))
    assert "but its boxes lie on" in refusal(
        "check-data", data_set(tmp_path / "set.json", images), "--detections", found
    )
    by_name = data_set(tmp_path / "set.json", [scene(n, labels=["mug", "desk"]) for n in range(4)], object_classes=None)
    assert "has no 'object_classes'" in refusal("check-data", by_name, "--detections", found)


def spoilt(content):
    """Copies in which one value, at any depth, has another type."""
    if not isinstance(content, dict | list):
        return
    keys = list(content) if isinstance(content, dict) else [0]
    for key in keys:
        for value in (None, True, "x\ud83d\0", -1.5, 10**30, [], [[None]], {"a": 1}, *spoilt(content[key])):
            changed = copy.copy(content)
            changed[key] = value
            yield changed


def test_wrong_types_give_no_traceback(tmp_path, capsys):
    images = with_files(tmp_path, [scene(0, annotated_as="stored")])
    clean = data_set(tmp_path / "clean.json", images)
    coco = {
        "categories": [{"id": 0, "name": "all"}, {"id": 3, "name": "mug", "supercategory": "all"}],
        "rel_categories": [{"id": 1, "name": "on"}],
        "images": [{"id": 0, "file_name": "0.jpg", "width": 128, "height": 96}],
        "annotations": [{"id": 1, "image_id": 0, "category_id": 3, "bbox": [9, 9, 30, 30]}],
        "rel_annotations": [{"image_id": 0, "subject_id": 1, "object_id": 1, "predicate_id": 1}],
    }
    end = {"category": 0, "bbox": [9, 40, 9, 40]}
    write(tmp_path / "objects.json", ["mug"])
    write(tmp_path / "predicates.json", ["on"])
    converted = ["--images", tmp_path, "--output", tmp_path / "out.json"]
    listed = {"categories": [{"id": 1, "name": "mug"}], "annotations": detections(images, category_id=1)}
    for command, content in [
        (["check-data"], LISTS | {"category_ids": [4, 5], "images": images}),
        (["check-data", clean, "--detections"], listed),
        (["check-data", clean, "--detections"], detections(images, category_name="mug")),
        (["convert", *converted, "coco"], coco),
        (["convert", *converted, "vrd"], {"0.jpg": [{"subject": end, "object": end, "predicate": 0}]}),
    ]:
        sgg(*command, write(tmp_path / "spoilt.json", content))
        codes = set()
        for variant in spoilt(content):
            for earlier_output in tmp_path.glob("out.*"):
                earlier_output.unlink()
            codes.add(main([*map(str, command), str(write(tmp_path / "spoilt.json", variant))]))
            capsys.readouterr().out.encode()
        assert 1 in codes
        for earlier_output in tmp_path.glob("out.*"):
            earlier_output.unlink()
