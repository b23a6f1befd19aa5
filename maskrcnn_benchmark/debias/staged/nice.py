"""NICE (Li et al., The Devil is in the Labels: Noisy Label Correction for Robust Scene Graph Generation, CVPR 2022).

A confidence model adds missing relations. Then a relation that lies far from the others of its predicate, in a first
model's features, takes the label of its clean neighbours. The final model trains from scratch on the result.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.common.registry import Between, Count, Setup
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS, FinalStage, ImageOutputs, StagedMethod, Workshop
from maskrcnn_benchmark.evaluation.groups import GROUP_NAMES, predicate_groups
from maskrcnn_benchmark.structures.annotations import Ragged, rows_by_key

_BLOCK_VALUES = 1 << 24  # distances at a time
_QUANTILE_SAMPLE = 2000
_CONFIDENCE_RATE_FACTOR = 0.1
Shares = Annotated[tuple[float, ...], Between(0, 1)]


def densities(features: Tensor, quantile: float, rng: np.random.Generator) -> np.ndarray:
    """[n] how many others are nearer than that quantile of all distances, which a sample estimates."""
    sample = features[rng.permutation(len(features))[:_QUANTILE_SAMPLE]]
    cut_off = torch.pdist(sample).quantile(quantile)
    blocks = features.split(max(1, _BLOCK_VALUES // len(features)))
    return torch.cat([(torch.cdist(block, features) < cut_off).sum(1) - 1 for block in blocks]).cpu().numpy()


def subsets(values: np.ndarray, count: int) -> np.ndarray:
    """[n] one-dimensional k-means; subset 0 has the lowest values."""
    centres = np.quantile(np.unique(values), (np.arange(count) + 0.5) / count)
    for _ in range(100):
        members = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
        sizes = np.bincount(members, minlength=count)
        centres = np.where(sizes, np.bincount(members, values, count) / sizes.clip(min=1), centres)
    return members


def vote(distances: Tensor, labels: Tensor, neighbours: int, bandwidth: float) -> Tensor:
    """[n] winners, from [n, k] distances to candidates with [k] labels. Of too few, the nearest decides."""
    nearest, rows = distances.topk(neighbours if len(labels) > neighbours else 1, largest=False)
    voters, weights = labels[rows], (-(nearest - nearest[:, :1]) / bandwidth).exp()
    support = ((voters[:, :, None] == voters[:, None]) * weights[:, None]).sum(2)
    return voters.gather(1, support.argmax(1, keepdim=True))[:, 0]


@STAGED_METHODS.register("nice", title="NICE")
class NICE(StagedMethod):
    """Both lists are for head, body and tail predicates. A pair gets a label if its confidence is above `thresholds`,
    so 1 adds none. The paper lists 0.95, 0.9 and 0.6; the default is its code's.

    As in that code, the confidence model has no FREQ and a tenth of the learning rate, and the final model's FREQ is
    counted on the original annotations.
    """

    def __init__(
        self,
        *,
        thresholds: Shares = (1.0, 1.0, 0.6),
        density_quantiles: Shares = (0.125, 0.25, 0.5),
        num_subsets: Annotated[int, Between(2)] = 4,
        neighbours: Count = 3,
        bandwidth: Annotated[float, Between(1e-6)] = 200.0,
    ):
        self.thresholds, self.density_quantiles = np.array(thresholds), np.array(density_quantiles)
        self.num_subsets, self.neighbours, self.bandwidth = num_subsets, neighbours, bandwidth

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if not len(options["thresholds"]) == len(options["density_quantiles"]) == len(GROUP_NAMES):
            raise InputError("NICE.THRESHOLDS and NICE.DENSITY_QUANTILES need three values each: head, body and tail")
        if not setup.head.has_background:
            raise InputError("nice reads its confidence from the background's logit, which this head does not have")

    def prepare(self, workshop: Workshop) -> FinalStage:
        split, stats = workshop.split, workshop.stats
        letters = predicate_groups(stats.vocabulary.predicates, stats.predicate_counts[1:].numpy(), "training").letters
        group = np.array([0, *(list(GROUP_NAMES).index(letter) for letter in letters)])  # [R]

        def missing(outputs: ImageOutputs) -> np.ndarray:
            rows = outputs.unannotated(overlapping=True)
            predicates = outputs.logits[rows, 1:].argmax(1) + 1
            confidence = torch.from_numpy(-outputs.visual[rows, 0]).sigmoid().numpy()
            return np.column_stack([outputs.pairs[rows], predicates])[confidence > self.thresholds[group[predicates]]]

        first = workshop.first_model()
        if self.thresholds.min() < 1:
            judge = workshop.train("learned_confidence", with_frequency=False, rate_factor=_CONFIDENCE_RATE_FACTOR)
            added = Ragged.of(judge.collect(split, missing))
            split = replace(split, relations=split.relations.extended(added))
        features = np.concatenate(first.collect(split, lambda outputs: outputs.features[outputs.annotated[1]]))
        subjects, objects, predicates = split.relations.rows.T
        labels, has_pair = predicates.copy(), subjects != objects
        labels[has_pair] = self.corrected(
            torch.from_numpy(features), labels[has_pair], split.class_pairs()[has_pair], group, workshop
        )
        return FinalStage(split.with_predicates(labels).relations)

    def corrected(
        self, features: Tensor, labels: np.ndarray, class_pairs: np.ndarray, group: np.ndarray, workshop: Workshop
    ) -> np.ndarray:
        """[M] new labels. A predicate with too few different densities to divide is clean."""
        device, densest = workshop.device, self.num_subsets - 1
        subset, by_predicate = np.full(len(labels), densest), rows_by_key(labels)
        for rows in progress(by_predicate, "Finding noisy labels", len(by_predicate), "predicate"):
            if len(rows) >= self.num_subsets:
                quantile = float(self.density_quantiles[group[labels[rows[0]]]])
                density = densities(features[rows].to(device), quantile, workshop.rng)
                if len(np.unique(density)) >= self.num_subsets:
                    subset[rows] = subsets(density, self.num_subsets)

        new_labels = labels.copy()
        for rows in rows_by_key(class_pairs):
            noisy, clean = rows[subset[rows] == 0], rows[subset[rows] == densest]
            if len(noisy) and len(clean):
                distances = torch.cdist(features[noisy].to(device), features[clean].to(device)).cpu()
                new_labels[noisy] = vote(distances, torch.from_numpy(labels[clean]), self.neighbours, self.bandwidth)
        return new_labels
