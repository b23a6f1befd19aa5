"""NICE (Li et al., The Devil is in the Labels: Noisy Label Correction for Robust Scene Graph Generation, CVPR 2022)."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.distributed import rank
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.common.registry import Between, Count, Setup
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS, FinalStage, ImageOutputs, StagedMethod, Workshop
from maskrcnn_benchmark.evaluation.groups import GROUP_NAMES, predicate_groups
from maskrcnn_benchmark.structures.annotations import Ragged, rows_by_key
from maskrcnn_benchmark.structures.statistics import DatasetStats

_BLOCK_VALUES = 1 << 24  # distances at a time
_QUANTILE_SAMPLE = 2000
_CONFIDENCE_RATE_FACTOR = 0.1
Shares = Annotated[tuple[float, ...], Between(0, 1)]


def densities(features: Tensor, quantile: float, rng: np.random.Generator) -> np.ndarray:
    """[M] for each of the [M, D] features, how many others are nearer than a cut-off.

    The cut-off is that quantile of all distances, which a sample estimates.
    """
    sample = features[rng.permutation(len(features))[:_QUANTILE_SAMPLE]]
    cut_off = torch.pdist(sample).quantile(quantile)
    block_size = max(1, _BLOCK_VALUES // len(features))
    counts = []
    for block in features.split(block_size):
        is_near = torch.cdist(block, features) < cut_off
        counts.append(is_near.sum(1) - 1)  # without the feature itself
    return torch.cat(counts).cpu().numpy()


def subsets(values: np.ndarray, count: int) -> np.ndarray:
    """[M] the subset of each value, by one-dimensional k-means. Subset 0 has the lowest values."""
    centres = np.quantile(np.unique(values), (np.arange(count) + 0.5) / count)
    for _ in range(100):
        borders = (centres[1:] + centres[:-1]) / 2
        subset = np.searchsorted(borders, values)
        sizes = np.bincount(subset, minlength=count)
        means = np.bincount(subset, weights=values, minlength=count) / sizes.clip(min=1)
        centres = np.where(sizes > 0, means, centres)
    return subset


def vote(distances: Tensor, labels: Tensor, neighbours: int, bandwidth: float) -> Tensor:
    """[M] labels by a weighted vote of the nearest `neighbours`, from [M, K] distances to K labelled candidates.

    If there are no more candidates than that, the nearest decides.
    """
    num_voters = neighbours if len(labels) > neighbours else 1
    nearest, rows = distances.topk(num_voters, largest=False)
    votes = labels[rows]  # [M, voters]
    weights = (-(nearest - nearest[:, :1]) / bandwidth).exp()  # relative to the nearest, lest all underflow
    agree = votes[:, :, None] == votes[:, None]
    support = (agree * weights[:, None]).sum(2)  # [M, voters] for each voter's label
    return votes.gather(1, support.argmax(1, keepdim=True))[:, 0]


def _frequency_groups(stats: DatasetStats) -> np.ndarray:
    """[R] 0 for a head predicate, 1 for the body and 2 for the tail. The background gets 0."""
    groups = predicate_groups(stats.vocabulary.predicates, stats.predicate_counts[1:].numpy(), "training")
    foreground = [list(GROUP_NAMES).index(letter) for letter in groups.letters]
    return np.array([0, *foreground])


def _missing_relations(outputs: ImageOutputs, thresholds: np.ndarray) -> np.ndarray:
    """[K, 3] the unannotated relations whose confidence is above their predicate's entry in the [R] thresholds."""
    rows = outputs.unannotated(overlapping=True)
    predicates = outputs.logits[rows, 1:].argmax(1) + 1
    doubt_logits = outputs.visual[rows, 0]  # as the learned_confidence loss trains them
    confidence = torch.from_numpy(-doubt_logits).sigmoid().numpy()
    relations = np.column_stack([outputs.pairs[rows], predicates])
    return relations[confidence > thresholds[predicates]]


def _annotated_features(outputs: ImageOutputs) -> np.ndarray:
    _, pair_rows = outputs.annotated
    return outputs.features[pair_rows]


@STAGED_METHODS.register("nice", title="NICE")
class NICE(StagedMethod):
    """Trains on labels to which missing relations were added, and in which noisy predicates were corrected.

    Args:
        thresholds: For head, body and tail predicates: the confidence above which an unannotated pair gets a label, so
            1 adds none. The paper lists 0.95, 0.9 and 0.6; the default is its code's.
        density_quantiles: For head, body and tail predicates: the quantile of the distances among a predicate's
            features within which others count towards a relation's density.
        num_subsets: A predicate's relations are divided by density into this many subsets. The sparsest counts as
            noisy, and the densest as clean.
        neighbours: How many of the nearest clean relations vote on the label of a noisy one.
        bandwidth: A vote weighs exp(-distance / bandwidth).

    Details:
        - A second model, which learns its own confidence, adds missing relations between overlapping boxes.
        - A relation counts as noisy if its feature in the first model lies far from the others of its predicate. It
          then takes the label of its clean neighbours.
        - The final model trains from scratch. As in the authors' code, its FREQ is counted on the original annotations.
        - As in the authors' code, the confidence model has no FREQ and a tenth of the learning rate. A head that cannot
          work without FREQ keeps it, with a warning.
        - The first model is trained in PredCls. A `STAGES.FIRST_MODEL` may have any head.
        - It needs a pair feature for every training relation, which takes 16 kB at MOTIFS' full width. It keeps them in
          a temporary file in the run's folder.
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
        self.thresholds = np.array(thresholds)
        self.density_quantiles = np.array(density_quantiles)
        self.num_subsets = num_subsets
        self.neighbours = neighbours
        self.bandwidth = bandwidth

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if not len(options["thresholds"]) == len(options["density_quantiles"]) == len(GROUP_NAMES):
            raise InputError("NICE.THRESHOLDS and NICE.DENSITY_QUANTILES need three values each: head, body and tail")
        if not setup.head.has_background:
            raise InputError("nice reads its confidence from the background's logit, which this head does not have")

    def prepare(self, workshop: Workshop) -> FinalStage:
        split = workshop.split
        group = _frequency_groups(workshop.stats)
        first = workshop.first_model()

        # Neg-NSD: add the relations that nobody annotated.
        if self.thresholds.min() < 1:
            judge = workshop.train("learned_confidence", with_frequency=False, rate_factor=_CONFIDENCE_RATE_FACTOR)
            missing = judge.collect(split, partial(_missing_relations, thresholds=self.thresholds[group]))
            split = replace(split, relations=split.relations.extended(Ragged.of(missing)))

        subjects, objects, predicates = split.relations.rows.T
        has_pair = subjects != objects  # a box's relation to itself has no feature, and keeps its label
        labels = predicates.copy()
        # Visual Genome's features take 6 GB, so they go to a file, in the one process whose result counts.
        with TemporaryFile(dir=workshop.folder) as file:
            for image_features in first.stream(split, _annotated_features):
                if rank() == 0:
                    file.write(image_features.tobytes())
            if file.tell():
                features = torch.from_numpy(np.memmap(file, np.float32, "c").reshape(has_pair.sum(), -1))
                class_pairs = split.class_pairs()[has_pair]
                labels[has_pair] = self.corrected(features, labels[has_pair], class_pairs, group, workshop)
        return FinalStage(relations=split.with_predicates(labels).relations)

    def corrected(
        self, features: Tensor, labels: np.ndarray, class_pairs: np.ndarray, group: np.ndarray, workshop: Workshop
    ) -> np.ndarray:
        """NSC: [M] new labels. A noisy relation takes the vote of the clean ones between the same two classes.

        `features` is [M, D], `labels` and `class_pairs` are [M], and `group` is [R]: head, body or tail.
        """
        device = workshop.device
        subset = self._density_subsets(features, labels, group, workshop)
        is_noisy = subset == 0
        is_clean = subset == self.num_subsets - 1

        new_labels = labels.copy()
        for rows in rows_by_key(class_pairs):
            noisy = rows[is_noisy[rows]]
            clean = rows[is_clean[rows]]
            if len(noisy) and len(clean):
                distances = torch.cdist(features[noisy].to(device), features[clean].to(device)).cpu()
                new_labels[noisy] = vote(distances, torch.from_numpy(labels[clean]), self.neighbours, self.bandwidth)
        return new_labels

    def _density_subsets(
        self, features: Tensor, labels: np.ndarray, group: np.ndarray, workshop: Workshop
    ) -> np.ndarray:
        """Pos-NSD: [M] each relation's subset by its density among those of its predicate, 0 being the sparsest.

        A predicate with too few different densities to divide is all in the densest subset.
        """
        subset = np.full(len(labels), self.num_subsets - 1)
        by_predicate = rows_by_key(labels)
        for rows in progress(by_predicate, "Finding noisy labels", len(by_predicate), "predicate"):
            if len(rows) < self.num_subsets:
                continue
            predicate = labels[rows[0]]
            quantile = float(self.density_quantiles[group[predicate]])
            density = densities(features[rows].to(workshop.device), quantile, workshop.rng)
            if len(np.unique(density)) >= self.num_subsets:
                subset[rows] = subsets(density, self.num_subsets)
        return subset
