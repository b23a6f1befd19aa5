"""Ranked triplets, and the true relations that they recall."""

from dataclasses import dataclass

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import RANKS, Prediction

MATCH_IOU = 0.5
LIST_LENGTH = max(RANKS)


@dataclass(frozen=True)
class Triplets:
    """Best first."""

    pairs: np.ndarray  # [T, 2] rows of the graph's boxes
    predicates: np.ndarray  # [T]


def constrained_triplets(graph: Prediction, rows: np.ndarray | slice = slice(LIST_LENGTH)) -> Triplets:
    """Each pair's best foreground predicate, in the order given."""
    return Triplets(graph.pairs[rows], graph.predicate_scores[rows, 1:].argmax(1) + 1)


def unconstrained_triplets(graph: Prediction, per_pair: int | None = None) -> tuple[Triplets, np.ndarray]:
    """The best combinations of a pair and a predicate, and their scores. `per_pair` limits each pair's share."""
    # The best K triplets all belong to the K pairs with the best best triplet.
    rows = np.sort(_top(graph.best_triplet_scores())) if len(graph.pairs) > LIST_LENGTH else slice(None)
    predicate_scores = graph.predicate_scores[rows, 1:]
    scores = graph.pair_scores()[rows, None] * predicate_scores
    if per_pair is not None:
        np.put_along_axis(scores, np.argsort(-predicate_scores, axis=1, kind="stable")[:, per_pair:], -1.0, axis=1)
    best = _top(scores.ravel())
    row, column = np.divmod(best, scores.shape[1])
    return Triplets(graph.pairs[rows][row], column + 1), scores.ravel()[best]


def _top(scores: np.ndarray) -> np.ndarray:
    """The positions of the LIST_LENGTH highest scores, best first; ties keep their order."""
    candidates = np.arange(len(scores))
    if len(scores) > LIST_LENGTH:
        candidates = np.flatnonzero(scores >= np.partition(scores, -LIST_LENGTH)[-LIST_LENGTH])
    return candidates[np.argsort(-scores[candidates], kind="stable")[:LIST_LENGTH]]


class Matcher:
    """Compares one image's predicted objects with the true ones, once for all its lists."""

    def __init__(self, record: ImageRecord, graph: Prediction):
        self.relations = record.relations
        # [true, predicted]. Single precision, as in the reference evaluators.
        self.overlap = box_ops.iou(record.boxes[:, None], graph.boxes.astype(np.float32)[None])
        self.same_label = record.labels[:, None] == graph.labels
        found = self.same_label & (self.overlap >= MATCH_IOU)
        self._subjects, self._objects = found[self.relations[:, 0]], found[self.relations[:, 1]]

    def on_pair(self, triplets: Triplets) -> np.ndarray:
        """[M, T] whether each triplet has the two objects of each true relation."""
        return self._subjects[:, triplets.pairs[:, 0]] & self._objects[:, triplets.pairs[:, 1]]

    def ranks(self, triplets: Triplets) -> np.ndarray:
        """[M] where in the list each true relation is first recalled; LIST_LENGTH if nowhere."""
        hits = self.on_pair(triplets) & (self.relations[:, 2:] == triplets.predicates)
        return np.where(hits, np.arange(hits.shape[1]), LIST_LENGTH).min(1, initial=LIST_LENGTH)
