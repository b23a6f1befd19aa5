"""The main loss of REACT++ (Neau and Falomir, 2026): adjusted logits, and soft targets for unrelated pairs."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum
from maskrcnn_benchmark.common.registry import NonNegative, Share
from maskrcnn_benchmark.debias.losses.base import LOSSES, RelationLoss
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_BACKGROUND_LOG_PRIOR = -20.0  # the release's floor, which its background meets by accident
_LOGIT_LIMIT = 50.0
_HALF_TRUST = 10  # with this many training relations between two classes, their soft target has half its full share


@LOSSES.register("react", title="REACT loss")
class ReactLoss(RelationLoss):
    """Weighted cross-entropy on the logits plus a multiple of the log prior.

    Args:
        tau: The factor on the log prior. A larger one favours rare predicates more.
        soft_share: An unrelated pair may only lack an annotation, so up to this share of its target goes to the
            predicates that training has between its two classes.
        background_weight: The weight of an unrelated pair.
        foreground_weight: The weight of a related pair.

    Details:
        - This loss debiases, although the authors' model zoo says that no debiasing was used.
        - A predicate without a training example counts once in the prior. The authors' code would give it nearly all of
          the prior.
        - At the default `TAU`, the background's logit is shifted by -10. That is an accident of the authors' code. We
          keep it, because their models were trained with it.
        - The loss matches the authors' code, together with the REACT++ head on synthetic weights.
    """

    shift: Tensor  # [R]
    rows: Tensor  # [C, C] the row of `soft_targets` for a subject and an object class
    soft_targets: Tensor  # [K, R] of an unrelated pair, for each of the K rows of `class_pair_counts`

    def __init__(
        self,
        stats: DatasetStats,
        *,
        tau: NonNegative = 0.5,
        soft_share: Share = 0.4,
        background_weight: NonNegative = 0.25,
        foreground_weight: NonNegative = 1.5,
    ):
        super().__init__()
        self.background_weight = background_weight
        self.foreground_weight = foreground_weight

        counts = stats.predicate_counts[1:].clamp(min=1)
        log_prior = F.pad((counts / counts.sum()).log(), (1, 0), value=_BACKGROUND_LOG_PRIOR)
        self.register_buffer("shift", tau * log_prior, persistent=False)

        rows, counts = stats.class_pair_counts()
        self.register_buffer("rows", rows, persistent=False)
        between = counts[:, 1:]  # [K, R - 1]
        foreground = soft_share * between / (between.sum(1, keepdim=True) + _HALF_TRUST)
        background = 1 - foreground.sum(1, keepdim=True)
        self.register_buffer("soft_targets", torch.cat([background, foreground], 1), persistent=False)

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        predicates, pairs = targets.predicates, output.pairs
        logits = (output.predicate_logits + self.shift).clamp(-_LOGIT_LIMIT, _LOGIT_LIMIT)
        class_pairs = self.rows[pairs.of_subject(output.labels), pairs.of_object(output.labels)]
        hard_errors = F.cross_entropy(logits, predicates, reduction="none")
        soft_errors = F.cross_entropy(logits, self.soft_targets[class_pairs], reduction="none")

        is_related = predicates > 0
        errors = torch.where(is_related, hard_errors, soft_errors)
        weights = torch.where(is_related, self.foreground_weight, self.background_weight)
        total_weight, num_pairs = global_sum(torch.stack([weights, torch.ones_like(weights)]).sum(1))
        return (weights * errors).mean() * num_pairs / total_weight.clamp(min=1)
