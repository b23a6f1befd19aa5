"""COCO's mAP at IoU 0.5. The COCO libraries hold every detection as a Python dict until the end; this streams."""

import numpy as np

from maskrcnn_benchmark.evaluation.matching import MATCH_IOU
from maskrcnn_benchmark.evaluation.precision import RankedHits
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import Prediction

_MAX_PER_IMAGE_AND_CLASS = 100
_RECALL_LEVELS = np.linspace(0, 1, 101)


class DetectionEvaluator:
    """Collects the detected objects of each image, then gives their mAP."""

    def __init__(self, num_classes: int):
        self._num_classes = num_classes
        self._true_counts = np.zeros(num_classes, dtype=int)
        self._ranked = RankedHits()

    def add(self, record: ImageRecord, prediction: Prediction, image: int) -> None:
        self._true_counts += np.bincount(record.labels, minlength=self._num_classes)
        kept = _best_of_each_class(prediction)
        labels = prediction.labels[kept]
        hits = _hits(prediction.boxes[kept], labels, record)
        self._ranked.add(image, labels, prediction.scores[kept], hits)

    def mean_average_precision(self) -> float | None:
        """The mean over the classes that have a true box, or None if none has."""
        average_precisions = []
        for precision, true_count in zip(self._ranked.curves(self._num_classes), self._true_counts, strict=True):
            if true_count:
                recall = np.arange(1, len(precision) + 1) / true_count
                precision = np.append(precision, 0)  # for the levels of recall that are never reached
                average_precisions.append(precision[np.searchsorted(recall, _RECALL_LEVELS)].mean())
        if not average_precisions:
            return None
        return float(np.mean(average_precisions))


def _best_of_each_class(prediction: Prediction) -> np.ndarray:
    """The rows of the detections that count, sorted by class and then by falling score."""
    order = np.lexsort((-prediction.scores, prediction.labels))
    labels = prediction.labels[order]
    class_starts = np.searchsorted(labels, labels)
    rank_in_class = np.arange(len(order)) - class_starts
    return order[rank_in_class < _MAX_PER_IMAGE_AND_CLASS]


def _hits(boxes: np.ndarray, labels: np.ndarray, record: ImageRecord) -> np.ndarray:
    """[N] whether each detection finds a true box of its class.

    Each detection in turn claims the free true box that it overlaps most; of equals, as in COCO, the last.
    """
    detections, truths = np.nonzero(labels[:, None] == record.labels)
    overlaps = box_ops.iou(boxes[detections].astype(np.float64), record.boxes[truths].astype(np.float64))
    candidates = np.lexsort((-truths, -overlaps, detections))
    candidates = candidates[overlaps[candidates] >= MATCH_IOU]

    hits = np.zeros(len(boxes), dtype=bool)
    claimed = set()
    for detection, truth in zip(detections[candidates].tolist(), truths[candidates].tolist(), strict=True):
        if not hits[detection] and truth not in claimed:
            hits[detection] = True
            claimed.add(truth)
    return hits
