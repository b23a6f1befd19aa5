"""`sgg convert psg --panoptic` and `sgg score --masks` against OpenPSG, fair-psgg and sgbench."""

import shutil

import numpy as np
import pytest
from helpers import REFERENCE, read, refusal, sgg, write
from PIL import Image
from pycocotools import mask as coco

from maskrcnn_benchmark.evaluation.matching import Matching, object_matches
from maskrcnn_benchmark.evaluation.on_masks import disjoint_masks
from maskrcnn_benchmark.evaluation.outcomes import Outcomes
from maskrcnn_benchmark.structures import masks as mask_ops

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")  # pycocotools' decode

MASKS = REFERENCE / "masks"
EXPECTED = read(MASKS / "expected.json")
WITHOUT_PAIRS = EXPECTED["edge_cases"]["no_predicted_pair"]
ONE_TO_ONE = ("--matching", "one_to_one")


def exactly(expected):
    return pytest.approx(expected, abs=1e-9)


def coded(pixels):
    codes = [coco.encode(np.asfortranarray(mask, np.uint8)) for mask in pixels]
    return [code | {"counts": code["counts"].decode()} for code in codes]


def converted(psg, folder):
    sgg("convert", "psg", psg, "--panoptic", MASKS, "--output", folder)
    return folder / "test.json"


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    return converted(MASKS / "psg.json", tmp_path_factory.mktemp("psg"))


@pytest.fixture
def predictions():
    with np.load(MASKS / "masks.npz") as masks:
        return {key: graph | {"masks": coded(masks[key])} for key, graph in read(MASKS / "predictions.json").items()}


@pytest.fixture
def command(truth, tmp_path):
    def arguments(predictions, *more, truth=truth, task="sgdet"):
        file = write(tmp_path / "predictions.json", predictions) if isinstance(predictions, dict) else predictions
        return ["score", "--ground-truth", truth, "--predictions", file, "--task", task, *more]

    return arguments


@pytest.fixture
def score(command, tmp_path):
    def result(*arguments, **options):
        sgg(*command(*arguments, **options), "--masks", "--output", tmp_path / "result.json")
        return read(tmp_path / "result.json")

    return result


def assert_agrees(result, expected, truth):
    assert {name: result["metrics"][name] for name in expected["metrics"]} == exactly(expected["metrics"])
    for name, values in expected.get("per_predicate", {}).items():
        assert result["per_predicate"][name] == exactly(values)
    outcomes, ids = Outcomes.from_text(result["outcomes"]), [image["id"] for image in read(truth)["images"]]
    per_image = dict(expected.get("per_image", {"ids": []}))
    rows = [ids.index(image_id) for image_id in per_image.pop("ids")]
    for name, values in per_image.items():
        k = int(name.removeprefix("R@"))
        assert [(outcomes.ranks[outcomes.images == row] < k).mean() for row in rows] == exactly(values)


def test_openpsg_and_sgbench(score, predictions, truth):
    result = score(predictions)
    assert_agrees(result, {"metrics": EXPECTED["openpsg"]["variants"]["empty_predictions_count_as_zero"]}, truth)
    assert_agrees(result, EXPECTED["sgbench"], truth)
    assert result["on_masks"] and "psg_on_boxes" not in result and result["metrics"]["mAP@0.5"] is None


def test_openpsg_as_published_leaves_out_the_image_without_pairs(score, predictions, truth, tmp_path):
    content = read(truth)
    content["images"] = [image for image in content["images"] if image["id"] != WITHOUT_PAIRS]
    others = write(tmp_path / "others.json", content)
    assert_agrees(score(predictions, truth=others), EXPECTED["openpsg"], others)


@pytest.mark.parametrize("is_listed", [True, False])
def test_one_mask_per_object(score, predictions, truth, is_listed):
    if not is_listed:
        del predictions[WITHOUT_PAIRS]
    result = score(predictions, *ONE_TO_ONE)
    assert_agrees(result, EXPECTED["one_mask_per_object"], truth)
    assert result.get("images_without_answer") == (None if is_listed else 1)


def test_one_mask_per_object_without_repeated_relations(score, predictions, tmp_path):
    psg = read(MASKS / "psg.json")
    for image in psg["data"]:
        image["relations"] = list(dict.fromkeys(map(tuple, image["relations"])))
    truth = converted(write(tmp_path / "psg.json", psg), tmp_path / "once")
    expected = EXPECTED["one_mask_per_object"]["variants"]["repeated_relations_count_once"]
    assert_agrees(score(predictions, *ONE_TO_ONE, truth=truth), {"metrics": expected}, truth)


def test_repeats_among_the_relations_count_as_each_protocol_says(score, predictions, truth, tmp_path):
    content = read(truth)
    for image in content["images"]:
        image["relations"] += image.pop("repeated_relations", [])
    truth_file = write(tmp_path / "own.json", content)
    assert_agrees(score(predictions, truth=truth_file), EXPECTED["sgbench"], truth_file)
    assert_agrees(score(predictions, *ONE_TO_ONE, truth=truth_file), EXPECTED["one_mask_per_object"], truth_file)


def test_the_steps_of_the_conversion(predictions, truth):
    images = {image["id"]: image for image in read(truth)["images"]}
    index_maps = np.load(MASKS / "expected_merged.npz")
    assert set(index_maps) == set(EXPECTED["one_mask_per_object"]["steps"])
    for key, steps in EXPECTED["one_mask_per_object"]["steps"].items():
        graph = predictions[key]
        kept, disjoint, merged_into = disjoint_masks(graph["masks"], np.array(graph["bbox_scores"]))
        assert (kept, merged_into.tolist()) == (steps["kept"], steps["merged_into"])
        np.testing.assert_array_equal(coco.decode(disjoint), index_maps[key][..., None] == np.arange(len(kept)))
        same_label = np.array(images[key]["labels"])[:, None] == np.array(graph["bbox_labels"])[kept]
        matches = object_matches(mask_ops.iou(images[key]["masks"], disjoint), same_label, Matching.ONE_TO_ONE)
        assert np.where(matches.any(0), matches.argmax(0), -1).tolist() == steps["matched_to"]


@pytest.mark.parametrize("path", ["submission", "submission/relation.json"])
def test_a_submission_to_the_challenge(score, truth, path):
    assert_agrees(score(MASKS / path), EXPECTED["submission"], truth)


def test_the_masks_are_the_pixels_of_each_segment(truth):
    images = {image["image_id"]: image for image in read(MASKS / "psg.json")["data"]}
    for image in read(truth)["images"]:
        source = images[image["id"]]
        ids = np.asarray(Image.open(MASKS / source["pan_seg_file_name"]).convert("RGB")) @ [1, 256, 65536]
        segment_ids = [segment["id"] for segment in source["segments_info"]]
        np.testing.assert_array_equal(coco.decode(image["masks"]), ids[..., None] == segment_ids)


def test_masks_change_nothing_on_boxes_and_survive_a_conversion(command, predictions, truth, tmp_path):
    sgg("convert", "psg", MASKS / "psg.json", "--output", tmp_path / "boxes")
    for name, file in (("with", truth), ("without", tmp_path / "boxes/test.json")):
        assert "on boxes" in sgg(*command(predictions, "--output", tmp_path / f"{name}.json", truth=file))
    assert read(tmp_path / "with.json") | {"split": ""} == read(tmp_path / "without.json") | {"split": ""}
    assert "--panoptic" in refusal(*command(predictions, "--masks", truth=tmp_path / "boxes/test.json"))

    sgg("convert", "json", truth, "--output", tmp_path / "again.json")
    assert read(tmp_path / "again.json") == read(truth)
    content = read(truth)
    content["images"][0]["masks"] = "a field of the user's own"
    assert "on boxes" in sgg(*command(predictions, truth=write(tmp_path / "own.json", content)))


def test_masks_and_boxes_are_two_benchmarks(command, predictions, truth, tmp_path):
    on_boxes, on_masks = tmp_path / "a.json", tmp_path / "b.json"
    sgg(*command(predictions, "--output", on_boxes))
    assert "on masks" in sgg(*command(predictions, "--masks", "--output", on_masks))
    assert "one is scored on masks and one on boxes" in refusal("compare", on_boxes, on_masks)
    report = sgg("report", on_boxes, on_masks, "--no-page")
    assert "vg protocol)" in report and "vg protocol, on masks)" in report

    sgg("compare", on_masks, MASKS / "submission", "--ground-truth", truth, "--output", tmp_path / "gap.json")
    gap = read(tmp_path / "gap.json")["metrics"]["R@20"]
    assert (gap["a"], gap["b"]) == exactly([EXPECTED[key]["metrics"]["R@20"] for key in ("sgbench", "submission")])


@pytest.fixture
def strip(tmp_path):
    """An image of 4 x 1 pixels whose halves are two objects, with two relations from the left to the right."""
    halves = coded([[[1, 1, 0, 0]], [[0, 0, 1, 1]]])
    boxes = [[0, 0, 1, 0], [2, 0, 3, 0]]
    image = {"id": 1, "width": 4, "height": 1, "boxes": boxes, "labels": ["a", "b"], "masks": halves}
    content = {"predicate_classes": ["on", "by"], "images": [image | {"relations": [[0, 1, "on"], [0, 1, "by"]]}]}
    graph = {"bbox": boxes, "bbox_labels": [1, 2], "bbox_scores": [1, 1], "masks": halves}
    graph |= {"rel_pairs": [[0, 1], [0, 1]], "rel_all_scores": [[0, 0.9, 0.1], [0, 0.2, 0.8]]}
    return write(tmp_path / "strip.json", content), graph


@pytest.mark.parametrize(("options", "recall"), [((), 1), (ONE_TO_ONE, 0.5)])
@pytest.mark.parametrize("task", ["sgdet", "sgcls", "predcls"])
def test_only_openpsg_lets_a_pair_repeat(score, strip, options, recall, task):
    truth, graph = strip
    if task != "sgdet":
        del graph["masks"]  # the true ones are given
    assert score({"1": graph}, *options, truth=truth, task=task)["metrics"]["R@20"] == recall
    assert score(truth, *options, truth=truth, task=task)["metrics"]["R@20"] == recall  # as a list of triplets


def test_uncompressed_codes(score, strip):
    truth, graph = strip
    graph["masks"] = [{"size": [1, 4], "counts": [0, 2, 2]}, {"size": [1, 4], "counts": [2, 2]}]
    assert score({"1": graph}, truth=truth)["metrics"]["R@20"] == 1


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (None, "for each of its 2 boxes"),
        ({"size": [4, 1], "counts": [2, 2]}, "the image has [1, 4]"),
        ({"size": [1, 4], "counts": [2, 3]}, "no run-length code of 4 pixels"),
        ({"size": [1, 4], "counts": [5, -1]}, "no run-length code"),
        ({"size": [1, 4], "counts": "2"}, "no run-length code"),
        ({"size": [1, 4], "counts": "b'22'"}, "no run-length code"),
    ],
)
def test_bad_masks_are_refused(command, strip, mask, cause):
    truth, graph = strip
    graph["masks"][1] = mask
    assert cause in refusal(*command({"1": graph}, "--masks", truth=truth))


def test_images_without_their_png_are_listed(tmp_path):
    shutil.copytree(MASKS / "panoptic", tmp_path / "panoptic")
    (tmp_path / "panoptic/2417.png").unlink()
    (tmp_path / "panoptic/3977.png").write_text("damaged")
    sgg("convert", "psg", MASKS / "psg.json", "--panoptic", tmp_path, "--output", tmp_path / "out")
    listing = (tmp_path / "out/missing.txt").read_text()
    assert "2417.png is not there" in listing and "3977.png: cannot be read" in listing
    assert len(read(tmp_path / "out/test.json")["images"]) == 13
    wrong_folder = ["--panoptic", tmp_path / "panoptic", "--output", tmp_path / "none"]
    assert "panoptic/panoptic/1601.png is not there" in refusal("convert", "psg", MASKS / "psg.json", *wrong_folder)


@pytest.mark.parametrize("seed", range(20))
def test_arithmetic_on_codes_is_that_on_pixels(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 90, 2).tolist()
    changes = rng.random((2, width * height)) < rng.choice([0, 0.002, 0.05, 0.5], (2, 1))
    pixels = ((changes.cumsum(1) + rng.integers(2, size=(2, 1))) % 2 == 1).reshape(2, width, height).transpose(0, 2, 1)
    first, second = mask_ops.checked(coded(pixels), 2, (width, height))
    np.testing.assert_array_equal(coco.decode(mask_ops.without(first, second)), pixels[0] & ~pixels[1])
    np.testing.assert_array_equal(coco.decode(mask_ops.union(first, second)), pixels[0] | pixels[1])
