"""Learned confidence (DeVries and Taylor, 2018), with which NICE finds relations that nobody annotated.

Only related pairs count. The head's own logit for the background is thus free, and says how unsure the model is.
"""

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
    """A model may take a hint of the answer in proportion to its doubt, at a price that keeps -ln c near `budget`.

    The authors give hints to a random half of the pairs. This is the expectation of that, which needs no draw.
    """

    weights: Tensor
    price: Tensor

    def __init__(self, stats: DatasetStats, *, budget: NonNegative = 0.3):
        super().__init__()
        self.budget = budget
        self.register_buffer("weights", F.pad(1 / stats.predicate_counts[1:].clamp(min=1), (1, 0)), persistent=False)
        self.register_buffer("price", torch.tensor(0.1))

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        labels, doubt_logit = targets.predicates, output.visual[:, 0]
        related = (labels > 0).float()
        alone = F.cross_entropy(output.predicate_logits[:, 1:], (labels - 1).clamp(min=0), reduction="none")
        cost = F.softplus(doubt_logit)  # -ln c
        hinted = -torch.logaddexp(-cost - alone, F.logsigmoid(doubt_logit))  # -ln(c p + 1 - c)
        loss = weighted_mean((alone + hinted) / 2, self.weights[labels]) + self.price * weighted_mean(cost, related)
        overspent, count = global_sum(torch.stack([((cost - self.budget) * related).sum(), related.sum()]))
        self.price = (self.price / torch.where(overspent < 0, 1.01, 0.99) ** (count > 0)).clamp(1e-6, 1e6)
        return loss
