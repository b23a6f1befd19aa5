"""The Visual Genome metrics: R, mR, zR, their unconstrained forms, A and F."""

import numpy as np

from maskrcnn_benchmark.evaluation.groups import GROUP_NAMES, PredicateGroups
from maskrcnn_benchmark.evaluation.matching import (
    LIST_LENGTH,
    Matcher,
    Triplets,
    constrained_triplets,
    unconstrained_triplets,
)
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import RANKS, Prediction

Metrics = dict[str, float | None]
_RANKS = np.array(RANKS)
_NO_ROWS = np.zeros(0, np.int64)


class RecallEvaluator:
    """Collects the recalls of each image, then gives the metrics. It keeps sums only."""

    def __init__(self, num_predicates: int, boxes_given: bool, zero_shot: ZeroShot | None):
        self.zero_shot = zero_shot
        self.images = 0
        self.zero_shot_images = 0
        self.relations = 0
        self._num_predicates = num_predicates
        self._predicate_images = np.zeros(num_predicates, dtype=int)  # [R] how many images have each predicate
        self._constrained = _RecallSums(num_predicates)
        self._unconstrained = _RecallSums(num_predicates)
        self._sums_by_prefix = {"": self._constrained, "ng-": self._unconstrained}
        self._accuracy_hits = np.zeros(len(RANKS))
        self._has_accuracy = boxes_given

    def add(self, record: ImageRecord, prediction: Prediction, matcher: Matcher) -> None:
        """Count one image, which must have a relation."""
        predicates = record.relations[:, 2]
        predicate_counts = np.bincount(predicates, minlength=self._num_predicates)
        alike = predicate_counts[predicates, None]  # [M, 1] how many relations have each one's predicate
        unseen = _NO_ROWS if self.zero_shot is None else self.zero_shot(record).nonzero()[0]

        self.images += 1
        self.relations += len(predicates)
        self._predicate_images += predicate_counts > 0
        if len(unseen):
            self.zero_shot_images += 1

        constrained = constrained_triplets(prediction)
        unconstrained, _ = unconstrained_triplets(prediction)
        self._constrained.add(_recalled(matcher, constrained), predicates, alike, unseen)
        self._unconstrained.add(_recalled(matcher, unconstrained), predicates, alike, unseen)

        # A@K ranks the annotated pairs alone, so it needs every one of them.
        if prediction.is_cut and not prediction.has_annotated_pairs:
            self._has_accuracy = False
        if self._has_accuracy:
            annotated = np.flatnonzero(prediction.is_annotated(record.relations))[:LIST_LENGTH]
            self._accuracy_hits += _recalled(matcher, constrained_triplets(prediction, annotated)).sum(0)

    def per_predicate(self) -> dict[str, np.ndarray]:
        """The [R - 1] recalls of the foreground predicates, under names such as R@20 and ng-R@20."""
        image_counts = np.maximum(self._predicate_images[1:], 1)
        recalls = {}
        for prefix, sums in self._sums_by_prefix.items():
            for column, k in enumerate(RANKS):
                recalls[f"{prefix}R@{k}"] = sums.by_predicate[1:, column] / image_counts
        return recalls

    def metrics(self, groups: PredicateGroups) -> Metrics:
        per_predicate = self.per_predicate()
        subsets = {"present": self._predicate_images[1:] > 0}  # masks of the foreground predicates
        for letter, name in GROUP_NAMES.items():
            subsets[name] = np.array(groups.letters) == letter

        metrics: Metrics = {}
        for column, k in enumerate(RANKS):
            for prefix, sums in self._sums_by_prefix.items():
                recall = sums.overall[column] / self.images
                mean_recall = per_predicate[f"{prefix}R@{k}"].mean()
                zero_shot_recall = sums.zero_shot[column] / self.zero_shot_images if self.zero_shot_images else None
                metrics[f"{prefix}R@{k}"] = recall
                metrics[f"{prefix}mR@{k}"] = mean_recall
                metrics[f"{prefix}F@{k}"] = _harmonic_mean(recall, mean_recall)
                metrics[f"{prefix}zR@{k}"] = zero_shot_recall
            if self._has_accuracy:
                metrics[f"A@{k}"] = self._accuracy_hits[column] / self.relations
            for name, in_subset in subsets.items():
                recalls = per_predicate[f"R@{k}"][in_subset]
                metrics[f"{name}-mR@{k}"] = recalls.mean() if len(recalls) else None
        return metrics


class _RecallSums:
    """The recalls of one kind of list, summed over images. The last axis has an entry for each of the RANKS."""

    def __init__(self, num_predicates: int):
        self.overall = np.zeros(len(RANKS))
        self.zero_shot = np.zeros(len(RANKS))
        self.by_predicate = np.zeros((num_predicates, len(RANKS)))

    def add(self, recalled: np.ndarray, predicates: np.ndarray, alike: np.ndarray, unseen: np.ndarray) -> None:
        """Add one image. `recalled` is [M, ranks], and `unseen` lists the rows that are zero-shot."""
        self.overall += recalled.sum(0) / len(recalled)
        np.add.at(self.by_predicate, predicates, recalled / alike)
        if len(unseen):
            self.zero_shot += recalled[unseen].sum(0) / len(unseen)


def _recalled(matcher: Matcher, triplets: Triplets) -> np.ndarray:
    """[M, ranks] whether each true relation is among the first 20, 50 and 100 triplets."""
    return matcher.ranks(triplets)[:, None] < _RANKS


def _harmonic_mean(recall: float, mean_recall: float) -> float:
    if recall == 0:
        return 0.0
    return 2 * recall * mean_recall / (recall + mean_recall)
