"""Ranked triplets, and the true relations that they recall."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import RANKS, Prediction

MATCH_IOU = 0.5
_NEAR_IOU = 0.45  # a little less, for rounding and for the IoU without the +1
LIST_LENGTH = max(RANKS)  # no metric reads further down a ranked list
NOT_OFFERED = -1.0  # the score of a predicate that is no guess at all, unlike one that scores 0
_OPEN_IMAGES_PREDICATES_PER_PAIR = 2
_OPEN_IMAGES_MIN_SCORE = 1e-5


class Matching(StrEnum):
    """How predicted objects are matched with true ones."""

    MANY_TO_ONE = "many_to_one"  # Scene-Graph-Benchmark's: every box that overlaps a true one well stands for it
    ONE_TO_ONE = "one_to_one"  # Lorenz et al. (2024): only the best does, so a duplicate buys no second guess


@dataclass(frozen=True)
class Triplets:
    """A ranked list of K triplets, best first."""

    pairs: np.ndarray  # [K, 2] the subject's and the object's row among the predicted boxes
    predicates: np.ndarray  # [K]


def constrained_triplets(prediction: Prediction, rows: np.ndarray | slice = slice(LIST_LENGTH)) -> Triplets:
    """The list under the graph constraint: each pair in `rows`, in order, with its best foreground predicate."""
    best_predicates = prediction.predicate_scores[rows, 1:].argmax(1) + 1
    return Triplets(prediction.pairs[rows], best_predicates)


def unconstrained_triplets(prediction: Prediction, per_pair: int | None = None) -> tuple[Triplets, np.ndarray]:
    """The list without the graph constraint, and its [K] scores.

    It holds the best combinations of a pair and a predicate. Only the best `per_pair` predicates of a pair compete.
    """
    rows: np.ndarray | slice = slice(None)
    if len(prediction.pairs) > LIST_LENGTH:
        # The best K triplets all belong to the K pairs whose best triplets score highest.
        rows = np.sort(_top(prediction.best_triplet_scores()))
    pairs = prediction.pairs[rows]
    predicate_scores = prediction.predicate_scores[rows, 1:]
    triplet_scores = prediction.pair_scores()[rows, None] * predicate_scores  # [P, R - 1]
    if per_pair is not None:
        weaker_predicates = np.argsort(-predicate_scores, axis=1, kind="stable")[:, per_pair:]
        np.put_along_axis(triplet_scores, weaker_predicates, NOT_OFFERED, axis=1)

    best = _top(triplet_scores.ravel())
    best = best[triplet_scores.ravel()[best] >= 0]
    best_rows, best_columns = np.divmod(best, triplet_scores.shape[1])
    return Triplets(pairs[best_rows], best_columns + 1), triplet_scores[best_rows, best_columns]


def open_images_triplets(prediction: Prediction) -> tuple[Triplets, np.ndarray]:
    """The list of the Open Images protocol, and its [K] scores."""
    triplets, scores = unconstrained_triplets(prediction, _OPEN_IMAGES_PREDICATES_PER_PAIR)
    kept = scores > _OPEN_IMAGES_MIN_SCORE
    return Triplets(triplets.pairs[kept], triplets.predicates[kept]), scores[kept]


def _top(scores: np.ndarray) -> np.ndarray:
    """The positions of the LIST_LENGTH highest scores, best first; ties keep their order."""
    candidates = np.arange(len(scores))
    if len(scores) > LIST_LENGTH:
        lowest_kept = np.partition(scores, -LIST_LENGTH)[-LIST_LENGTH]
        candidates = np.flatnonzero(scores >= lowest_kept)
    order = np.argsort(-scores[candidates], kind="stable")
    return candidates[order[:LIST_LENGTH]]


def overlaps(true_boxes: np.ndarray, boxes: np.ndarray, matching: Matching) -> np.ndarray:
    """[true, predicted] IoUs. As in its own code, the one-to-one protocol's have no +1 on widths and heights."""
    if matching is Matching.ONE_TO_ONE:
        far_edges = np.array([0, 0, 1, 1])
        true_boxes, boxes = true_boxes - far_edges, boxes - far_edges
    return box_ops.iou(true_boxes[:, None], boxes[None])


def object_matches(overlap: np.ndarray, same_label: np.ndarray, matching: Matching) -> np.ndarray:
    """[true, predicted] whether each predicted object stands for each true one. Both arrays have that shape too."""
    if matching is Matching.MANY_TO_ONE or not same_label.size:
        return same_label & (overlap >= MATCH_IOU)
    # Each prediction picks its best true object, which keeps the best of those. The losers get no second choice.
    overlap = same_label * overlap
    is_picked = (overlap.argmax(0) == np.arange(len(overlap))[:, None]) & (overlap > MATCH_IOU)
    picked = np.flatnonzero(is_picked.any(1))
    matches = np.zeros_like(same_label)
    matches[picked, (overlap * is_picked)[picked].argmax(1)] = True
    return matches


class Matcher:
    """Compares one image's predicted objects with the true ones, once for all its lists of triplets."""

    def __init__(
        self, record: ImageRecord, prediction: Prediction, matching: Matching, overlap: np.ndarray | None = None
    ):
        """`overlap` has the [true, predicted] IoUs of masks, where those count in place of the boxes."""
        self.record = record
        self.prediction = prediction
        self.boxes = prediction.boxes.astype(np.float32)  # single precision, as in the reference evaluators
        self.overlap = overlaps(record.boxes, self.boxes, matching) if overlap is None else overlap
        self.same_label = record.labels[:, None] == prediction.labels  # [true, predicted]
        self.matches = object_matches(self.overlap, self.same_label, matching)  # [true, predicted]
        self._subject_matches = self.matches[record.relations[:, 0]]  # [M, N]
        self._object_matches = self.matches[record.relations[:, 1]]  # [M, N]

    def on_pair(self, pairs: np.ndarray) -> np.ndarray:
        """[M, K] whether each of the [K, 2] predicted pairs has the two objects of each true relation."""
        has_subject = self._subject_matches.take(pairs[:, 0], axis=1)
        has_object = self._object_matches.take(pairs[:, 1], axis=1)
        return has_subject & has_object

    def hits(self, triplets: Triplets) -> np.ndarray:
        """[M, K] whether each of the K triplets recalls each true relation."""
        return self.on_pair(triplets.pairs) & (self.record.relations[:, 2:] == triplets.predicates)

    def ranks(self, triplets: Triplets) -> np.ndarray:
        """[M] where in the list each true relation is first recalled, from 0; LIST_LENGTH if nowhere."""
        positions = np.arange(len(triplets.predicates))
        return np.where(self.hits(triplets), positions, LIST_LENGTH).min(1, initial=LIST_LENGTH)


def pairs_near_truth(record: ImageRecord, prediction: Prediction, boxes_given: bool) -> np.ndarray:
    """[K, 2] the pairs that a metric may read wherever they rank: those with the boxes of a true relation.

    Labels play no part, since a model that is narrowed to some classes numbers them otherwise than its input does.
    """
    if len(prediction.pairs) <= LIST_LENGTH:
        return prediction.pairs
    is_near = box_ops.iou(record.boxes[:, None], prediction.boxes[None]) >= _NEAR_IOU  # [true, predicted]
    if boxes_given:
        np.fill_diagonal(is_near, True)  # an empty box overlaps nothing
    subjects, objects, _ = record.relations.T
    return np.argwhere(is_near[subjects].T @ is_near[objects])
