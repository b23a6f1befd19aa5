"""Images and triplets that a model has seen, in its own run or through its ancestors."""

import os
import shutil

import pytest
from helpers import NO_PIXELS, read, refusal, sgg, tiny, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from small_sets import data_set, named_scene, run_on, scene, with_files

from maskrcnn_benchmark.common.digests import file_digest
from maskrcnn_benchmark.runs import image_digests

VALIDATES = ["SOLVER.TO_VAL", True, "SOLVER.VAL_PERIOD", 1]
ON_TEST_IMAGES = ["--skip-test", "DATASETS.TRAIN", "shapes/test.json"]


def result(output, split="test"):
    return read(output / "inference" / split / "metrics.json")


def test_validating_on_training_images_is_refused(shapes, tmp_path):
    run = tiny(shapes, tmp_path, *NO_PIXELS, "DATASETS.VAL", "shapes/train.json")
    assert "is also in the training set" in refusal("train", *run, *VALIDATES)
    sgg("train", *run)
    assert "is also in the training set" in refusal("curve", *run)
    assert not (tmp_path / "curves").exists()


def test_a_test_on_the_validation_images_is_marked(shapes, tmp_path):
    sgg("train", *tiny(shapes, tmp_path / "apart", *NO_PIXELS, *VALIDATES))
    assert "validation_images" not in result(tmp_path / "apart")
    sgg("train", *tiny(shapes, tmp_path / "same", *NO_PIXELS, *VALIDATES, "DATASETS.VAL", "shapes/test.json"))
    assert result(tmp_path / "same")["validation_images"] == 7

    best = ["MODEL.WEIGHT", tmp_path / "same/model_best.pth"]
    sgg("test", *tiny(shapes, tmp_path / "best", *NO_PIXELS, *best))
    sgg("train", *tiny(shapes, tmp_path / "child", *NO_PIXELS, *best))
    assert result(tmp_path / "best")["validation_images"] == result(tmp_path / "child")["validation_images"] == 7


@pytest.mark.parametrize("method", ["ietrans", "bpl_sa"])
def test_what_a_first_model_has_seen_counts(shapes, tmp_path, method):
    sgg("train", *tiny(shapes, tmp_path / "first", *NO_PIXELS, *ON_TEST_IMAGES))
    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, "STAGES.NAME", method, "FIRST_MODEL", tmp_path / "first")
    assert f"also in the training set of {tmp_path / 'first'}" in refusal("train", *run)
    sgg("train", "--skip-test", *run)
    shutil.rmtree(tmp_path / "first")
    assert "also in the training set of" in refusal("test", *run)


def test_what_the_starting_weights_have_seen_is_passed_on(shapes, tmp_path):
    sgg("train", *tiny(shapes, tmp_path / "0", *NO_PIXELS, *ON_TEST_IMAGES))
    child = tiny(shapes, tmp_path / "1", *NO_PIXELS, "MODEL.WEIGHT", tmp_path / "0")
    assert "is also in the" in refusal("train", "--skip-test", *child, *VALIDATES, "DATASETS.VAL", "shapes/test.json")
    sgg("train", "--skip-test", *child)
    sgg("export", "--weights", tmp_path / "1", "--output", tmp_path / "shared")
    grandchild = tiny(shapes, tmp_path / "2", *NO_PIXELS, "MODEL.WEIGHT", tmp_path / "shared")
    assert "image test_0000" in refusal("train", *grandchild)


@pytest.mark.parametrize("pixels", [True, False])
def test_one_photograph_of_many_under_another_id_name_and_annotation(tmp_path, pixels):
    data_set(tmp_path / "train.json", with_files(tmp_path, [scene(number) for number in range(250)]))
    held_out = with_files(tmp_path, [scene(number) for number in range(900, 903)])
    data_set(tmp_path / "test.json", held_out)
    run = run_on(tmp_path, pixels=pixels)
    sgg("train", *run)

    shutil.copy(tmp_path / "101.jpg", tmp_path / "901.jpg")
    assert "image 901 is also in the training set" in refusal("train", *run, "OUTPUT_DIR", tmp_path / "new")
    for file in [tmp_path / "train.json", tmp_path / "101.jpg"]:
        file.unlink()
    assert "image 901 is also in the training set" in refusal("test", *run)


def test_a_change_to_any_training_file_is_noticed(tmp_path):
    data_set(tmp_path / "train.json", with_files(tmp_path, [scene(number) for number in range(250)]))
    run = ["train", "--skip-test", *run_on(tmp_path, pixels=True)]
    sgg(*run)
    Image.new("RGB", (128, 96)).save(tmp_path / "1.jpg")
    assert "the pixels of DATASETS.TRAIN" in refusal(*run, "SOLVER.MAX_ITER", 3)


def annotated_again(number, size):
    return scene(number, width=size, boxes=[[3, 3, 60, 50], [50, 40, 110, 90]])


@pytest.mark.parametrize(
    ("sizes", "tested", "is_refused"),
    [
        (range(128, 148), range(20), True),
        (range(128, 148), [1, 2, 3, *range(100, 117)], True),  # only three of the test images
        ([128] * 20, range(20), False),  # two sets that count from 0, from one camera
        ([128, 200] * 10, range(20), False),
    ],
)
def test_the_same_images_annotated_again(tmp_path, sizes, tested, is_refused):
    data_set(tmp_path / "train.json", [scene(number, width=size) for number, size in enumerate(sizes)])
    data_set(tmp_path / "test.json", [annotated_again(n, sizes[n] if n < 20 else 200 + n) for n in tested])
    sgg("train", "--skip-test", *run_on(tmp_path))
    (tmp_path / "train.json").unlink()
    if is_refused:
        assert "is also in the training set" in refusal("test", *run_on(tmp_path))
    else:
        sgg("test", *run_on(tmp_path))
        assert result(tmp_path / "run")["training_images"] == 0


def test_zero_shot_is_what_no_ancestor_has_seen(tmp_path):
    """Each model is trained on one triplet. The second does not even list the first one's predicate."""
    triplets = [("mug", "on", "desk"), ("mug", "near", "desk"), ("desk", "near", "mug"), ("desk", "on", "mug")]
    predicates = [["on", "near"], ["near"], ["on", "near"], ["on", "near"]]
    lists = [{"object_classes": ["mug", "desk"], "predicate_classes": names} for names in predicates]
    data_set(tmp_path / "test.json", [named_scene(90 + n, *triplet) for n, triplet in enumerate(triplets)], lists[3])
    start = ""
    for n in range(3):
        data_set(tmp_path / "train.json", [named_scene(10 * n + k, *triplets[n]) for k in range(4)], lists[n])
        sgg("train", "--skip-test", *run_on(tmp_path, "OUTPUT_DIR", tmp_path / str(n), "MODEL.WEIGHT", start))
        start = tmp_path / str(n)
    sgg("export", "--weights", start, "--output", tmp_path / "shared")
    listed = write(tmp_path / "list.json", [["mug", "desk", "on"], ["desk", "mug", "on"]])
    for model, zero_shot in [(start, ""), (tmp_path / "shared", ""), (start, listed)]:
        sgg("test", *run_on(tmp_path, "MODEL.WEIGHT", model, "TEST.ZERO_SHOT_TRIPLETS", zero_shot))
        assert result(tmp_path / "run")["images_scored_zero_shot"] == 1


def test_images_without_detections_are_counted_in_the_result(shapes, tmp_path):
    found = [each for each in read(shapes / "shapes/detections.json") if each["image_id"] != "test_0003"]
    detections = ["DATASETS.DETECTIONS", write(tmp_path / "found.json", found)]
    sgg("train", "--task", "sgdet", *tiny(shapes, tmp_path, *NO_PIXELS, *detections))
    assert result(tmp_path)["images_without_detections"] == 1


def test_a_random_backbone_is_marked_unless_it_is_meant(shapes, tmp_path):
    run = tiny(shapes, tmp_path / "mistake", "MODEL.BACKBONE.RANDOM", False)
    assert "the frozen backbone is random" in sgg("train", "--skip-test", *run)
    sgg("test", *tiny(shapes, tmp_path / "tested", "MODEL.WEIGHT", tmp_path / "mistake"))
    sgg("train", *tiny(shapes, tmp_path / "meant"))
    assert result(tmp_path / "tested")["random_backbone"] and "random_backbone" not in result(tmp_path / "meant")


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.binary(max_size=2)), max_size=8))
def test_kept_digests_follow_every_edit(tmp_path_factory, edits):
    """Also an edit that leaves the size and the time of modification as they were."""
    folder = tmp_path_factory.mktemp("images")
    files = [folder / f"{number}.jpg" for number in range(4)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(image_digests, "_CLOCK_TICK", 0.02)
        for number, content in edits:
            files[number].write_bytes(content)
            os.utime(files[number], (1, 1))
            expected = [file_digest(file) if file.exists() and file.stat().st_size else "" for file in files]
            assert image_digests.image_digests(list(map(str, files))) == expected


def test_a_file_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(image_digests, "_CLOCK_TICK", -1)
    (tmp_path / "a.jpg").write_bytes(b"a")
    first = image_digests.image_digests([str(tmp_path / "a.jpg")])
    monkeypatch.setattr(image_digests, "file_digest", None)
    assert image_digests.image_digests([str(tmp_path / "a.jpg")]) == first == [file_digest(tmp_path / "a.jpg")]


def test_scores_of_a_predictions_file_have_the_marks_of_a_test(shapes, tmp_path):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *VALIDATES, "MODEL.BACKBONE.RANDOM", False))
    validation = shapes / "shapes/val.json"
    sgg("predict", "--weights", tmp_path / "run", "--input", validation, "--output", tmp_path, "--no-pictures")
    printed = sgg(
        "score", "--ground-truth", validation, "--predictions", tmp_path / "predictions.json", "--task", "predcls"
    )
    assert "validated on 5 of these images" in printed and "had no pretrained weights" in printed
