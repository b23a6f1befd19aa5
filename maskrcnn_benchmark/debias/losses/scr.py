"""Skew Class-Balanced Re-Weighting (Kang and Yoo, 2023). Equation numbers are the paper's; see docs/scr.md."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Count, Setup, Share
from maskrcnn_benchmark.debias.losses.base import LOSSES, RelationLoss, class_sums, weighted_mean
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

# As a class's size goes to 0 its weight grows without bound, and all others would round to 0.
_MIN_SAMPLE_SIZE = 1e-4
_MEMORY = 0.998  # what a step keeps of the sums for the report


def scr_weights(prior_logits: Tensor, labels: Tensor, lam: float = 0.06, delta: float = 0.7) -> Tensor:
    """The [P] weight of each pair, without gradient.

    `prior_logits` is [P, C]: F + M, the FREQ log-probabilities plus the embedding logits. `labels` is [P], with 0
    for background. The weights depend on P; the paper's were computed on the pairs of 6 images. Nothing is
    exchanged between processes.
    """
    if prior_logits.ndim != 2 or labels.shape != prior_logits.shape[:1]:
        raise ValueError(
            f"expected [P, C] logits and [P] labels, not {list(prior_logits.shape)} and {list(labels.shape)}"
        )
    if not 0 <= lam <= 1:
        raise ValueError(f"lam must be between 0 and 1, not {lam}")
    return _weights(prior_logits, labels, lam, delta, size_scale=1.0, total=lambda values: values)[0]


def scr_loss(logits: Tensor, prior_logits: Tensor, labels: Tensor, lam: float = 0.06, delta: float = 0.7) -> Tensor:
    """Cross-entropy of [P, C] `logits`, averaged with `scr_weights` (Eq. 14); 0 if there are no pairs."""
    weights = scr_weights(prior_logits, labels, lam, delta)
    return (weights * F.cross_entropy(logits.float(), labels, reduction="none")).sum() / weights.sum().clamp(min=1e-30)


@torch.no_grad()
def _weights(
    prior_logits: Tensor, labels: Tensor, lam: float, delta: float, size_scale: float, total: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """[P] weights and [P] skews."""
    num_classes = prior_logits.shape[1]
    estimate = prior_logits.float().sigmoid()  # Eq. 5
    shares = estimate.softmax(1)
    entropy = -(shares * shares.log()).sum(1) / math.log(num_classes)  # Eq. 10
    deviation = shares - shares.gather(1, labels[:, None])
    deviation = deviation / deviation.abs().amax(1, keepdim=True).clamp(min=1e-30)  # its cube must not underflow
    skew = deviation.pow(3).mean(1) / deviation.square().mean(1).pow(1.5).clamp(min=1e-30)  # Eq. 9

    sums = total(torch.column_stack([estimate, skew, torch.ones_like(skew)]).sum(0))
    sizes = (sums[:-2] * size_scale).clamp(min=_MIN_SAMPLE_SIZE)  # Eq. 6
    is_skewed = skew > sums[-2] / sums[-1] - delta
    beta_gap = torch.where(is_skewed, lam * entropy, 1.0).clamp(1e-12, 1)  # 1 - beta, Eq. 8
    # Eq. 7. Its numerator, 1 - beta, is the same along a row and cancels when the row is scaled to sum to C.
    weights = -1 / torch.expm1(sizes * torch.log1p(-beta_gap)[:, None])
    return weights.gather(1, labels[:, None])[:, 0] * num_classes / weights.sum(1), skew


@LOSSES.register("scr", title="SCR", keys={"lam": "LAMBDA"})
class SkewClassBalanced(RelationLoss):
    """Sample sizes are summed over all processes and scaled to a batch of `reference_images`.

    The loss is then the same for any number of processes. `reweight_objects` also weighs the object
    loss, as the authors' code does and the paper does not.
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
        self.lam, self.delta, self.estimate = lam, delta, estimate
        self.reference_images, self.reweight_objects = reference_images, reweight_objects
        self.register_buffer("recent", torch.zeros(stats.vocabulary.num_predicates, 3))

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        available = {"freq": setup.has_frequency, "emb": setup.fusion == "smoothed"}
        if not any(available[term] for term in options["estimate"].split("+")):
            raise InputError(
                f"SCR's ESTIMATE {options['estimate']} has nothing to read: 'emb' needs PRIOR_FUSION smoothed, "
                "and 'freq' needs PREDICT_USE_BIAS and a head that uses FREQ"
            )

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        terms = {"freq": output.frequency, "emb": output.embedding}
        prior = torch.stack([term for name in self.estimate.split("+") if (term := terms[name]) is not None]).sum(0)
        labels = targets.predicates
        weights, skew = self._weights(prior, labels, self.lam, targets.num_images)
        self.recent.mul_(_MEMORY).add_(
            torch.cat(class_sums(torch.stack([weights, skew], 1), labels, len(self.recent)), 1)
        )
        return weighted_mean(F.cross_entropy(output.predicate_logits, labels, reduction="none"), weights)

    def by_predicate(self) -> dict[str, Tensor]:
        weight, skew = (self.recent[:, :2] / self.recent[:, 2:]).T
        return {"weight": weight, "skew": skew}

    def of_objects(self, logits: Tensor, labels: Tensor, num_images: int) -> Tensor:
        if not self.reweight_objects:
            return super().of_objects(logits, labels, num_images)
        weights, _ = self._weights(logits, labels, 1.0, num_images)
        return weighted_mean(F.cross_entropy(logits, labels, reduction="none"), weights)

    def _weights(self, prior: Tensor, labels: Tensor, lam: float, num_images: int) -> tuple[Tensor, Tensor]:
        return _weights(prior, labels, lam, self.delta, self.reference_images / num_images, global_sum)
