"""The most that any relation model could recall with a set of detections."""

from collections.abc import Iterable

import numpy as np

from maskrcnn_benchmark.evaluation.matching import MATCH_IOU
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.prediction import Detections


def best_recall(split: Split, detections: Iterable[Detections], keep_labels: bool) -> dict[str, float]:
    """R and mR if every relation between two detected objects were recalled.

    Without `keep_labels` a detection of any class will do, since a head may correct the labels.
    """
    if not len(split.relations.rows):
        return {"R": 0.0, "mR": 0.0}
    num_predicates = split.vocabulary.num_predicates
    image_recalls = []
    recall_sums = np.zeros(num_predicates)  # [R] over the images that have the predicate
    image_counts = np.zeros(num_predicates)  # [R]
    for record, image_detections in zip(split, detections, strict=True):
        if not len(record.relations):
            continue
        can_be_recalled = _can_be_recalled(record, image_detections, keep_labels)
        image_recalls.append(can_be_recalled.mean())

        _, _, predicates = record.relations.T
        true_counts = np.bincount(predicates, minlength=num_predicates)
        recalled_counts = np.bincount(predicates, weights=can_be_recalled, minlength=num_predicates)
        recall_sums += recalled_counts / true_counts.clip(min=1)
        image_counts[true_counts > 0] += 1
    predicate_recalls = recall_sums / image_counts.clip(min=1)
    return {"R": float(np.mean(image_recalls)), "mR": float(predicate_recalls[1:].mean())}


def _can_be_recalled(record: ImageRecord, detections: Detections, keep_labels: bool) -> np.ndarray:
    """[M] whether two different detections match the subject and the object of each relation."""
    matches = box_ops.iou(record.boxes[:, None], detections.boxes[None]) >= MATCH_IOU  # [true, detected]
    if keep_labels:
        matches &= record.labels[:, None] == detections.labels
    subjects, objects, _ = record.relations.T
    subject_matches = matches[subjects]  # [M, detected]
    object_matches = matches[objects]
    matching_pairs = subject_matches.sum(1) * object_matches.sum(1)
    self_pairs = (subject_matches & object_matches).sum(1)
    return matching_pairs > self_pairs
