"""Learned confidence (DeVries and Taylor, 2018), with which NICE finds relations that nobody annotated."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum
from maskrcnn_benchmark.common.registry import NonNegative
from maskrcnn_benchmark.debias.losses.base import LOSSES, RelationLoss, weighted_mean
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


@LOSSES.register("learned_confidence")
class LearnedConfidence(RelationLoss):
    """Trains a confidence c beside the predicates: the model takes a hint of the answer in proportion to 1 - c.

    The authors give hints to a random half of the pairs. This is the expectation of that, which needs no draw.

    Args:
        budget: A hint costs -ln c. Its price is adjusted to keep the related pairs' mean cost near this value.

    Details:
        - It trains on related pairs alone. The head's logit for the background is thus free, and says how unsure the
          model is.
    """

    weights: Tensor  # [R] 1 over each predicate's count, and 0 for the background
    price: Tensor  # the weight of the cost, which changes at every step

    def __init__(self, stats: DatasetStats, *, budget: NonNegative = 0.3):
        super().__init__()
        self.budget = budget
        foreground_weights = 1 / stats.predicate_counts[1:].clamp(min=1)
        self.register_buffer("weights", F.pad(foreground_weights, (1, 0)), persistent=False)
        self.register_buffer("price", torch.tensor(0.1))

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        labels = targets.predicates
        is_related = (labels > 0).float()
        doubt_logit = output.visual[:, 0]  # [P] c = 1 - sigmoid of it
        # A background pair gets any label here, since its weight is 0.
        foreground_labels = (labels - 1).clamp(min=0)
        unhinted = F.cross_entropy(output.predicate_logits[:, 1:], foreground_labels, reduction="none")  # -ln p
        cost = F.softplus(doubt_logit)  # -ln c
        hinted = -torch.logaddexp(-cost - unhinted, F.logsigmoid(doubt_logit))  # -ln(c p + 1 - c)

        classification_loss = weighted_mean((unhinted + hinted) / 2, self.weights[labels])
        loss = classification_loss + self.price * weighted_mean(cost, is_related)
        self._adjust_price(cost, is_related)
        return loss

    def _adjust_price(self, cost: Tensor, is_related: Tensor) -> None:
        """Lower the price if the related pairs' mean cost is under the budget, and raise it otherwise."""
        excess = (cost - self.budget) * is_related
        overspent, num_related = global_sum(torch.stack([excess.sum(), is_related.sum()]))
        divisor = torch.where(overspent < 0, 1.01, 0.99)
        self.price = torch.where(num_related > 0, self.price / divisor, self.price).clamp(1e-6, 1e6)
