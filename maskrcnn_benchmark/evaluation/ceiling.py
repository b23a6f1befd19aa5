"""The most that any relation model could recall with a set of detections."""

from collections.abc import Iterable

import numpy as np

from maskrcnn_benchmark.evaluation.matching import MATCH_IOU
from maskrcnn_benchmark.evaluation.outcomes import Outcomes
from maskrcnn_benchmark.evaluation.recall import Recalls
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Protocol, Split
from maskrcnn_benchmark.structures.prediction import Detections


def best_recall(split: Split, detections: Iterable[Detections], keep_labels: bool) -> dict[str, float]:
    """R and mR if every relation between two detected objects were recalled.

    Without `keep_labels` a detection of any class will do, since a head may correct the labels.
    """
    if not len(split.relations.rows):
        return {"R": 0.0, "mR": 0.0}
    outcomes = Outcomes.before_any_image(split)
    found = [_can_be_recalled(record, each, keep_labels) for record, each in zip(split, detections, strict=True)]
    outcomes.ranks[np.concatenate(found)] = 0
    estimates = Recalls(outcomes, len(split), ["head"] * len(split.vocabulary.predicates)).estimates(Protocol.VG)
    return {name: estimate.value for name in ("R", "mR") if (estimate := estimates[f"{name}@100"])}


def _can_be_recalled(record: ImageRecord, detections: Detections, keep_labels: bool) -> np.ndarray:
    """[M] whether each relation is between two detected objects."""
    matches = box_ops.iou(record.boxes[:, None], detections.boxes[None]) >= MATCH_IOU  # [true, detected]
    if keep_labels:
        matches &= record.labels[:, None] == detections.labels
    return both_found(record.relations, matches)


def both_found(relations: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """[M] whether two different detections match the subject and the object, given the [true, detected] matches."""
    subjects, objects, _ = relations.T
    subject_matches = matches[subjects]  # [M, detected]
    object_matches = matches[objects]
    matching_pairs = subject_matches.sum(1) * object_matches.sum(1)
    self_pairs = (subject_matches & object_matches).sum(1)
    return matching_pairs > self_pairs
