"""`sgg score` against the reference evaluators' answers, and on files that would give a wrong number."""

import copy
import json
import math

import numpy as np
import pytest
import torch
from helpers import REFERENCE, read, refusal, sgg, write

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.evaluation.formats import json_stream

METRICS = REFERENCE / "metrics"
SMALL = {case["name"]: case for case in read(METRICS / "vg/small_cases.json")}


def exactly(expected):
    return pytest.approx(expected, abs=1e-9)


def arguments(folder, task, *more):
    files = ["--ground-truth", folder / "ground_truth.json", "--predictions", folder / "predictions.json"]
    return ["score", *files, "--task", task, *more]


def score(folder, task, output, *more):
    sgg(*arguments(folder, task, "--output", output / "metrics.json", *more))
    return read(output / "metrics.json")


def laid_out(case, folder):
    for name in ("ground_truth", "predictions", "zero_shot"):
        write(folder / f"{name}.json", case[name])
    return folder


@pytest.fixture
def case():
    """Three boxes and two predicates; its one pair, (0, 2), scores 0.8 for `on` and 0.15 for `near`."""
    return copy.deepcopy(SMALL["one_triplet_recalls_three"])


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_visual_genome_metrics(task, tmp_path):
    folder = METRICS / "vg" / task
    variants = read(folder / "expected.json")["variants"]
    corrected = variants["empty_predictions_count_as_zero"]
    expected = corrected["metrics"] | variants["first_box_matchable"]["metrics"]
    result = score(folder, task, tmp_path, "--zero-shot", folder / "zero_shot.json")
    measured = result["metrics"]

    assert {name: measured[name] for name in expected} == exactly(expected)
    assert ("A@20" in measured) == (task != "sgdet")
    assert measured["F@50"] == exactly(2 / (1 / expected["R@50"] + 1 / expected["mR@50"]))
    for name, values in corrected["per_predicate"].items():
        assert result["per_predicate"][name] == exactly(values)
    assert result["images_scored"] == corrected["images_scored"]
    assert result["images_scored_zero_shot"] == corrected["images_scored_zero_shot"]
    count = len(result["predicates"])
    assert len(result["absent_predicates"]) == 1
    assert measured["present-mR@50"] == exactly(expected["mR@50"] * count / (count - 1))


def test_open_images_metrics(tmp_path):
    reference = read(METRICS / "open_images/expected.json")
    expected = reference["metrics"]
    for variant in ("empty_predictions_count_as_zero", "first_box_matchable"):
        expected |= reference["variants"][variant]["metrics"]
    result = score(METRICS / "open_images", "sgdet", tmp_path, "--protocol", "open_images")
    assert {name: result["metrics"][name] for name in expected} == exactly(expected)
    for name in ("AP_rel", "AP_phr"):
        assert result["per_predicate"][name] == exactly(reference["per_predicate"][name])


@pytest.mark.parametrize("name", sorted(SMALL.keys() - {"repeated_pair_is_accepted"}))
def test_one_rule_at_a_time(name, tmp_path):
    case = SMALL[name]
    laid_out(case, tmp_path)
    measured = score(tmp_path, case["mode"], tmp_path, "--zero-shot", tmp_path / "zero_shot.json")["metrics"]
    expected = {name: value for name, value in case["metrics"].items() if name != "mAP@0.5"}
    assert {name: measured[name] for name in expected} == exactly(expected)
    assert case["mode"] != "predcls" or measured["mAP@0.5"] == 1


def test_a_pair_with_two_true_predicates(case, tmp_path):
    case["ground_truth"]["images"][0]["relations"] = [[0, 2, 1], [0, 2, 2]]
    measured = score(laid_out(case, tmp_path), "predcls", tmp_path)["metrics"]
    assert (measured["R@20"], measured["ng-R@20"], measured["zR@20"]) == (0.5, 1, None)
    assert (measured["head-mR@20"], measured["body-mR@20"], measured["tail-mR@20"]) == (1, 0, None)


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_an_empty_prediction_scores_zero(case, task, tmp_path):
    case["predictions"]["1"] = {name: [] for name in case["predictions"]["1"]}
    measured = score(laid_out(case, tmp_path), task, tmp_path)["metrics"]
    assert measured["R@100"] == measured["ng-mR@100"] == measured["F@100"] == measured.get("A@100", 0) == 0


def test_the_benchmarks_zero_shot_file(case, tmp_path):
    torch.save(torch.tensor([[2, 1, 2]]), tmp_path / "list.pytorch", _use_new_zipfile_serialization=False)
    result = score(laid_out(case, tmp_path), "predcls", tmp_path, "--zero-shot", tmp_path / "list.pytorch")
    assert (result["metrics"]["zR@20"], result["zero_shot_source"]) == (0, "the list in list.pytorch")


def test_a_cut_list_gives_no_metric_that_reads_past_the_cut(tmp_path):
    folder = METRICS / "vg/predcls"
    predictions = read(folder / "predictions.json")
    for graph in predictions.values():
        graph["rel_pairs_cut"] = len(graph["rel_pairs"]) > 50
        del graph["rel_pairs"][50:], graph["rel_all_scores"][50:]
    laid_out(
        {"ground_truth": read(folder / "ground_truth.json"), "predictions": predictions, "zero_shot": []}, tmp_path
    )
    whole, cut = score(folder, "predcls", tmp_path)["metrics"], score(tmp_path, "predcls", tmp_path)["metrics"]
    assert (cut["R@50"], cut["ng-mR@50"]) == (whole["R@50"], whole["ng-mR@50"])
    assert cut["R@100"] is None and "A@20" not in cut


def test_files_as_people_save_them(tmp_path, monkeypatch):
    folder, messy = METRICS / "vg/sgdet", tmp_path / "é folder"
    truth, predictions = read(folder / "ground_truth.json"), read(folder / "predictions.json")
    for image in truth["images"]:
        image.update(id=int(image["id"]), width=str(image["width"]), labels=[float(label) for label in image["labels"]])
    messy.mkdir()
    for name, content in (("ground_truth", truth), ("predictions", dict(reversed(predictions.items())))):
        (messy / f"{name}.json").write_text(json.dumps(content, indent=1), encoding="utf-8-sig", newline="\r\n")
    expected = score(folder, "sgdet", tmp_path)["metrics"]
    monkeypatch.setattr(json_stream, "_BLOCK", 97)  # so that blocks end inside keys and numbers
    assert score(messy, "sgdet", tmp_path)["metrics"] == exactly(expected)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rel_pairs": [[0, 2], [0, 2]], "rel_all_scores": [[0, 1, 0], [0, 0, 1]]}, "pair [0, 2] more than once"),
        ({"rel_all_scores": [[0.1, math.nan, 0.2]]}, "NaN"),
        ({"bbox_scores": [1, math.inf, 1]}, "NaN or an infinity"),
        ({"bbox_scores": [1, -math.inf, 1]}, "'bbox_scores' holds a NaN or an infinity"),
        ({"pair_shortlist": "some"}, "'pair_shortlist' must be a whole number"),
        ({"rel_all_scores": [[0.8, 0.2]]}, "background's score"),
        ({"rel_all_scores": [[-2.0, 3.0, 1.0]]}, "logits"),
        ({"rel_pairs": [[0, 3]]}, "points to box 3"),
        ({"rel_pairs": []}, "0 pairs but 1 rows"),
        ({"bbox_labels": [0, 0, 1]}, "count from 1"),
        ({"bbox": [[150, 150, 200, 200], [5, 5, 104, 104], [0, 0, 99, 99]]}, "keep their order"),
    ],
)
def test_bad_predictions_are_refused_by_image(case, fields, cause, tmp_path):
    case["predictions"]["1"].update(fields)
    message = refusal(*arguments(laid_out(case, tmp_path), "predcls"))
    assert "predictions.json: image 1: " in message and cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{}", "no prediction for image 1"),
        ('{"0": GRAPH}', "keys are positions"),
        ('{"1": GRAPH, "1": GRAPH}', "given twice"),
        ('{"1": GRAPH', "cut short or not valid JSON, at image 1"),
        ('{"1": GRAPH, "2": {"bbox": [[0, 0', "cut short or not valid JSON, at image 2"),
        ('{"1": GRAPH, "2": {"note": "NaN', "cut short or not valid JSON, at image 2"),
        ('{"1": GRAPH, "2": {"bbox": nan}}', "cut short or not valid JSON, at image 2"),
        ('{"1": {"bbox_scores": [1e999]}}', "number that is too large, at image 1"),
        ('{"1": {"bbox": [], "bbox": []}}', "the key 'bbox' is given twice"),
        ('{"1": GRAPH} {"2": GRAPH}', "more text follows"),
        ('{"1": GRAPH} "', "more text follows"),
        ("[GRAPH]", "keyed by image id"),
    ],
)
def test_bad_prediction_files(case, text, cause, tmp_path):
    laid_out(case, tmp_path)
    (tmp_path / "predictions.json").write_text(text.replace("GRAPH", json.dumps(case["predictions"]["1"])))
    assert cause in refusal(*arguments(tmp_path, "predcls"))


def test_predictions_in_utf_16_are_refused(case, tmp_path):
    laid_out(case, tmp_path)
    (tmp_path / "predictions.json").write_text(json.dumps(case["predictions"]), encoding="utf-16")
    assert "save it as UTF-8" in refusal(*arguments(tmp_path, "predcls"))


@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize("image_id", ["a\ud83d", "\ude00b", "\ud83dé", "😀", 'NaN "-Infinity" \\', "\\ud83d"])
def test_odd_ids_match_and_a_nan_that_is_not_read_does_no_harm(case, image_id, block, tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "_BLOCK", block)
    case["ground_truth"]["images"][0]["id"] = image_id
    case["predictions"] = {image_id: {"losses": [math.nan, -math.inf]} | case["predictions"]["1"]}
    result = score(laid_out(case, tmp_path), "predcls", tmp_path)
    assert result["metrics"]["R@20"] == exactly(case["metrics"]["R@20"])


def test_custom_prediction_json_is_refused_even_if_its_keys_fit(case, tmp_path):
    case["ground_truth"]["images"][0]["id"] = 0
    graph = case["predictions"].pop("1") | {
        "bbox_scores": [0.9, 0.5, 0.1],
        "rel_pairs": [[1, 2], [0, 1], [2, 1], [1, 0], [0, 2], [2, 0]],
        "rel_all_scores": [[1 - best, best, 0] for best in np.linspace(0.9, 0.4, 6)],
    }
    case["predictions"]["0"] = graph
    assert "custom_prediction.json" in refusal(*arguments(laid_out(case, tmp_path), "sgdet"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"relations": [[0, 3, 1]]}, "relation 0 points to box 3"),
        ({"relations": [[0, 1, 3]]}, "predicate 3 is not between 1 and 2"),
        ({"labels": [0, 0, 1]}, "count from 1"),
        ({"labels": [1, 1.5, 1]}, "whole numbers"),
        ({"labels": [1, 1]}, "3 boxes but 2 labels"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]] * 3}, "fractions"),
        ({"boxes": [[300, 200, 50, 40]] * 3}, "[x, y, w, h]"),
        ({"boxes": [[0, 0, 470, 630]] * 3}, "swapped"),
        ({"boxes": [[0, 0, 2000, 1500]] * 3}, "far outside"),
        ({"boxes": [[0, 0, 9, 9]] * 1001}, "the limit is 1,000"),
        ({"width": 10**6, "height": 10**6}, "pixels"),
    ],
)
def test_bad_ground_truth_is_refused_by_image(case, fields, cause, tmp_path):
    case["ground_truth"]["images"][0].update(fields)
    message = refusal(*arguments(laid_out(case, tmp_path), "predcls"))
    assert "ground_truth.json: image 1: " in message and cause in message


def test_other_faults_of_a_data_set(case, tmp_path):
    assert "ground_truth.json: no such file" in refusal(*arguments(tmp_path, "predcls"))
    [image] = case["ground_truth"]["images"]
    case["ground_truth"]["images"] = [image, image | {"id": 1}]
    assert "image 1: the id is given twice" in refusal(*arguments(laid_out(case, tmp_path), "predcls"))
    image["relationships"] = image.pop("relations")
    assert "Did you mean relations?" in refusal(*arguments(laid_out(case, tmp_path), "predcls"))


def test_output_never_replaces_an_input(case, tmp_path):
    assert "would be overwritten" in refusal(
        *arguments(laid_out(case, tmp_path), "predcls", "--output", tmp_path / "predictions.json")
    )


def as_of_release(release, content):
    """The file as that release wrote it. Neither left a list of its files."""
    if release == "0.4":
        return content | {"content_digest": data_digest(content)}
    newer = ("split_digest", "matching", "predicate_rank", "outcomes", "pR@20", "pR@50", "pR@100")
    metrics = {name: value for name, value in content["metrics"].items() if name not in newer}
    return {key: value for key, value in content.items() if key not in newer} | {"metrics": metrics}


@pytest.mark.parametrize(
    ("release", "edit"),
    [
        (None, lambda result: result.update(note="for Table 2")),
        (None, lambda result: result["metrics"].update({"R@20": 0.123})),
        ("0.4", lambda result: result.update(note="for Table 2")),
        ("0.4", lambda result: result["metrics"].update({"R@20": 0.123})),
        ("0.4", lambda result: result.pop("content_digest")),
        ("0.2", lambda result: result.update(note="for Table 2")),
        ("0.2", lambda result: result["metrics"].update(mine=0.5)),
    ],
)
def test_output_replaces_only_an_unedited_output(case, release, edit, tmp_path):
    output = tmp_path / "metrics.json"
    earlier = score(laid_out(case, tmp_path), "predcls", tmp_path)
    if release:
        earlier = as_of_release(release, earlier)
        write(output, earlier)
        for hidden in tmp_path.glob(".*"):
            hidden.unlink()
    assert score(tmp_path, "sgcls", tmp_path)["task"] == "sgcls"

    edit(earlier)
    write(output, earlier)
    assert "would be overwritten" in refusal(*arguments(tmp_path, "sgcls", "--output", output))
    assert read(output) == earlier
    assert not list(tmp_path.glob(".*partial"))
