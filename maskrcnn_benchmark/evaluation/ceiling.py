"""The most that any relation model could recall with a set of detections."""

from collections.abc import Iterable

import numpy as np

from maskrcnn_benchmark.evaluation.matching import MATCH_IOU
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.prediction import Detections


def best_recall(split: Split, detections: Iterable[Detections], keep_labels: bool) -> dict[str, float]:
    """R and mR if every relation between two detected objects were recalled. A head may also correct the labels."""
    if not len(split.relations.rows):
        return {"R": 0.0, "mR": 0.0}
    recalls = []
    sums = np.zeros(split.vocabulary.num_predicates)
    images = np.zeros(split.vocabulary.num_predicates)
    for record, found in zip(split, detections, strict=True):
        if len(record.relations):
            matches = box_ops.iou(record.boxes[:, None], found.boxes[None]) >= MATCH_IOU  # [true, detected]
            matches &= (record.labels[:, None] == found.labels) | (not keep_labels)
            subjects, objects, predicates = record.relations.T
            first, second = matches[subjects], matches[objects]
            recalled = first.sum(1) * second.sum(1) > (first & second).sum(1)  # by two different detections
            counts = np.bincount(predicates, minlength=len(sums))
            recalls.append(recalled.mean())
            sums += np.bincount(predicates, recalled, len(sums)) / counts.clip(min=1)
            images += counts > 0
    return {"R": float(np.mean(recalls)), "mR": float((sums / images.clip(min=1))[1:].mean())}
