"""The Open Images relation metrics, as PySGG computes them."""

import numpy as np

from maskrcnn_benchmark.evaluation.matching import MATCH_IOU, Matcher, Triplets, unconstrained_triplets
from maskrcnn_benchmark.evaluation.precision import RankedHits
from maskrcnn_benchmark.evaluation.recall import Metrics
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import Prediction

_PREDICATES_PER_PAIR = 2
_MIN_SCORE = 1e-5


class OpenImagesEvaluator:
    def __init__(self, num_predicates: int):
        self._true_counts = np.zeros(num_predicates, dtype=int)
        self._recalled = 0
        self._ranked = {"rel": RankedHits(), "phr": RankedHits()}

    def add(self, record: ImageRecord, graph: Prediction, matcher: Matcher, image: int) -> None:
        """The image must have a relation."""
        triplets, scores = unconstrained_triplets(graph, _PREDICATES_PER_PAIR)
        kept = scores > _MIN_SCORE
        triplets, scores = Triplets(triplets.pairs[kept], triplets.predicates[kept]), scores[kept]
        self._true_counts += np.bincount(record.relations[:, 2], minlength=len(self._true_counts))
        self._recalled += int((matcher.ranks(triplets) < 50).sum())

        # All of the following are [true relation, triplet].
        subjects, objects = (np.ix_(record.relations[:, end], triplets.pairs[:, end]) for end in (0, 1))
        alike = matcher.same_label[subjects] & matcher.same_label[objects]
        alike &= record.relations[:, 2:] == triplets.predicates
        true_phrases = box_ops.enclosing(*record.boxes[record.relations[:, :2].T])
        phrases = box_ops.enclosing(*graph.boxes.astype(np.float32)[triplets.pairs.T])
        overlaps = {
            "rel": np.minimum(matcher.overlap[subjects], matcher.overlap[objects]),
            "phr": box_ops.iou(true_phrases[:, None], phrases[None]),
        }
        for kind, overlap in overlaps.items():
            overlap = overlap * alike
            close = np.flatnonzero(overlap.max(0) > MATCH_IOU)
            # Only the first triplet to pick a relation hits it; later ones do not try the next best.
            _, first = np.unique(overlap.argmax(0)[close], return_index=True)
            self._ranked[kind].add(image, triplets.predicates, scores, np.isin(np.arange(len(scores)), close[first]))

    def per_predicate(self) -> dict[str, np.ndarray]:
        counts = np.maximum(self._true_counts, 1)
        return {
            f"AP_{kind}": (np.array([curve.sum() for curve in ranked.curves(len(counts))]) / counts)[1:]
            for kind, ranked in self._ranked.items()
        }

    def metrics(self) -> Metrics:
        shares = self._true_counts[1:] / self._true_counts.sum()
        recall, precision = self._recalled / self._true_counts.sum(), self.per_predicate()
        weighted = {f"wm{name}": values @ shares for name, values in precision.items()}
        plain = {f"m{name}": values.mean() for name, values in precision.items()}
        return {
            "R@50": recall,
            **weighted,
            **plain,
            "score_wtd": 0.2 * recall + 0.4 * sum(weighted.values()),
            "score_unweighted": 0.2 * recall + 0.4 * sum(plain.values()),
        }
