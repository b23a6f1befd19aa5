"""Scoring a file of predictions from any model."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import h5py
import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.evaluation.evaluator import Evaluator, check_evaluable
from maskrcnn_benchmark.evaluation.formats.h5_predictions import StoredPredictions
from maskrcnn_benchmark.evaluation.formats.json_predictions import read_json_predictions
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH, MATCH_IOU, Matching
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.image_keys import BOXES_COMPARED, Keys, check_not_mixed_up, keys_of_images
from maskrcnn_benchmark.structures.prediction import Prediction

logger = logging.getLogger(__name__)

_MarkedPredictions = Iterator[tuple[str, Prediction | InputError, ResultMarks]]  # with each image's id
_ROUNDING = 2  # pixels by which a model may move a box that it was given


@dataclass
class _Scoring:
    """What one pass through a predictions file has found."""

    evaluator: Evaluator
    marks: ResultMarks
    shortest_cut: int = LIST_LENGTH
    best_boxes: dict[str, np.ndarray] = field(default_factory=dict)  # [N, 4] for every key of the file
    faults: dict[str, str] = field(default_factory=dict)  # by key, for the images of the split


def evaluate_file(
    split: Split,
    path: Path,
    task: Task,
    zero_shot: ZeroShot | None,
    matching: Matching,
    passed_over: dict[str, int] | None = None,
) -> Result:
    """The metrics of a predictions file, the marks that it carries, and the outcomes, for comparing it with others.

    Predictions for images outside the split are passed over, so that a subset can be scored. `passed_over` gains
    their number. Every image of the split must be scored, since the figures of a part would be taken for the whole's.
    """
    check_evaluable(split, task, matching)
    ids: Keys = split.ids.tolist()
    scoring = _score(Evaluator(split, task, zero_shot, matching=matching), path, ids)
    keys = keys_of_images(split, scoring.best_boxes)
    if None not in keys and keys != ids:  # only the whole file shows that it has other keys
        logger.info(f"{path}: has other keys than the ids of {split.name}, and is matched by file name or number")
        scoring = _score(Evaluator(split, task, zero_shot, matching=matching), path, keys)
    with blame(path):
        _refuse_faults(scoring.faults)
        if None in keys:
            _refuse_missing(split, keys, scoring)
        check_not_mixed_up(split, keys, scoring.best_boxes)

    if passed_over is not None:
        passed_over["predictions for other images"] = len(scoring.best_boxes) - len(split)
        if task is not Task.DETECTION:
            passed_over["images without relations"] = int((split.relations.counts == 0).sum())
    result = replace(scoring.evaluator.result(), marks=scoring.marks)
    if task is Task.DETECTION:
        return result
    result = replace(result, outcomes=scoring.evaluator.outcomes.to_text())
    return _cut_to(scoring.shortest_cut, result) if scoring.shortest_cut < LIST_LENGTH else result


def _score(evaluator: Evaluator, path: Path, keys: Keys) -> _Scoring:
    """Give the evaluator the prediction under each image's key."""
    split, task = evaluator.split, evaluator.task
    row_of = {key: row for row, key in enumerate(keys)}
    predictions, marks = _read(path, split, task)
    scoring = _Scoring(evaluator, marks)
    bar = progress(predictions, "Scoring", len(split), "image")
    for position, (key, prediction, image_marks) in enumerate(bar):
        with blame(path), blame(f"image {key}"):
            if key in scoring.best_boxes:
                raise InputError("is given twice")
            if key == str(position) and isinstance(prediction, Prediction):
                _refuse_custom_prediction(prediction)
        scoring.best_boxes[key] = _best_boxes(prediction)
        if key not in row_of:
            continue
        try:
            if isinstance(prediction, InputError):
                raise prediction
            _check_prediction(prediction, split[row_of[key]], split, task)
        except InputError as error:
            scoring.faults[key] = str(error)
            continue
        evaluator.add(row_of[key], prediction)
        scoring.marks = scoring.marks.together_with(image_marks)
        if prediction.is_cut:
            scoring.shortest_cut = min(scoring.shortest_cut, len(prediction.pairs))
    return scoring


def _best_boxes(prediction: Prediction | InputError) -> np.ndarray:
    """[N, 4] the most confident boxes, by which an image is recognised."""
    if isinstance(prediction, InputError) or len(prediction.boxes) != len(prediction.scores):
        return np.zeros((0, 4), np.float32)
    order = np.argsort(-prediction.scores, kind="stable")
    return prediction.boxes[order[:BOXES_COMPARED]].astype(np.float32)


def _refuse_missing(split: Split, keys: Keys, scoring: _Scoring) -> None:
    missing = [image_id for image_id, key in zip(split.ids.tolist(), keys, strict=True) if key is None]
    hint = ""
    if len(missing) == len(split) and "0" in scoring.best_boxes:
        hint = "; its keys are positions, as in SGB's custom_prediction.json, and must be image ids"
    raise InputError(f"has no prediction for image {first_few(missing)}{hint}")


def _refuse_faults(faults: dict[str, str]) -> None:
    if faults:
        key, cause = next(iter(faults.items()))
        others = f"\n{len(faults):,} images have a fault: {first_few(list(faults), 20)}" if len(faults) > 1 else ""
        raise InputError(f"image {key}: {cause}{others}")


def _read(path: Path, split: Split, task: Task) -> tuple[_MarkedPredictions, ResultMarks]:
    """The predictions in the split's vocabulary, and the marks of the whole file. JSON marks each image instead."""
    if not (path.is_file() and h5py.is_hdf5(path)):
        return read_json_predictions(path, split.vocabulary, task), ResultMarks()
    stored = StoredPredictions(path)
    if stored.task is not task:
        raise InputError(f"{path}: holds {stored.task} predictions, not {task}")
    with blame(split.name):
        split.vocabulary.translation(stored.vocabulary)  # refuses other class names
    predictions = (
        (image_id, prediction.translated(stored.vocabulary, split.vocabulary), ResultMarks())
        for image_id, prediction in stored
    )
    return predictions, stored.marks.of_subset(len(split))


def _check_prediction(prediction: Prediction, record: ImageRecord, split: Split, task: Task) -> None:
    num_boxes = len(prediction.boxes)
    num_pairs = len(prediction.pairs)
    if not num_boxes == len(prediction.labels) == len(prediction.scores):
        raise InputError(
            f"has {num_boxes} boxes, {len(prediction.labels)} labels and {len(prediction.scores)} box scores"
        )
    parsing.check_box_count(num_boxes)
    if num_pairs != len(prediction.predicate_scores):
        raise InputError(f"has {num_pairs} pairs but {len(prediction.predicate_scores)} rows of scores")
    if prediction.scores.min(initial=0) < 0 or prediction.predicate_scores.min(initial=0) < 0:
        raise InputError("has a negative score; scores are multiplied, so logits must become probabilities first")
    parsing.check_labels(prediction.labels, len(split.vocabulary.objects), "label")
    parsing.check_box_rows(prediction.pairs, num_boxes, "pair")
    _check_no_pair_repeats(prediction.pairs, num_boxes)
    if not task.boxes_given:
        parsing.check_boxes(prediction.boxes, record.width, record.height, predicted=True)
    elif num_boxes:
        _check_are_true_boxes(prediction.boxes, record, task)


def _check_no_pair_repeats(pairs: np.ndarray, num_boxes: int) -> None:
    subjects, objects = pairs.T
    counts = np.bincount(subjects * num_boxes + objects)
    if counts.max(initial=0) > 1:
        subject, object_ = divmod(int(counts.argmax()), num_boxes)
        raise InputError(f"lists the pair [{subject}, {object_}] more than once")


def _check_are_true_boxes(boxes: np.ndarray, record: ImageRecord, task: Task) -> None:
    """Refuse other boxes than the given ones. A model may hand them back clipped or rounded."""
    if len(boxes) != len(record.boxes):
        raise InputError(f"has {len(boxes)} boxes, but in {task} they are the {len(record.boxes)} true ones")
    predicted = box_ops.clip(boxes.astype(float), record.width, record.height)
    true = box_ops.clip(record.boxes.astype(float), record.width, record.height)
    overlaps_too_little = box_ops.iou(predicted, true) < MATCH_IOU
    is_beyond_rounding = abs(predicted - true).max(1) > _ROUNDING
    moved = np.flatnonzero(overlaps_too_little & is_beyond_rounding)
    if len(moved):
        raise InputError(f"box {moved[0]} is not true box {moved[0]}; in {task} they keep their order and pixels")


def _refuse_custom_prediction(prediction: Prediction) -> None:
    """Refuse SGB's custom_prediction.json, which sorts boxes by score and pairs by predicate score alone."""
    pairs = prediction.pairs
    if len(pairs) < 6:  # so few may be in that order by chance
        return
    if pairs.max() >= len(prediction.scores) or len(pairs) != len(prediction.predicate_scores):
        return  # a later check names the fault
    if (
        _is_descending(prediction.scores)
        and _is_descending(prediction.predicate_scores[:, 1:].max(1))
        and not _is_descending(prediction.best_triplet_scores())
    ):
        raise InputError(
            "looks like SGB's custom_prediction.json, which is keyed by position, has boxes at the network's scale "
            "and does not rank by triplet score; `sgg predict` writes a file that can be scored"
        )


def _is_descending(scores: np.ndarray) -> bool:
    return bool((scores[1:] <= scores[:-1] * (1 + 1e-4)).all())


def _cut_to(num_pairs: int, result: Result) -> Result:
    """The result without the metrics that would be too low, since the lists were cut to `num_pairs`."""
    metrics = {name: None if _reads_past(num_pairs, name) else value for name, value in result.metrics.items()}
    by_size = result.by_size
    if num_pairs < result.main_rank:
        by_size = {size: figures | {f"R@{result.main_rank}": None} for size, figures in by_size.items()}
    per_predicate = {name: values for name, values in result.per_predicate.items() if not _reads_past(num_pairs, name)}
    return replace(result, metrics=metrics, per_predicate=per_predicate, by_size=by_size, pairs_cut_to=num_pairs)


def _reads_past(num_pairs: int, metric: str) -> bool:
    if metric == "mAP@0.5":
        return False
    if "@" not in metric:  # Open Images' average precisions read the whole list
        return True
    _, k = metric.split("@")
    return int(k) > num_pairs
