"""Making one object of the copies of a box.

A model that gives each triplet its own boxes can offer one pair of objects any number of times. The graph constraint
and one-to-one matching mean what they say only once those copies are merged.

Details:
    - Boxes are merged only in SGDet. Merging applies to answers, to other programs' tables, and to any image in which
      no box is in two pairs.
    - From the most confident box down, each box absorbs those of its class with an IoU of at least 0.7.
    - A pair then keeps its first place, and the predicate that it has there. Its later predicates count only in the
      `ng-` metrics.
    - If another program's pairs share their objects, only boxes with the same corners, label and score are merged.
      SGTR's output has such copies.
    - A detector's own duplicates are not merged. `--matching one_to_one` stops those from counting twice.
"""

from dataclasses import replace

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import RANKS, Prediction

COPY_IOU = 0.7  # from which two boxes of one class are one object


def has_own_boxes(prediction: Prediction) -> bool:
    """Whether no box is in two pairs. The best few pairs of shared objects may be so by chance."""
    fewest_pairs = min(RANKS) if prediction.is_cut else 2
    if len(prediction.pairs) < fewest_pairs:
        return False
    subjects, objects = prediction.pairs.T
    return bool(np.bincount(np.append(subjects, objects[objects != subjects])).max() == 1)


def near_copies(prediction: Prediction) -> np.ndarray:
    """[N] the box that stands for each: the first, by confidence and then by rank, that is like it and no copy."""
    count = len(prediction.boxes)
    first_use = np.full(count, prediction.pairs.size)
    np.minimum.at(first_use, prediction.pairs.ravel(), np.arange(prediction.pairs.size))
    originals = np.arange(count)
    rows = np.lexsort((first_use, -prediction.scores, prediction.labels))
    while len(rows):  # in each round, the first box that is left of every class takes its copies
        labels, boxes = prediction.labels[rows], prediction.boxes[rows]
        firsts = np.searchsorted(labels, labels)
        is_taken = box_ops.iou(boxes, boxes[firsts]) >= COPY_IOU
        is_taken[firsts] = True  # an empty box overlaps nothing
        originals[rows[is_taken]] = rows[firsts[is_taken]]
        rows = rows[~is_taken]
    return originals


def exact_copies(prediction: Prediction) -> np.ndarray:
    """[N] the first row that has each box's corners, label and score. SGTR needs such copies to repeat a pair."""
    count = len(prediction.boxes)
    if len(prediction.pairs) >= count * (count - 1) or len(np.unique(prediction.scores)) == count:
        return np.arange(count)  # a model that scores all pairs takes each box for an object
    rows = np.column_stack([prediction.boxes, prediction.labels, prediction.scores])
    _, firsts, groups = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return firsts[groups.ravel()]


def merged(prediction: Prediction, originals: np.ndarray) -> Prediction:
    """The prediction in which each box is replaced by its original, with one row for each pair."""
    kept, merged_into = np.unique(originals, return_inverse=True)
    result = with_objects_merged(prediction, kept, merged_into)
    # A copy's lower confidence goes into its row, so that each triplet keeps its score.
    before, after = prediction.pair_scores(), result.pair_scores()
    shares = np.divide(before, after, out=np.ones_like(before), where=after > 0).clip(min=1e-30)
    return one_row_for_each_pair(replace(result, predicate_scores=result.predicate_scores * shares[:, None]))


def with_objects_merged(prediction: Prediction, kept: np.ndarray, merged_into: np.ndarray) -> Prediction:
    """Only the `kept` objects, among which `merged_into` [N] gives each object's place. The pairs keep their rows."""
    boxes, labels, scores = prediction.boxes[kept], prediction.labels[kept], prediction.scores[kept]
    return replace(prediction, boxes=boxes, labels=labels, scores=scores, pairs=merged_into[prediction.pairs])


def one_row_for_each_pair(prediction: Prediction) -> Prediction:
    """A pair keeps its first place, and the best predicate that it has there. Later rows only add lesser guesses."""
    codes = prediction.pairs[:, 0] * len(prediction.boxes) + prediction.pairs[:, 1]
    order = np.argsort(codes, kind="stable")
    is_first = np.diff(codes[order], prepend=-1) > 0
    if is_first.all():
        return prediction
    starts = np.flatnonzero(is_first)
    scores = prediction.predicate_scores[order]  # [P, R], by pair
    below_best = scores[starts, 1:].max(1, keepdims=True) * (1 - 1e-9)
    best_of_rows = np.maximum(scores[starts], np.minimum(np.maximum.reduceat(scores, starts), below_best))
    by_rank = np.argsort(order[starts])
    return replace(prediction, pairs=prediction.pairs[order[starts][by_rank]], predicate_scores=best_of_rows[by_rank])


def first_rows(rows: np.ndarray) -> np.ndarray:
    """The positions of the rows that repeat no earlier one, in order."""
    return np.sort(np.unique(rows, axis=0, return_index=True)[1])


def on_given_boxes(prediction: Prediction, record: ImageRecord) -> Prediction:
    """For PredCls and SGCls: each object moves to the row of the nearest true box, which keeps its first label."""
    if not len(prediction.boxes) or not len(record.boxes):
        return prediction
    predicted, true = (box_ops.clip(boxes, *record.size) for boxes in (prediction.boxes, record.boxes))
    distances = abs(predicted[:, None] - true).max(2)  # [N, true]
    boxes, labels = record.boxes.astype(np.float64), np.zeros_like(record.labels)
    rows = []
    for box, label, distance in zip(prediction.boxes, prediction.labels, distances, strict=True):
        # Annotations repeat boxes. Of equals, one with this label goes first, and then one that is still free.
        row = np.lexsort((labels != 0, record.labels != label, distance))[0]
        rows.append(row)
        if not labels[row] or distance[row] > abs(boxes[row] - true[row]).max():
            boxes[row] = box  # the furthest stays, for the check that it is the true one
        labels[row] = labels[row] or label
    pairs = np.array(rows)[prediction.pairs]
    return replace(prediction, boxes=boxes, labels=labels, scores=np.ones(len(labels)), pairs=pairs)
