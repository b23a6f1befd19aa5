"""Ranked triplets, and the true relations that they recall."""

from dataclasses import dataclass

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import RANKS, Prediction

MATCH_IOU = 0.5
LIST_LENGTH = max(RANKS)  # no metric reads further down a ranked list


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
        np.put_along_axis(triplet_scores, weaker_predicates, -1.0, axis=1)

    best = _top(triplet_scores.ravel())
    best_rows, best_columns = np.divmod(best, triplet_scores.shape[1])
    return Triplets(pairs[best_rows], best_columns + 1), triplet_scores[best_rows, best_columns]


def _top(scores: np.ndarray) -> np.ndarray:
    """The positions of the LIST_LENGTH highest scores, best first; ties keep their order."""
    candidates = np.arange(len(scores))
    if len(scores) > LIST_LENGTH:
        lowest_kept = np.partition(scores, -LIST_LENGTH)[-LIST_LENGTH]
        candidates = np.flatnonzero(scores >= lowest_kept)
    order = np.argsort(-scores[candidates], kind="stable")
    return candidates[order[:LIST_LENGTH]]


class Matcher:
    """Compares one image's predicted objects with the true ones, once for all its lists of triplets."""

    def __init__(self, record: ImageRecord, prediction: Prediction):
        predicted_boxes = prediction.boxes.astype(np.float32)  # single precision, as in the reference evaluators
        self.overlap = box_ops.iou(record.boxes[:, None], predicted_boxes[None])  # [true, predicted]
        self.same_label = record.labels[:, None] == prediction.labels  # [true, predicted]
        matches = self.same_label & (self.overlap >= MATCH_IOU)

        self._subject_matches = matches[record.relations[:, 0]]  # [M, N]
        self._object_matches = matches[record.relations[:, 1]]  # [M, N]
        self._true_predicates = record.relations[:, 2]  # [M]

    def on_pair(self, triplets: Triplets) -> np.ndarray:
        """[M, K] whether each of the K triplets has the two objects of each true relation."""
        has_subject = self._subject_matches.take(triplets.pairs[:, 0], axis=1)
        has_object = self._object_matches.take(triplets.pairs[:, 1], axis=1)
        return has_subject & has_object

    def ranks(self, triplets: Triplets) -> np.ndarray:
        """[M] where in the list each true relation is first recalled, from 0; LIST_LENGTH if nowhere."""
        hits = self.on_pair(triplets) & (self._true_predicates[:, None] == triplets.predicates)  # [M, K]
        positions = np.arange(len(triplets.predicates))
        return np.where(hits, positions, LIST_LENGTH).min(1, initial=LIST_LENGTH)
