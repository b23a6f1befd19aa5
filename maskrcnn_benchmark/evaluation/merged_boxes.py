"""OvSGTR's merging of near-duplicate true boxes (Chen et al., ECCV 2024).

With the same merging, our training set and recalls equal those of the authors' code. That code also keeps at most 100
true boxes of an image, and does not clip Visual Genome's boxes. We keep all boxes, and clip them. The published figures
are on the 14,700 or so test images that the authors' detector had not seen.
"""

from dataclasses import replace

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.subsets import related_rows

_ALIKE_IOU = 0.9


def merge_boxes(split: Split) -> tuple[Split, np.ndarray]:
    """The split with each relation moved to the boxes that stand for its own, and [N] which boxes stand for any.

    The first box that is like another stands for it, even if an earlier one stands for that box in turn. All boxes
    keep their rows, since in PredCls and SGCls a prediction goes by those.
    """
    corners = split.boxes.rows - np.array([0, 0, 1, 1], np.float32)  # its IoU has no +1 on widths and heights
    starts = split.boxes.starts
    stand_ins = np.arange(len(corners))  # [N] rows of the whole split
    for image in range(len(split)):
        rows = slice(starts[image], starts[image + 1])
        boxes, labels = corners[rows], split.labels[image]
        if len(set(labels.tolist())) < len(labels):
            alike = (labels[:, None] == labels) & (box_ops.iou(boxes[:, None], boxes[None]) > _ALIKE_IOU)
            np.fill_diagonal(alike, True)  # an empty box overlaps nothing
            stand_ins[rows] = alike.argmax(0) + starts[image]

    relations = split.relations.rows.copy()
    relations[:, :2] = stand_ins[related_rows(split)] - starts[split.relations.images, None]
    is_object = np.bincount(stand_ins, minlength=len(stand_ins)) > 0
    return replace(split, relations=replace(split.relations, rows=relations)), is_object
