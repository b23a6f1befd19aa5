"""What a model predicts for one image."""

from dataclasses import dataclass, replace

import numpy as np

from maskrcnn_benchmark.structures.vocabulary import Vocabulary

RANKS = (20, 50, 100)  # the K of R@K


@dataclass(frozen=True)
class Detections:
    """The objects that a detector found in one image. A perception may give them as arrays, tensors or lists."""

    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2
    labels: np.ndarray  # [N] object classes, from 1
    scores: np.ndarray  # [N] confidence in those labels, from 0 to 1


@dataclass(frozen=True)
class Prediction:
    """One image's predicted objects, and the predicate scores of its pairs.

    A model's `predict` fills in the first five fields. Its boxes are in the sample's pixels, and given ones keep their
    order. Its pairs may be in any order. The framework then ranks them, and scales the boxes to the original image.
    """

    boxes: np.ndarray  # [N, 4] x1, y1, x2, y2
    labels: np.ndarray  # [N] object classes, from 1
    scores: np.ndarray  # [N] confidence in those labels
    pairs: np.ndarray  # [P, 2] subject row, object row; best first, once ranked
    predicate_scores: np.ndarray  # [P, R] scores of 0 or more, background first
    is_cut: bool = False  # pairs were dropped from the end of the list
    has_annotated_pairs: bool = False  # although cut, it kept every annotated pair
    object_features: np.ndarray | None = None  # [N, D] on request
    pair_features: np.ndarray | None = None  # [P, D] on request

    def pair_scores(self) -> np.ndarray:
        """[P] subject confidence x object confidence, in double precision."""
        scores = self.scores.astype(np.float64)
        return scores[self.pairs[:, 0]] * scores[self.pairs[:, 1]]

    def best_triplet_scores(self) -> np.ndarray:
        """[P] the score of each pair's best foreground predicate, times both confidences."""
        return self.pair_scores() * self.predicate_scores[:, 1:].max(1)

    def with_pairs(self, rows: np.ndarray) -> "Prediction":
        """The same objects with only these rows of the pairs, in this order."""
        features = None if self.pair_features is None else self.pair_features[rows]
        return replace(
            self, pairs=self.pairs[rows], predicate_scores=self.predicate_scores[rows], pair_features=features
        )

    def with_objects(self, is_kept: np.ndarray) -> "Prediction":
        """The same prediction with only the objects of the [N] mask, and the pairs among them."""
        among_kept = self.with_pairs(np.flatnonzero(is_kept[self.pairs].all(1)))
        new_rows = np.cumsum(is_kept) - 1
        return replace(
            among_kept,
            boxes=self.boxes[is_kept],
            labels=self.labels[is_kept],
            scores=self.scores[is_kept],
            pairs=new_rows[among_kept.pairs],
            object_features=None if self.object_features is None else self.object_features[is_kept],
        )

    def by_confidence(self) -> "Prediction":
        """The same prediction with its most confident object first."""
        order = np.argsort(-self.scores, kind="stable")
        new_rows = order.argsort()  # [N] where each object ends up
        return Prediction(
            boxes=self.boxes[order],
            labels=self.labels[order],
            scores=self.scores[order],
            pairs=new_rows[self.pairs],
            predicate_scores=self.predicate_scores,
        )

    def ranked(self) -> "Prediction":
        """The same prediction with its best pair first."""
        return self.with_pairs(np.argsort(-self.best_triplet_scores(), kind="stable"))

    def top(self, count: int, relations: np.ndarray | None = None) -> "Prediction":
        """The first `count` pairs, and those of `relations` that rank lower."""
        kept = np.arange(len(self.pairs)) < count
        if relations is not None:
            kept |= self.is_annotated(relations)
        if kept.all():
            return self
        return replace(self.with_pairs(np.flatnonzero(kept)), is_cut=True, has_annotated_pairs=relations is not None)

    def above(self, min_score: float) -> "Prediction":
        """Of a ranked prediction, the pairs whose best triplet has at least this score."""
        return self.top(int(np.count_nonzero(self.best_triplet_scores() >= min_score)))

    def is_annotated(self, relations: np.ndarray) -> np.ndarray:
        """[P] whether each pair is one of `relations`, whose rows must refer to the same boxes."""
        count = max(len(self.boxes), relations[:, :2].max(initial=-1) + 1)  # a failed prediction may have no boxes
        annotated = np.zeros((count, count), dtype=bool)
        annotated[relations[:, 0], relations[:, 1]] = True
        return annotated[self.pairs[:, 0], self.pairs[:, 1]]

    def translated(self, source: Vocabulary, target: Vocabulary) -> "Prediction":
        """The same prediction, renumbered from one vocabulary to another that has the same names."""
        if source == target:
            return self
        objects, predicates = source.translation(target)
        scores = self.predicate_scores[:, np.argsort(predicates)]
        return replace(self, labels=objects[self.labels], predicate_scores=scores)
