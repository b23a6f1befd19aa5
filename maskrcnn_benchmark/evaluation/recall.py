"""The Visual Genome metrics: R, mR, zR, their unconstrained forms, A and F."""

from typing import Any

import numpy as np

from maskrcnn_benchmark.evaluation.groups import GROUP_NAMES, PredicateGroups
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH, Matcher, constrained_triplets, unconstrained_triplets
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import RANKS, Prediction

Metrics = dict[str, float | None]
_LISTS = ("", "ng-")  # with and without the graph constraint


class RecallEvaluator:
    """Keeps sums only. Arrays of recalls are [list, K]."""

    def __init__(self, num_predicates: int, boxes_given: bool, zero_shot: ZeroShot | None):
        self.zero_shot = zero_shot
        self.images = self.zero_shot_images = self.relations = 0
        self._recall = np.zeros((len(_LISTS), len(RANKS)))
        self._zero_shot_recall = np.zeros_like(self._recall)
        self._predicate_recall = np.zeros((num_predicates, *self._recall.shape))
        self._predicate_images = np.zeros(num_predicates, dtype=int)
        self._accuracy_hits: np.ndarray | None = np.zeros(len(RANKS)) if boxes_given else None

    def add(self, record: ImageRecord, graph: Prediction, matcher: Matcher) -> None:
        """The image must have a relation."""
        lists = constrained_triplets(graph), unconstrained_triplets(graph)[0]
        recalled = np.stack([matcher.ranks(triplets) for triplets in lists], 1)[..., None] < RANKS  # [M, list, K]
        self.images += 1
        self.relations += len(recalled)
        self._recall += recalled.sum(0) / len(recalled)

        predicates = record.relations[:, 2]
        counts = np.bincount(predicates, minlength=len(self._predicate_images))
        np.add.at(self._predicate_recall, predicates, recalled / counts[predicates, None, None])
        self._predicate_images += counts > 0

        if self.zero_shot is not None and len(unseen := recalled[self.zero_shot(record)]):
            self.zero_shot_images += 1
            self._zero_shot_recall += unseen.sum(0) / len(unseen)

        if graph.is_cut and not graph.has_annotated_pairs:
            self._accuracy_hits = None
        if self._accuracy_hits is not None:
            annotated = np.flatnonzero(graph.is_annotated(record.relations))[:LIST_LENGTH]
            self._accuracy_hits += (matcher.ranks(constrained_triplets(graph, annotated))[:, None] < RANKS).sum(0)

    @property
    def present(self) -> np.ndarray:
        """[P] whether each foreground predicate has a true relation."""
        return self._predicate_images[1:] > 0

    def per_predicate(self) -> dict[str, Any]:
        recall = self._predicate_recall[1:] / np.maximum(self._predicate_images[1:], 1)[:, None, None]
        return {
            f"{prefix}R@{k}": recall[:, row, column]
            for row, prefix in enumerate(_LISTS)
            for column, k in enumerate(RANKS)
        }

    def metrics(self, groups: PredicateGroups) -> Metrics:
        per_predicate, letters = self.per_predicate(), np.array(groups.letters)
        metrics: Metrics = {}
        for column, k in enumerate(RANKS):
            for row, prefix in enumerate(_LISTS):
                recall, mean_recall = self._recall[row, column] / self.images, per_predicate[f"{prefix}R@{k}"].mean()
                metrics[f"{prefix}R@{k}"], metrics[f"{prefix}mR@{k}"] = recall, mean_recall
                metrics[f"{prefix}F@{k}"] = 2 * recall * mean_recall / (recall + mean_recall) if recall else 0.0
                unseen = self._zero_shot_recall[row, column]
                metrics[f"{prefix}zR@{k}"] = unseen / self.zero_shot_images if self.zero_shot_images else None
            if self._accuracy_hits is not None:
                metrics[f"A@{k}"] = self._accuracy_hits[column] / self.relations
            subsets = {"present": self.present, **{name: letters == letter for letter, name in GROUP_NAMES.items()}}
            for name, chosen in subsets.items():
                metrics[f"{name}-mR@{k}"] = per_predicate[f"R@{k}"][chosen].mean() if chosen.any() else None
        return metrics
