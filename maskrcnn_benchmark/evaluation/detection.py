"""COCO's mAP at IoU 0.5. The COCO libraries hold every detection as a Python dict until the end; this streams."""

import numpy as np

from maskrcnn_benchmark.evaluation.matching import MATCH_IOU
from maskrcnn_benchmark.evaluation.precision import RankedHits
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import Prediction

_PER_IMAGE_AND_CLASS = 100
_RECALL_LEVELS = np.linspace(0, 1, 101)


class DetectionEvaluator:
    def __init__(self, num_classes: int):
        self._true_counts = np.zeros(num_classes, dtype=int)
        self._ranked = RankedHits()

    def add(self, record: ImageRecord, graph: Prediction, image: int) -> None:
        self._true_counts += np.bincount(record.labels, minlength=len(self._true_counts))
        order = np.lexsort((-graph.scores, graph.labels))
        labels = graph.labels[order]
        order = order[np.arange(len(order)) - np.searchsorted(labels, labels) < _PER_IMAGE_AND_CLASS]
        labels = graph.labels[order]

        rows, truths = np.nonzero(labels[:, None] == record.labels)
        overlap = box_ops.iou(graph.boxes[order[rows]].astype(np.float64), record.boxes[truths].astype(np.float64))
        # Each detection in turn claims the free true box that it overlaps most; of equals, as in COCO, the last.
        candidates = np.lexsort((-truths, -overlap, rows))
        candidates = candidates[overlap[candidates] >= MATCH_IOU]
        hits, claimed = np.zeros(len(order), dtype=bool), set()
        for row, truth in zip(rows[candidates].tolist(), truths[candidates].tolist(), strict=True):
            if not hits[row] and truth not in claimed:
                hits[row] = True
                claimed.add(truth)
        self._ranked.add(image, labels, graph.scores[order], hits)

    def mean_average_precision(self) -> float | None:
        averages = []
        for precision, count in zip(self._ranked.curves(len(self._true_counts)), self._true_counts, strict=True):
            if count:
                recall = np.arange(1, len(precision) + 1) / count
                averages.append(np.append(precision, 0)[np.searchsorted(recall, _RECALL_LEVELS)].mean())
        return float(np.mean(averages)) if averages else None
