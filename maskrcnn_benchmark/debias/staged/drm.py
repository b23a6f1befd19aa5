"""DRM's knowledge transfer (Li et al., Leveraging Predicate and Triplet Learning for SGG, CVPR 2024).

The two classifiers of a trained DRM head learn again, from fewer pairs of the common predicates and from synthetic
features of the rare ones.
"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.distributed import global_sum, rank, world_size
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Count, Setup
from maskrcnn_benchmark.debias.losses.base import ModelInTraining, RelationLoss, balancing_rates
from maskrcnn_benchmark.debias.staged.base import (
    STAGED_METHODS,
    FinalStage,
    ImageOutputs,
    StagedMethod,
    Workshop,
    new_linear_layers,
)
from maskrcnn_benchmark.debias.staged.drm_features import FeatureSource, Kinds
from maskrcnn_benchmark.structures.annotations import rarest_of_each_pair
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_CLASSIFIERS = ("head.predicate_branch.classifier.", "head.triplet_branch.classifier.")
_KEEP_POWER = 0.9


@STAGED_METHODS.register("drm", title="DRM transfer")
class KnowledgeTransfer(StagedMethod):
    """Retrains DRM's classifiers from fresh weights, with synthetic features for the rare predicates.

    A rare triplet borrows from the nearest `donors` common ones that have `donor_examples` relations. `pairing` sorted
    is the release's, which joins a predicate's features with those of some other triplet.
    """

    trains = "output_layers"
    has_loss = True

    def __init__(
        self,
        *,
        donors: Count = 100,
        donor_examples: Count = 64,
        max_examples: Count = 1000,
        pairing: Literal["aligned", "sorted"] = "aligned",
    ):
        self.donors = donors
        self.donor_examples = donor_examples
        self.max_examples = max_examples
        self.pairing = pairing

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if not hasattr(setup.head, "classify") or setup.fusion != "sum":
            raise InputError("STAGES.NAME drm retrains the classifiers of DRMPredictor, with PRIOR_FUSION sum")

    def prepare(self, workshop: Workshop) -> FinalStage:
        return FinalStage(weights=new_linear_layers(workshop.first_model().weights, _CLASSIFIERS, workshop.rng))

    def build_loss(self, stats: DatasetStats, model: ModelInTraining) -> RelationLoss:
        return TransferLoss(stats, model.head, self)


def repeat_factors(counts: np.ndarray) -> np.ndarray:
    """[R] f: the harmonic median of the [R] counts over each count. It is 0 for a predicate that never occurs."""
    occurs = counts > 0
    middle = 1 / np.median(1 / counts[occurs])
    return np.where(occurs, middle / counts.clip(min=1), 0)


class TransferLoss(RelationLoss):
    """Cross-entropy over the unrelated pairs, a thinned sample of the related ones, and synthetic ones."""

    keep_rates: Tensor  # [R] of the real pairs
    listed: Tensor  # [entries, 3] what is drawn in an epoch: the predicate, its kind, and the triplet's kind
    num_images: Tensor  # of an epoch
    seed: Tensor  # of the list's order

    def __init__(self, stats: DatasetStats, head: Any, method: KnowledgeTransfer):
        super().__init__()
        self.method = method
        self.classify = head.classify
        self.part_widths = head.part_widths
        self.sources = nn.ModuleList(FeatureSource() for _ in self.part_widths)  # the predicate's two parts come first
        self.register_buffer("keep_rates", torch.ones(stats.vocabulary.num_predicates))
        self.register_buffer("listed", torch.zeros(0, 3, dtype=torch.int64))
        self.register_buffer("num_images", torch.tensor(1))
        self.register_buffer("seed", torch.tensor(0))

    def prepare(self, workshop: Workshop) -> None:
        counts = workshop.stats.predicate_counts.numpy()
        images = workshop.first_model().collect(workshop.split, lambda outputs: _examples(outputs, counts))
        triplets = np.concatenate([of_image for of_image, _ in images])
        if not len(triplets):
            raise InputError(f"{workshop.split.name}: has no relation between two boxes")
        self.fit(triplets, np.concatenate([features for _, features in images]), workshop.rng)
        self.num_images.fill_(int(np.count_nonzero(workshop.split.relations.counts)))
        self.seed.fill_(int(workshop.rng.integers(2**31)))

    def fit(self, triplets: np.ndarray, features: np.ndarray, rng: np.random.Generator) -> None:
        """From [M, 3] subject class, object class and predicate, and the [M, width] features of those relations."""
        predicates = triplets[:, 2]
        counts = np.bincount(predicates, minlength=len(self.keep_rates))
        factors = repeat_factors(counts)
        alpha = 1 - 1 / factors.clip(min=1)  # [R] above 0 for the tail
        rates = balancing_rates(torch.from_numpy(counts), among=np.flatnonzero(counts), power=_KEEP_POWER)
        self.keep_rates = F.pad(rates[1:], (1, 0), value=1)

        present, predicate_kinds = np.unique(predicates, return_inverse=True)
        of_predicates = Kinds(predicate_kinds, alpha[present], alpha[present] == 0, len(counts), has_empty_donor=True)
        distinct, triplet_kinds, sizes = np.unique(triplets, axis=0, return_inverse=True, return_counts=True)
        triplet_alpha = alpha[distinct[:, 2]]
        is_donor = (triplet_alpha == 0) & (sizes >= self.method.donor_examples)
        of_triplets = Kinds(triplet_kinds.ravel(), triplet_alpha, is_donor, self.method.donors, has_empty_donor=False)

        parts = np.hsplit(features, np.cumsum(self.part_widths)[:-1])
        kinds_of_parts = (of_predicates, of_predicates, of_triplets, of_triplets)
        for source, part, kinds in zip(self.sources, parts, kinds_of_parts, strict=True):
            assert isinstance(source, FeatureSource)
            source.fit(part, kinds, self.method.max_examples, rng)

        copies = np.floor((factors[predicates] - 1).clip(min=0) + rng.random(len(predicates))).astype(np.int64)
        entries = np.column_stack([predicates, of_predicates.of_examples, of_triplets.of_examples])
        self.listed = torch.from_numpy(entries.repeat(copies, axis=0))

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        is_kept = targets.draws <= self.keep_rates[targets.predicates]
        total = (F.cross_entropy(output.predicate_logits, targets.predicates, reduction="none") * is_kept).sum()
        entries = self.listed[self._entries_of_step(targets.step, targets.num_images)]
        if len(entries):
            features, predicates = self.synthesise(entries)
            total = total + F.cross_entropy(self.classify(features).float(), predicates, reduction="sum")

        num_rows = global_sum(is_kept.sum() + len(entries)).clamp(min=1)
        num_pairs = global_sum(torch.ones_like(targets.draws).sum())
        return total / num_rows * num_pairs / max(len(is_kept), 1)  # the trainer weighs by this process's pairs

    def synthesise(self, entries: Tensor) -> tuple[Tensor, Tensor]:
        """[K, width] features and their [K] predicates, for [K, 3] entries of the list."""
        predicates, predicate_kinds, triplet_kinds = entries.T
        if self.method.pairing == "sorted":
            predicates, predicate_kinds, triplet_kinds = entries.sort(0).values.T
        kinds_of_parts = (predicate_kinds, predicate_kinds, triplet_kinds, triplet_kinds)
        parts = [source(kinds) for source, kinds in zip(self.sources, kinds_of_parts, strict=True)]
        return torch.cat(parts, 1), predicates

    def _entries_of_step(self, step: int, batch_size: int) -> Tensor:
        """This process's rows of the list. An epoch of images takes the whole list once, in a new order."""
        length, num_images, seed = len(self.listed), int(self.num_images), int(self.seed)
        first, end = (done * batch_size * length // num_images for done in (step - 1, step))
        epochs, offsets = np.divmod(np.arange(first + rank(), end, world_size()), max(length, 1))
        rows = np.zeros_like(offsets)
        for epoch in np.unique(epochs):
            order = np.random.default_rng([seed, epoch]).permutation(length)
            rows[epochs == epoch] = order[offsets[epochs == epoch]]
        return to_device(rows, self.listed.device)


def _examples(outputs: ImageOutputs, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[M, 3] triplets and their [M, width] features. A pair with several predicates counts for its rarest."""
    relation_rows, pair_rows = outputs.annotated
    kept = rarest_of_each_pair(outputs.record.relations[relation_rows], counts)
    triplets = np.column_stack(outputs.record.triplets())[relation_rows[kept]]
    return triplets, outputs.features[pair_rows[kept]].astype(np.float16)
