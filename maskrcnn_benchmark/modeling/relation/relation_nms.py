"""Relation NMS, with which PE-Net (Zheng et al., CVPR 2023) is tested in PredCls and SGCls.

Two boxes are alike if they have the same label and overlap well. Two pairs conflict if their subjects are alike and
their objects are too. No two pairs in conflict may have the same predicate.
"""

import heapq
from dataclasses import replace

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.prediction import Prediction

CONFLICT_IOU = 0.6


def relation_nms(prediction: Prediction) -> Prediction:
    """Give each pair a predicate that no pair in conflict with it has. The result is not ranked.

    The predicates that a pair would have preferred get a score of 0, so that its best foreground score is that of the
    predicate it was given. A pair that loses them all is dropped.
    """
    overlapping = box_ops.iou(prediction.boxes[:, None], prediction.boxes[None]) >= CONFLICT_IOU
    alike = overlapping & (prediction.labels[:, None] == prediction.labels)  # [N, N]
    has_duplicate = alike.sum(1) > 1
    contested = np.flatnonzero(has_duplicate[prediction.pairs].any(1))
    foreground = prediction.predicate_scores[contested, 1:]
    if not len(contested) or not np.isfinite(foreground).all():  # a NaN must reach the check that reports it
        return prediction

    allowed = _settle_conflicts(prediction.pairs[contested], foreground, alike)
    given_score = allowed.max(1, keepdims=True)
    scores = prediction.predicate_scores.copy()
    scores[contested, 1:] = np.where(foreground >= given_score, allowed, foreground)
    lost_all = foreground.any(1) & ~allowed.any(1)
    kept = np.ones(len(scores), dtype=bool)
    kept[contested[lost_all]] = False
    return replace(prediction, predicate_scores=scores).with_pairs(np.flatnonzero(kept))


def _settle_conflicts(pairs: np.ndarray, foreground: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """The [P, R - 1] `foreground` scores of the [P, 2] pairs, with 0 where a rival was given the predicate.

    The pair with the highest score that is still allowed is given that predicate, then the next pair, and so on.
    """
    allowed = foreground.copy()
    duplicates = [np.flatnonzero(row) for row in alike]
    row_of = np.full(alike.shape, -1)  # [N, N] by subject and object; -1 where they are not one of the pairs
    row_of[pairs[:, 0], pairs[:, 1]] = np.arange(len(pairs))

    # heapq pops the lowest, so scores are negated.
    queue = [(-score, row) for row, score in enumerate(allowed.max(1).tolist())]
    heapq.heapify(queue)
    while queue:
        negated_score, row = heapq.heappop(queue)
        predicate = allowed[row].argmax()
        score = float(allowed[row, predicate])
        if score == 0:
            continue
        if score < -negated_score:  # it lost its best predicate while it waited
            heapq.heappush(queue, (-score, row))
            continue
        subject, object_ = pairs[row]
        rivals = row_of[duplicates[subject][:, None], duplicates[object_]]
        allowed[rivals[(rivals >= 0) & (rivals != row)], predicate] = 0
    return allowed
