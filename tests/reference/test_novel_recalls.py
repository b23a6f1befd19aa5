"""The novel recalls and the merging of true boxes, against OvSGTR's evaluator."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import REFERENCE, read, sgg, write

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.readers.novel_names import read_novel
from maskrcnn_benchmark.evaluation.evaluator import Evaluator, check_lists_novel
from maskrcnn_benchmark.evaluation.formats.json_predictions import read_json_predictions
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.evaluation.merged_boxes import merge_boxes
from maskrcnn_benchmark.evaluation.outcomes import Outcomes
from maskrcnn_benchmark.evaluation.recall import Recalls
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.novel import OVSGTR
from maskrcnn_benchmark.structures.prediction import RANKS, Prediction
from maskrcnn_benchmark.structures.vg150 import VG150

FOLDER = REFERENCE / "open_vocabulary"
EXPECTED, SPLITS = read(FOLDER / "expected.json"), read(FOLDER / "splits.json")


def exactly(expected):
    return pytest.approx(expected, abs=1e-9)


@pytest.fixture(scope="module")
def truth():
    return read_json_split(FOLDER / "ground_truth.json")


def evaluator_of(split, novel, matching=Matching.MANY_TO_ONE):
    evaluator = Evaluator(split, Task.SGDET, matching=matching, novel=novel)
    row_of = {image_id: row for row, image_id in enumerate(split.ids.tolist())}
    for image_id, output in read_json_predictions(FOLDER / "predictions.json", split.vocabulary, Task.SGDET):
        evaluator.add(row_of[image_id], output.prediction.translated(output.names, split.vocabulary))
    return evaluator


def test_the_lists_are_the_authors():
    both = OVSGTR["ovdr"]
    assert {name: list(bases) for name, bases in both.objects.items()} == SPLITS["novel_to_base"]
    assert (sorted(both.objects), list(both.predicates)) == (SPLITS["novel_objects"], SPLITS["novel_predicates"])
    assert both.base_names(VG150).as_json() == {
        "object_classes": SPLITS["base_objects"],
        "predicate_classes": SPLITS["base_predicates"],
    }


@pytest.mark.parametrize(
    ("name", "expected"), [("ovdr", EXPECTED), (str(FOLDER / "splits.json"), EXPECTED["variants"]["boxes_not_merged"])]
)
def test_a_protocol_merges_boxes_and_a_file_does_not(name, expected, tmp_path):
    files = ["--ground-truth", FOLDER / "ground_truth.json", "--predictions", FOLDER / "predictions.json"]
    sgg("score", *files, "--task", "sgdet", "--novel", name, "--output", tmp_path / "scores.json")
    result = Result.from_dict(read(tmp_path / "scores.json"))
    assert {metric: result.metrics[metric] for metric in expected["metrics"]} == exactly(expected["metrics"])
    for k in RANKS:
        recalls = dict(zip(VG150.predicates, expected["per_predicate"][f"R@{k}"], strict=True))
        assert result.per_predicate[f"R@{k}"] == exactly(list(recalls.values()))
        assert result.metrics[f"novel_mR@{k}"] == exactly(sum(map(recalls.get, SPLITS["novel_predicates"])) / 15)


@pytest.mark.parametrize(("name", "reported"), [("ovd", {"novel_object_R"}), ("ovr", {"novel_relation_R", "novel_mR"})])
def test_each_protocol_reports_its_own_recalls(name, reported, truth):
    metrics, of_both = (evaluator_of(truth, OVSGTR[each]).result().metrics for each in (name, "ovdr"))
    assert {metric.partition("@")[0] for metric in metrics if "novel" in metric} == reported
    assert metrics.items() <= of_both.items()


def test_each_images_recalls(truth):
    outcomes = Outcomes.from_text(evaluator_of(truth, OVSGTR["ovdr"]).outcomes.to_text())
    subsets = {
        "all": outcomes.predicates > 0,
        "novel_object": outcomes.joins_novel_objects,
        "novel_relation": np.isin(outcomes.predicates, outcomes.novel_predicates),
    }
    assert {name: mask.sum() for name, mask in subsets.items()} == EXPECTED["relations_scored"]
    for name, mask in subsets.items():
        expected, images, ranks = EXPECTED["per_image"][name], outcomes.images[mask], outcomes.ranks[mask]
        for k in RANKS:
            recalls = {truth.ids[image]: (ranks[images == image] < k).mean() for image in np.unique(images)}
            assert recalls == exactly(dict(zip(expected["ids"], expected[f"R@{k}"], strict=True)))

    # The spread behind an interval is the standard error of the authors' values.
    estimates = Recalls(outcomes, len(truth), ["head"] * 50).estimates(truth.protocol)
    for name in ("novel_object", "novel_relation"):
        values = EXPECTED["per_image"][name]["R@50"]
        error = np.std(values, ddof=1) / len(values) ** 0.5
        assert np.linalg.norm(estimates[f"{name}_R@50"].influence) == exactly(error)


def test_the_merged_ground_truth(truth):
    merged, is_object = merge_boxes(truth)
    changed = {}
    for record, kept in zip(merged, np.split(is_object, truth.boxes.starts[1:-1]), strict=True):
        relations = np.c_[(kept.cumsum() - 1)[record.relations[:, :2]], record.relations[:, 2]]
        if not kept.all():
            arrays = {"boxes": record.boxes[kept], "labels": record.labels[kept], "relations": relations}
            changed[record.id] = {name: array.tolist() for name, array in arrays.items()}
    assert changed == EXPECTED["merged_ground_truth"]


def one_image(boxes, labels, relations):
    record = ImageRecord("1", 500, 500, np.array(boxes, np.float32), np.array(labels), np.array(relations))
    return Split.of("one", VG150, [record])


def test_what_is_not_merged_and_what_becomes_a_self_relation():
    # Against the first: an IoU of exactly 0.9, another label, and 0.91. The last two are empty.
    boxes = [[0, 0, 100, 100], [0, 10, 100, 100], [0, 0, 100, 100], [0, 0, 100, 91], [5, 5, 5, 5], [5, 5, 5, 5]]
    merged, is_object = merge_boxes(one_image(boxes, [1, 1, 2, 1, 1, 1], [[0, 3, 1], [3, 1, 2], [0, 1, 2], [4, 5, 3]]))
    assert is_object.tolist() == [True, True, True, False, True, True]
    assert merged[0].relations.tolist() == [[0, 0, 1], [0, 1, 2], [0, 1, 2], [4, 5, 3]]


@pytest.mark.parametrize("matching", list(Matching))
def test_given_boxes_keep_their_rows(matching):
    split = one_image([[0, 0, 100, 100], [0, 0, 100, 95], [200, 0, 300, 100]], [1, 1, 2], [[1, 2, 31]])
    prediction = Prediction(split[0].boxes, split[0].labels, np.ones(3), np.array([[1, 2]]), np.eye(51)[[31]])
    evaluator = Evaluator(split, Task.PREDCLS, matching=matching, novel=OVSGTR["ovr"])
    evaluator.add(0, prediction)
    metrics = evaluator.result().metrics
    assert (metrics["novel_relation_R@20"], metrics["novel_mR@20"]) == exactly((1, 1 / 15))


def test_results_with_other_novel_names_are_of_other_benchmarks(truth):
    lists = [None, OVSGTR["ovd"], OVSGTR["ovdr"], read_novel(str(FOLDER / "splits.json"))]
    results = [evaluator_of(truth, novel).result() for novel in lists]
    assert len({result.benchmark for result in results}) == len(lists)
    assert [Result.from_dict(result.to_dict()).benchmark for result in results] == [each.benchmark for each in results]


@pytest.mark.parametrize(
    "text",
    [
        "novel_objects: [man, dog]\nnovel_predicates: [on, walking on]\nnovel_to_base: {dog: [animal]}",
        "\ufeffnovel_objects:\r\n- Man\r\n- dog\r\n- dog\r\nnovel_predicates:\r\n- ON\r\n- walking_on \r\n"
        "novel_to_base:\r\n  Dog: animal",
    ],
)
def test_a_file_of_ones_own(text, tmp_path):
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
    novel = read_novel(str(tmp_path / "mine.yaml"))
    assert (novel.object_labels(VG150).tolist(), novel.predicate_labels(VG150).tolist()) == ([37, 78], [31, 46])
    assert list(novel.objects.values()) == [(), ("animal",)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (["on"], "must be JSON or YAML with the list novel_objects"),
        ({"novel_predicate": ["on"]}, "Did you mean novel_predicates"),
        ({"novel_objects": []}, "has no names"),
        ({"novel_objects": [3]}, "novel_objects must be a list of names"),
        ({"novel_objects": ["dog"], "novel_to_base": {"cat": ["animal"]}}, "'cat', which is not among"),
        ({"novel_objects": ["dog", "cat"], "novel_to_base": {"cat": ["dog"]}}, "'dog', which is novel too"),
        ({"novel_predicates": ["ridding"]}, "has no predicate 'ridding', which mine.json lists. Did you mean riding"),
    ],
)
def test_a_faulty_file_is_refused(content, message, truth, tmp_path):
    with pytest.raises(InputError, match=message):
        check_lists_novel(truth, read_novel(str(write(tmp_path / "mine.json", content))))


def test_a_split_without_lists_need_not_use_every_novel_name(truth):
    novel = replace(OVSGTR["ovr"], predicates=("juggling",))
    check_lists_novel(replace(truth, lists_predicates=False), novel)
    metrics = evaluator_of(truth, novel).result().metrics
    assert metrics["novel_relation_R@50"] is None and metrics["novel_mR@50"] is None
