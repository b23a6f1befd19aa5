"""DRM's knowledge transfer (Li et al., Leveraging Predicate and Triplet Learning for SGG, CVPR 2024)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.distributed import global_sum, rank, world_size
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Count, Setup
from maskrcnn_benchmark.debias.losses.base import LEAST_RATE, ModelInTraining, RelationLoss, median_count
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS, FinalStage, ImageOutputs, StagedMethod, Workshop
from maskrcnn_benchmark.structures.annotations import rarest_of_each_pair, rows_by_key
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_CLASSIFIERS = ("head.predicate_branch.classifier.", "head.triplet_branch.classifier.")
_KEEP_POWER = 0.9
_TERMS = 16  # examples in a draw. Any number gives the covariance V'; more make the draw more nearly normal
_SHARPNESS = 2.0  # of the softmax over the donors' distances


@STAGED_METHODS.register("drm", title="DRM transfer")
class KnowledgeTransfer(StagedMethod):
    """Retrains DRM's two classifiers from fresh weights, with synthetic features for the rare predicates.

    It thins out the common predicates. A rare predicate borrows the variance of its features from the nearest common
    ones.

    Args:
        donors: A rare triplet borrows the covariance of its features from this many of the nearest common triplets.
        donor_examples: The least number of relations that a triplet needs to be a donor.
        max_examples: The most examples of a predicate or a triplet that are kept to stand for its covariance.
        pairing: `aligned` joins a predicate's synthetic features with those of a triplet that has it. `sorted` follows
            the authors' code, which joins them with those of some other triplet.

    Details:
        - It needs `DRMPredictor`. It starts at step 0, with a warm-up, from the weights of `STAGES.FIRST_MODEL`.
          Without that key, the run first trains such a model with the same config.
        - No covariance matrix is stored. A synthetic feature is the mean plus a random sum of 16 centred examples. It
          has the same mean and covariance as in the authors' code, and is nearly normal. The examples are saved in the
          stage's checkpoints.
        - If there are fewer than `DONORS` donor triplets, it takes those that there are. The authors' code stops.
        - Features are collected on all pairs of the annotated boxes, in SGDet too. They take 6 kB for each relation, in
          each process.
        - The number of synthetic rows follows the size of the training batch. The authors' code divides by that of the
          test batch.
        - Its sampling rates and covariances match the authors' code on synthetic features. A whole training step was
          not compared.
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
        return FinalStage(weights=workshop.new_linear_layers(*_CLASSIFIERS))

    def build_loss(self, stats: DatasetStats, model: ModelInTraining) -> RelationLoss:
        return TransferLoss(stats, model.head, self)


def repeat_factors(counts: np.ndarray) -> np.ndarray:
    """[R] f: the harmonic median of the [R] counts over each count. It is 0 for a predicate that never occurs."""
    occurs = counts > 0
    middle = 1 / np.median(1 / counts[occurs])
    return np.where(occurs, middle / counts.clip(min=1), 0)


@dataclass(frozen=True)
class Kinds:
    """How the M training relations fall into K kinds, which are numbered from 0 and all occur."""

    of_examples: np.ndarray  # [M]
    alpha: np.ndarray  # [K] the share of its covariance that a kind borrows. Only kinds with some are ever drawn
    is_donor: np.ndarray  # [K]
    max_donors: int  # the nearest so many lend
    has_empty_donor: bool  # one more lends a covariance of 0 from a mean of 0, as the release's background does


class FeatureSource(nn.Module):
    """Draws one part of the pair features. Its buffers are empty until `fit`. Kind K is the empty donor.

    A kind is a predicate in one branch and a triplet in the other. A rare one keeps its mean, and its covariance is
    V' = (1 - alpha) V + alpha sum(w V_d), over its donors d. The matrices would take 5 MB for each triplet, so draws
    are sums of centred examples instead.
    """

    examples: Tensor  # [rows, width] in half precision, kind after kind
    starts: Tensor  # [K + 1] each kind's first row
    sizes: Tensor  # [K + 1] its number of rows
    means: Tensor  # [K + 1, width]
    lenders: Tensor  # [K, 1 + donors] the kind itself, and then its donors
    shares: Tensor  # [K, 1 + donors] of their covariances in V'

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("examples", torch.zeros(0, dtype=torch.float16))
        for name in ("starts", "sizes", "lenders"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int64))
        for name in ("means", "shares"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, features: np.ndarray, kinds: Kinds, max_examples: int, rng: np.random.Generator) -> None:
        """`features` is [M, width]. Means come from all of them, and covariances from `max_examples` of each kind."""
        rows_of_kinds = rows_by_key(kinds.of_examples)
        means = [features[rows].mean(0, dtype=np.float64) for rows in rows_of_kinds]
        self.means = torch.from_numpy(np.stack([*means, np.zeros(features.shape[1])])).float()

        is_needed = kinds.is_donor | (kinds.alpha > 0)
        limits = np.where(is_needed, max_examples, 0)
        kept = [rng.permutation(rows)[:limit] for rows, limit in zip(rows_of_kinds, limits, strict=True)]
        zero_row = np.zeros_like(features[:1])  # the empty donor's one example
        self.examples = torch.from_numpy(np.concatenate([features[np.concatenate(kept)], zero_row])).half()
        self.sizes = torch.tensor([*(len(rows) for rows in kept), 1])
        self.starts = self.sizes.cumsum(0) - self.sizes
        self.lenders, self.shares = self._lenders(kinds)

    def _lenders(self, kinds: Kinds) -> tuple[Tensor, Tensor]:
        candidates = torch.from_numpy(np.flatnonzero(np.append(kinds.is_donor, kinds.has_empty_donor)))
        distances = torch.cdist(self.means[:-1].double(), self.means[candidates].double())  # [K, candidates]
        nearest = distances.topk(min(kinds.max_donors, len(candidates)), largest=False)
        weights = (-_SHARPNESS * nearest.values).softmax(1).float()

        alpha = torch.from_numpy(kinds.alpha).float()[:, None]
        if len(candidates) == 0:
            alpha = torch.zeros_like(alpha)
        lenders = torch.cat([torch.arange(len(alpha))[:, None], candidates[nearest.indices]], 1)
        return lenders, torch.cat([1 - alpha, alpha * weights], 1)

    def forward(self, kinds: Tensor) -> Tensor:
        """[draws, width] one random feature for each of these kinds."""
        shape, device = (len(kinds), _TERMS), kinds.device
        chosen = torch.multinomial(self.shares[kinds], _TERMS, replacement=True)
        lenders = self.lenders[kinds].gather(1, chosen)  # [draws, terms]
        sizes = self.sizes[lenders]
        rows = self.starts[lenders] + torch.randint(2**31, shape, device=device) % sizes
        centred = self.examples[rows].float() - self.means[lenders]  # [draws, terms, width]

        unbiased = (sizes / (sizes - 1).clamp(min=1)).sqrt()  # a covariance divides by n - 1
        factors = torch.randn(shape, device=device) * unbiased / _TERMS**0.5
        return self.means[kinds] + (factors[..., None] * centred).sum(1)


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
        median = median_count(torch.from_numpy(counts[counts > 0]))
        rates = (median / torch.from_numpy(counts).clamp(min=1)).pow(_KEEP_POWER).clamp(LEAST_RATE, 1)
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
