"""Recall by the size of the true objects."""

import numpy as np

from maskrcnn_benchmark.evaluation.recall import Recalls
from maskrcnn_benchmark.runs.result import Metrics
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Split

_SIZE_NAMES = ("small", "medium", "large")
# COCO's limits, as shares of a typical image of COCO, so that a photograph's resolution plays no part.
_SIZE_LIMITS = np.array([32**2, 96**2]) / (640 * 480)


def recall_by_size(split: Split, recalls: Recalls, is_found: np.ndarray) -> dict[str, Metrics]:
    """For each size, its relations and their recall, and its objects and the share of them that were found.

    `is_found` has an entry for each of the split's N boxes. Images without relations are left out, as in every recall.
    """
    image_areas = split.sizes.astype(np.float64).prod(1)[split.boxes.images]  # [N]
    object_sizes = np.digitize(box_ops.area(split.boxes.rows.astype(np.float64)) / image_areas, _SIZE_LIMITS)  # [N]
    box_rows = split.relations.rows[:, :2] + split.boxes.starts[split.relations.images, None]  # [M, 2]
    relation_sizes = object_sizes[box_rows].min(1)  # [M]
    is_scored = split.relations.counts[split.boxes.images] > 0  # [N]
    recall_name, is_recalled = recalls.main_recall(split.protocol)

    by_size: dict[str, Metrics] = {}
    for size, name in enumerate(_SIZE_NAMES):
        relations = relation_sizes == size
        objects = is_scored & (object_sizes == size)
        by_size[name] = {
            "relations": int(relations.sum()),
            recall_name: recalls.share(is_recalled, split.protocol, among=relations),
            "objects": int(objects.sum()),
            "objects_found": float(is_found[objects].mean()) if objects.any() else None,
        }
    return by_size
