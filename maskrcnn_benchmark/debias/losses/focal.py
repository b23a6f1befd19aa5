"""Focal loss (Lin et al., Focal Loss for Dense Object Detection, ICCV 2017), on the softmax."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.focal import focused
from maskrcnn_benchmark.common.registry import NonNegative, Share
from maskrcnn_benchmark.debias.losses.base import LOSSES, RelationLoss
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


@LOSSES.register("focal")
class Focal(RelationLoss):
    """Weighs down the pairs that are already right: -a (1 - p)^gamma ln p, with p the true predicate's probability.

    Args:
        gamma: A larger one gives easy pairs less weight. 0 leaves only the factor a.
        alpha: The factor a of a related pair. The background's is 1 - alpha.
    """

    def __init__(self, stats: DatasetStats, *, gamma: NonNegative = 2.0, alpha: Share = 0.25):
        super().__init__()
        self.gamma = gamma
        self.alpha = alpha

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        errors = F.cross_entropy(output.predicate_logits, targets.predicates, reduction="none")
        weights = torch.full_like(errors, self.alpha).masked_fill(targets.predicates == 0, 1 - self.alpha)
        return (weights * focused(errors, self.gamma)).mean()
