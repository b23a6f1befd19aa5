"""What a model predicts for one image."""

from dataclasses import dataclass, replace

import numpy as np

from maskrcnn_benchmark.structures.vocabulary import Vocabulary

RANKS = (20, 50, 100)  # the K of R@K


@dataclass(frozen=True)
class Detections:
    boxes: np.ndarray  # [N, 4]
    labels: np.ndarray  # [N]
    scores: np.ndarray  # [N]


@dataclass(frozen=True)
class Prediction:
    boxes: np.ndarray  # [N, 4], in the original image's pixels
    labels: np.ndarray  # [N]
    scores: np.ndarray  # [N]
    pairs: np.ndarray  # [M, 2] subject row, object row; best first
    predicate_scores: np.ndarray  # [M, R], background first
    is_cut: bool = False  # pairs were dropped from the end of the list
    has_annotated_pairs: bool = False  # although cut, it kept every annotated pair
    object_features: np.ndarray | None = None  # [N, F] on request
    pair_features: np.ndarray | None = None  # [M, D]

    def pair_scores(self) -> np.ndarray:
        """[M] subject confidence x object confidence, in double precision."""
        scores = self.scores.astype(np.float64)
        return scores[self.pairs[:, 0]] * scores[self.pairs[:, 1]]

    def best_triplet_scores(self) -> np.ndarray:
        """[M] the score of each pair's best foreground predicate, times both confidences."""
        return self.pair_scores() * self.predicate_scores[:, 1:].max(1)

    def with_pairs(self, rows: np.ndarray) -> "Prediction":
        features = None if self.pair_features is None else self.pair_features[rows]
        return replace(
            self, pairs=self.pairs[rows], predicate_scores=self.predicate_scores[rows], pair_features=features
        )

    def by_confidence(self) -> "Prediction":
        """The same graph with its most confident object first."""
        order = np.argsort(-self.scores, kind="stable")
        objects = self.boxes[order], self.labels[order], self.scores[order]
        return Prediction(*objects, order.argsort()[self.pairs], self.predicate_scores)

    def ranked(self) -> "Prediction":
        return self.with_pairs(np.argsort(-self.best_triplet_scores(), kind="stable"))

    def top(self, count: int, relations: np.ndarray | None = None) -> "Prediction":
        """The first `count` pairs, and those of `relations` that rank lower."""
        kept = np.arange(len(self.pairs)) < count
        if relations is not None:
            kept |= self.is_annotated(relations)
        if kept.all():
            return self
        return replace(self.with_pairs(np.flatnonzero(kept)), is_cut=True, has_annotated_pairs=relations is not None)

    def is_annotated(self, relations: np.ndarray) -> np.ndarray:
        """[M] whether each pair is one of `relations`, whose rows must refer to the same boxes."""
        count = max(len(self.boxes), relations[:, :2].max(initial=-1) + 1)  # a failed prediction may have no boxes
        annotated = np.zeros((count, count), dtype=bool)
        annotated[relations[:, 0], relations[:, 1]] = True
        return annotated[self.pairs[:, 0], self.pairs[:, 1]]

    def translated(self, source: Vocabulary, target: Vocabulary) -> "Prediction":
        if source == target:
            return self
        objects, predicates = source.translation(target)
        scores = self.predicate_scores[:, np.argsort(predicates)]
        return replace(self, labels=objects[self.labels], predicate_scores=scores)
