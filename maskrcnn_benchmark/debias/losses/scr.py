"""Skew Class-Balanced Re-Weighting (Kang and Yoo, 2023). Equation numbers are the paper's."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Count, Setup, Share
from maskrcnn_benchmark.debias.losses.base import LOSSES, PairWeighted, class_sums, weighted_mean
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

# As a class's size goes to 0 its weight grows without bound, and all others would round to 0.
_MIN_SAMPLE_SIZE = 1e-4
_MEMORY = 0.998  # what a step keeps of the sums for the report


def scr_weights(prior_logits: Tensor, labels: Tensor, lam: float = 0.06, delta: float = 0.7) -> Tensor:
    """The [P] weight of each pair, without gradient.

    `prior_logits` is [P, R]: F + M, the FREQ log-probabilities plus the embedding logits. `labels` is [P], with 0
    for background. The weights depend on P; the paper's were computed on the pairs of 6 images. Nothing is
    exchanged between processes.
    """
    if prior_logits.ndim != 2 or labels.shape != prior_logits.shape[:1]:
        raise ValueError(
            f"expected [P, R] logits and [P] labels, not {list(prior_logits.shape)} and {list(labels.shape)}"
        )
    if not 0 <= lam <= 1:
        raise ValueError(f"lam must be between 0 and 1, not {lam}")
    weights, _ = _weights_and_skews(prior_logits, labels, lam, delta, size_scale=1.0, across_processes=False)
    return weights


def scr_loss(logits: Tensor, prior_logits: Tensor, labels: Tensor, lam: float = 0.06, delta: float = 0.7) -> Tensor:
    """Cross-entropy of [P, R] `logits`, averaged with `scr_weights` (Eq. 14); 0 if there are no pairs."""
    weights = scr_weights(prior_logits, labels, lam, delta)
    errors = F.cross_entropy(logits.float(), labels, reduction="none")
    return (weights * errors).sum() / weights.sum().clamp(min=1e-30)


def _skew(shares: Tensor, labels: Tensor) -> Tensor:
    """[P] the skew of each row of [P, R] shares about its true label's share (Eq. 9); 0 for a flat row."""
    deviation = shares - shares.gather(1, labels[:, None])
    deviation = deviation / deviation.abs().amax(1, keepdim=True).clamp(min=1e-30)  # its cube must not underflow
    return deviation.pow(3).mean(1) / deviation.square().mean(1).pow(1.5).clamp(min=1e-30)


@torch.no_grad()
def _weights_and_skews(
    prior_logits: Tensor, labels: Tensor, lam: float, delta: float, size_scale: float, across_processes: bool
) -> tuple[Tensor, Tensor]:
    """[P] weights and [P] skews. `size_scale` multiplies the estimated sample sizes."""
    num_classes = prior_logits.shape[1]
    estimate = prior_logits.float().sigmoid()  # [P, R], Eq. 5
    shares = estimate.softmax(1)
    entropy = -(shares * shares.log()).sum(1) / math.log(num_classes)  # [P], Eq. 10
    skew = _skew(shares, labels)

    # The three sums over the batch share a tensor, so that the processes exchange them at once.
    sums = torch.column_stack([estimate, skew, torch.ones_like(skew)]).sum(0)
    if across_processes:
        sums = global_sum(sums)
    estimate_sums, skew_sum, num_pairs = sums.split([num_classes, 1, 1])
    sample_sizes = (estimate_sums * size_scale).clamp(min=_MIN_SAMPLE_SIZE)  # [R], Eq. 6

    # Eq. 8: beta is 1 - lam x entropy for a skewed pair, and 0 for the others.
    is_skewed = skew > skew_sum / num_pairs - delta
    one_minus_beta = torch.where(is_skewed, lam * entropy, 1.0).clamp(1e-12, 1)
    log_beta = torch.log1p(-one_minus_beta)

    # Eq. 7: (1 - beta) / (1 - beta^size). The numerator is the same along a row, and cancels when the row is scaled
    # to sum to R.
    class_weights = -1 / torch.expm1(sample_sizes * log_beta[:, None])  # [P, R]
    true_weights = class_weights.gather(1, labels[:, None])[:, 0]
    return true_weights * num_classes / class_weights.sum(1), skew


@LOSSES.register("scr", title="SCR", keys={"lam": "LAMBDA"})
class SkewClassBalanced(PairWeighted):
    """Weighs each pair by its predicate's sample size, which it estimates from the priors of the batch.

    Sample sizes are summed over all processes, so the loss is the same for any number of them.

    Args:
        lam: A skewed pair has a beta of 1 - lambda x its entropy (Eq. 8). A smaller lambda re-weights more strongly.
        delta: A pair counts as skewed, and is re-weighted, if its skew is above the batch's mean minus delta.
        estimate: The priors from which sample sizes are estimated: FREQ, the map of the label embeddings, or their sum.
        reference_images: Sample sizes are scaled to a batch of this many images.
        reweight_objects: Also weigh the object loss, as the authors' code does and the paper does not.

    Details:
        - docs/scr.md gives the formulas, and lists where the paper and the authors' code disagree.
        - Under `PRIOR_FUSION sum` there is no map of the label embeddings, so `ESTIMATE freq+emb` reads FREQ alone.
        - `REWEIGHT_OBJECTS` uses a lambda of 1.
        - Where a class's estimate underflows, the authors' code divides 0 by 0. Here a sample size is at least 1e-4,
          and the weights are computed in float32 with `expm1`.
        - The weights match those of the authors' code to a relative 1e-4.
    """

    default_fusion = "smoothed"
    recent: Tensor  # [R, 3] for each predicate, decaying sums of the weight, the skew and 1

    def __init__(
        self,
        stats: DatasetStats,
        *,
        lam: Share = 0.06,
        delta: float = 0.7,
        estimate: Literal["freq+emb", "freq", "emb"] = "freq+emb",
        reference_images: Count = 6,
        reweight_objects: bool = False,
    ):
        super().__init__()
        self.lam = lam
        self.delta = delta
        self.estimate = estimate
        self.reference_images = reference_images
        self.reweight_objects = reweight_objects
        self.register_buffer("recent", torch.zeros(stats.vocabulary.num_predicates, 3))

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        available = {"freq": setup.has_frequency, "emb": setup.fusion == "smoothed"}
        if not any(available[term] for term in options["estimate"].split("+")):
            raise InputError(
                f"SCR's ESTIMATE {options['estimate']} has nothing to read: 'emb' needs PRIOR_FUSION smoothed, "
                "and 'freq' needs PREDICT_USE_BIAS and a head that uses FREQ"
            )

    def pair_weights(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        """The loss is the mean with these (Eq. 14)."""
        labels = targets.predicates
        weights, skew = self._weights(self._prior_logits(output), labels, self.lam, targets.num_images)
        self._record(weights, skew, labels)
        return weights

    def by_predicate(self) -> dict[str, Tensor]:
        weight_sums, skew_sums, counts = self.recent.unbind(1)
        return {"weight": weight_sums / counts, "skew": skew_sums / counts}

    def of_objects(self, logits: Tensor, labels: Tensor, num_images: int) -> Tensor:
        if not self.reweight_objects:
            return super().of_objects(logits, labels, num_images)
        weights, _ = self._weights(logits, labels, lam=1.0, num_images=num_images)
        return weighted_mean(F.cross_entropy(logits, labels, reduction="none"), weights)

    def _prior_logits(self, output: RelationOutput) -> Tensor:
        """[P, R] the sum of the terms that `estimate` names and the model has."""
        wanted = self.estimate.split("+")
        terms = []
        if "freq" in wanted and output.frequency is not None:
            terms.append(output.frequency)
        if "emb" in wanted and output.embedding is not None:
            terms.append(output.embedding)
        if not terms:
            raise InputError(f"SCR's ESTIMATE {self.estimate} has nothing to read in this model")
        return torch.stack(terms).sum(0)

    def _weights(self, prior: Tensor, labels: Tensor, lam: float, num_images: int) -> tuple[Tensor, Tensor]:
        size_scale = self.reference_images / num_images
        return _weights_and_skews(prior, labels, lam, self.delta, size_scale, across_processes=True)

    def _record(self, weights: Tensor, skew: Tensor, labels: Tensor) -> None:
        """Add this step's pairs to the sums that the report plots."""
        sums, counts = class_sums(torch.stack([weights, skew], 1), labels, len(self.recent))
        self.recent.mul_(_MEMORY).add_(torch.cat([sums, counts], 1))
