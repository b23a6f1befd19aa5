"""The recall metrics: R, mR, zR, their unconstrained forms, F, pair and novel recall. Also A and the predicate rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskrcnn_benchmark.evaluation.groups import GROUP_NAMES
from maskrcnn_benchmark.evaluation.outcomes import NO_PAIR, Outcomes
from maskrcnn_benchmark.runs.result import Metrics
from maskrcnn_benchmark.structures.annotations import Protocol
from maskrcnn_benchmark.structures.prediction import RANKS

_OPEN_IMAGES_RANK = 50


@dataclass(frozen=True)
class Estimate:
    """A metric on a split, and how it depends on the images that happen to be in it."""

    value: float
    influence: np.ndarray  # [I] how far the value would move if each image were in the split once more


class _Cells:
    """Relations by image and by group, such as their predicate. A cell is one group's relations in one image.

    Every recall metric takes the recall within each cell, the mean over each group's cells, and then over groups.
    """

    def __init__(self, images: np.ndarray, groups: np.ndarray, num_images: int, num_groups: int):
        codes, self._cell_of = np.unique(images.astype(np.int64) * num_groups + groups, return_inverse=True)
        self._images, self._groups = np.divmod(codes, num_groups)
        self._sizes = np.bincount(self._cell_of)
        self._num_images = num_images
        self.counts = np.bincount(self._groups, minlength=num_groups)  # [G] the images that have each group

    def in_cells(self, values: np.ndarray) -> np.ndarray:
        """[cells] means of a value of each relation."""
        return np.bincount(self._cell_of, values) / self._sizes

    def in_groups(self, is_recalled: np.ndarray) -> np.ndarray:
        """[G] recalls. A group that no image has gets 0."""
        return np.bincount(self._groups, self.in_cells(is_recalled), len(self.counts)) / self.counts.clip(min=1)

    def estimate(self, is_recalled: np.ndarray, counted: np.ndarray | None = None) -> Estimate | None:
        """The mean recall of all groups, or of those in the [G] mask. None if there is nothing to average."""
        counted = np.ones(len(self.counts), bool) if counted is None else counted
        if not counted.any() or not len(self._sizes):
            return None
        means = self.in_groups(is_recalled)
        counts = self.counts[self._groups]
        # Cells lie nearer to their own mean than to the true one, so the divisor is not n but sqrt(n (n - 1)). A group
        # with one cell shows no spread at all. Its cell is measured from 0, so that any difference in it is in doubt.
        centres = np.where(counts > 1, means[self._groups], 0)
        deviations = (self.in_cells(is_recalled) - centres) / np.sqrt(counts * (counts - 1)).clip(min=1)
        influence = np.bincount(self._images, deviations * counted[self._groups], self._num_images) / counted.sum()
        return Estimate(float(means[counted].mean()), influence)


class Recalls:
    """The metrics of a split's outcomes."""

    def __init__(self, outcomes: Outcomes, num_images: int, predicate_groups: Sequence[str]):
        """`predicate_groups` says "head", "body" or "tail" of each foreground predicate."""
        self.outcomes = outcomes
        self._num_images = num_images
        self._predicate_groups = np.array(predicate_groups)
        self._ranks_by_prefix = {"": outcomes.ranks, "ng-": outcomes.unconstrained_ranks}
        self._by_predicate = _Cells(outcomes.images, outcomes.predicates - 1, num_images, len(predicate_groups))
        self._all = self._in_one_group(outcomes.images)
        self._zero_shot = self._in_one_group(outcomes.images[outcomes.is_zero_shot])
        self._pairs = self._in_one_group(outcomes.images[outcomes.stands_for_pair])

    @property
    def images(self) -> int:
        """How many have a relation."""
        return int(self._all.counts[0])

    @property
    def zero_shot_images(self) -> int:
        return int(self._zero_shot.counts[0])

    def estimates(self, protocol: Protocol) -> dict[str, Estimate | None]:
        """The protocol's recall metrics by name. One that has nothing to average is None."""
        return (self._open_images() if protocol is Protocol.OPEN_IMAGES else self._visual_genome()) | self._novel()

    def _visual_genome(self) -> dict[str, Estimate | None]:
        outcomes = self.outcomes
        subsets = {"present": self._by_predicate.counts > 0}
        subsets |= {name: self._predicate_groups == name for name in GROUP_NAMES.values()}
        estimates = {}
        for k in RANKS:
            for prefix, ranks in self._ranks_by_prefix.items():
                recall = estimates[f"{prefix}R@{k}"] = self._all.estimate(ranks < k)
                mean_recall = estimates[f"{prefix}mR@{k}"] = self._by_predicate.estimate(ranks < k)
                estimates[f"{prefix}F@{k}"] = _harmonic_mean(recall, mean_recall)
                estimates[f"{prefix}zR@{k}"] = self._zero_shot.estimate(ranks[outcomes.is_zero_shot] < k)
            estimates[f"pR@{k}"] = self._pairs.estimate(outcomes.pair_ranks[outcomes.stands_for_pair] < k)
            for name, in_subset in subsets.items():
                estimates[f"{name}-mR@{k}"] = self._by_predicate.estimate(outcomes.ranks < k, in_subset)
        return estimates

    def _open_images(self) -> dict[str, Estimate | None]:
        """Its R pools the relations of all images."""
        k, outcomes = _OPEN_IMAGES_RANK, self.outcomes
        is_recalled = outcomes.unconstrained_ranks < k
        recall = float(is_recalled.mean())
        influence = np.bincount(outcomes.images, is_recalled - recall, self._num_images) / len(is_recalled)
        return {
            f"R@{k}": Estimate(recall, influence),
            f"mR@{k}": self._by_predicate.estimate(outcomes.ranks < k),
            f"present-mR@{k}": self._by_predicate.estimate(outcomes.ranks < k, self._by_predicate.counts > 0),
        }

    def _novel(self) -> dict[str, Estimate | None]:
        """As for zR, only the ground truth is restricted. Triplets of base names use up places among the K."""
        outcomes = self.outcomes
        estimates: dict[str, Estimate | None] = {}
        subsets = {}  # [M] masks, by metric
        if outcomes.joins_novel_objects is not None:
            subsets["novel_object_R"] = outcomes.joins_novel_objects
        if outcomes.novel_predicates is not None:
            subsets["novel_relation_R"] = np.isin(outcomes.predicates, outcomes.novel_predicates)
        for name, in_subset in subsets.items():
            cells = self._in_one_group(outcomes.images[in_subset])
            estimates |= {f"{name}@{k}": cells.estimate(outcomes.ranks[in_subset] < k) for k in RANKS}
        if outcomes.novel_predicates is not None:
            is_novel = np.isin(np.arange(len(self._predicate_groups)) + 1, outcomes.novel_predicates)
            estimates |= {f"novel_mR@{k}": self._by_predicate.estimate(outcomes.ranks < k, is_novel) for k in RANKS}
        return estimates

    def main_recall(self, protocol: Protocol) -> tuple[str, np.ndarray]:
        """The name of the protocol's R at its largest K, and [M] whether that recalls each relation."""
        if protocol is Protocol.OPEN_IMAGES:
            return f"R@{_OPEN_IMAGES_RANK}", self.outcomes.unconstrained_ranks < _OPEN_IMAGES_RANK
        return f"R@{max(RANKS)}", self.outcomes.ranks < max(RANKS)

    def share(self, is_true: np.ndarray, protocol: Protocol, among: np.ndarray | slice = slice(None)) -> float | None:
        """The share of the relations, or of those in the [M] mask, averaged as the protocol's R is. None of none."""
        is_true = is_true[among]
        if not len(is_true):
            return None
        if protocol is Protocol.OPEN_IMAGES:
            return float(is_true.mean())
        return float(self._in_one_group(self.outcomes.images[among]).in_groups(is_true)[0])

    def per_predicate(self) -> dict[str, np.ndarray]:
        """The [R - 1] recalls of the foreground predicates, under names such as R@20 and ng-R@20."""
        recalls = {}
        for prefix, ranks in self._ranks_by_prefix.items():
            for k in RANKS:
                recalls[f"{prefix}R@{k}"] = self._by_predicate.in_groups(ranks < k)
        return recalls

    def accuracies(self) -> Metrics:
        return {f"A@{k}": float((self.outcomes.annotated_ranks < k).mean()) for k in RANKS}

    def predicate_rank(self) -> float | None:
        """The true predicate's place on its pair, from 0: the mean in each image and predicate, and then over those."""
        outcomes = self.outcomes
        found = outcomes.predicate_places != NO_PAIR
        if not found.any():
            return None
        images, columns = outcomes.images[found], outcomes.predicates[found] - 1
        cells = _Cells(images, columns, self._num_images, len(self._predicate_groups))
        return float(cells.in_cells(outcomes.predicate_places[found]).mean())

    def _in_one_group(self, images: np.ndarray) -> _Cells:
        return _Cells(images, np.zeros_like(images), self._num_images, num_groups=1)


def predicate_recall(outcomes: Outcomes, predicate: int, k: int) -> Estimate | None:
    """One predicate's R@k. Its influences are of those images alone that have the predicate."""
    rows = outcomes.predicates == predicate
    distinct, images = np.unique(outcomes.images[rows], return_inverse=True)
    return _Cells(images, np.zeros_like(images), len(distinct), num_groups=1).estimate(outcomes.ranks[rows] < k)


def _harmonic_mean(first: Estimate | None, second: Estimate | None) -> Estimate | None:
    if first is None or second is None or first.value == 0:
        return first
    total = first.value + second.value
    influence = 2 * (second.value**2 * first.influence + first.value**2 * second.influence) / total**2
    return Estimate(2 * first.value * second.value / total, influence)
