"""Scoring a file of predictions from any model."""

from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.evaluation.evaluator import Evaluator, Result
from maskrcnn_benchmark.evaluation.formats.h5_predictions import StoredPredictions
from maskrcnn_benchmark.evaluation.formats.json_predictions import read_json_predictions
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH, MATCH_IOU
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.prediction import Prediction


def evaluate_file(split: Split, path: Path, task: Task, zero_shot: ZeroShot | None) -> Result:
    """Predictions for images outside the split are passed over, so that a subset can be scored."""
    evaluator = Evaluator(split, task, zero_shot)
    row_of = {image_id: row for row, image_id in enumerate(split.ids.tolist())}
    seen: set[str] = set()
    shortest_cut = LIST_LENGTH
    for position, (image_id, graph) in enumerate(progress(_read(path, split, task), "Scoring", len(split), "image")):
        with blame(path), blame(f"image {image_id}"):
            if image_id in seen:
                raise InputError("is given twice")
            seen.add(image_id)
            if image_id == str(position):
                _refuse_custom_prediction(graph)
            if image_id in row_of:
                _check_graph(graph, split[row_of[image_id]], split, task)
                evaluator.add(row_of[image_id], graph)
                shortest_cut = min(shortest_cut, len(graph.pairs)) if graph.is_cut else shortest_cut
    if missing := [image_id for image_id in row_of if image_id not in seen]:
        hint = ""
        if len(missing) == len(row_of) and "0" in seen:
            hint = "; its keys are positions, as in SGB's custom_prediction.json, and must be image ids"
        raise InputError(f"{path}: has no prediction for image {first_few(missing)}{hint}")
    result = evaluator.result()
    if shortest_cut < LIST_LENGTH:
        _withhold_past(shortest_cut, result)
    return result


def _read(path: Path, split: Split, task: Task) -> Iterable[tuple[str, Prediction]]:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return read_json_predictions(path, split.vocabulary, task)
    stored = StoredPredictions(path)
    if stored.task is not task:
        raise InputError(f"{path}: holds {stored.task} predictions, not {task}")
    with blame(split.name):
        split.vocabulary.translation(stored.vocabulary)  # refuses other class names

    return ((image_id, graph.translated(stored.vocabulary, split.vocabulary)) for image_id, graph in stored)


def _check_graph(graph: Prediction, record: ImageRecord, split: Split, task: Task) -> None:
    if not len(graph.boxes) == len(graph.labels) == len(graph.scores):
        raise InputError(f"has {len(graph.boxes)} boxes, {len(graph.labels)} labels and {len(graph.scores)} box scores")
    parsing.check_box_count(len(graph.boxes))
    if len(graph.pairs) != len(graph.predicate_scores):
        raise InputError(f"has {len(graph.pairs)} pairs but {len(graph.predicate_scores)} rows of scores")
    if min(graph.scores.min(initial=0), graph.predicate_scores.min(initial=0)) < 0:
        raise InputError("has a negative score; scores are multiplied, so logits must become probabilities first")
    parsing.check_labels(graph.labels, len(split.vocabulary.objects), "label")
    parsing.check_box_rows(graph.pairs, len(graph.boxes), "pair")
    repeats = np.bincount(graph.pairs[:, 0] * len(graph.boxes) + graph.pairs[:, 1])
    if repeats.max(initial=0) > 1:
        raise InputError(f"lists the pair {list(divmod(int(repeats.argmax()), len(graph.boxes)))} more than once")
    if not task.boxes_given:
        parsing.check_boxes(graph.boxes, *record.size, predicted=True)
    elif len(graph.boxes):
        if len(graph.boxes) != len(record.boxes):
            raise InputError(f"has {len(graph.boxes)} boxes, but in {task} they are the {len(record.boxes)} true ones")
        # A model may hand them back clipped or rounded.
        predicted, true = (box_ops.clip(boxes.astype(float), *record.size) for boxes in (graph.boxes, record.boxes))
        moved = np.flatnonzero((box_ops.iou(predicted, true) < MATCH_IOU) & (abs(predicted - true).max(1) > 2))
        if len(moved):
            raise InputError(f"box {moved[0]} is not true box {moved[0]}; in {task} they keep their order and pixels")


def _refuse_custom_prediction(graph: Prediction) -> None:
    """For an image keyed by its position: that file sorts boxes by confidence, and pairs by predicate score alone."""
    pairs = graph.pairs
    if len(pairs) < 6 or pairs.max() >= len(graph.scores) or len(pairs) != len(graph.predicate_scores):
        return

    def falls(values: np.ndarray) -> bool:
        return bool((values[1:] <= values[:-1] * (1 + 1e-4)).all())

    if falls(graph.scores) and falls(graph.predicate_scores[:, 1:].max(1)) and not falls(graph.best_triplet_scores()):
        raise InputError(
            "looks like SGB's custom_prediction.json, which is keyed by position, has boxes at the network's scale "
            "and does not rank by triplet score; `sgg predict` writes a file that can be scored"
        )


def _withhold_past(pairs: int, result: Result) -> None:
    """A list that was cut to fewer than K pairs would give too low a recall at K."""

    def reads_past_cut(name: str) -> bool:
        _, _, k = name.partition("@")
        return name != "mAP@0.5" and (not k or int(k) > pairs)

    result["metrics"] |= {name: None for name in result["metrics"] if reads_past_cut(name)}
    result["per_predicate"] = {name: row for name, row in result["per_predicate"].items() if not reads_past_cut(name)}
    result["pairs_cut_to"] = pairs
