"""PCPL (Yan et al., Predicate-Correlation Perception Learning for Unbiased Scene Graph Generation, ACM MM 2020)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.registry import Share
from maskrcnn_benchmark.debias.losses.base import LOSSES, RelationLoss, class_sums, weighted_mean
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_FLOOR = 0.09  # keeps the smallest weight above 0


def independence_weights(centres: Tensor) -> Tensor:
    """[R] weights from [R, D] centres: the farther a centre is from the others, the more its predicate weighs."""
    distance = torch.cdist(centres, centres, compute_mode="donot_use_mm_for_euclid_dist").mean(1)
    spread = distance.max() - distance.min()
    return torch.where(spread > 0, (distance - distance.min() + _FLOOR) / spread, 1.0)


@LOSSES.register("pcpl", title="PCPL")
class PCPL(RelationLoss):
    """Weighs a predicate by how far the centre of its pair features lies from the centres of the others.

    Args:
        centre_rate: How fast a centre moves towards the features of each step's pairs.

    Details:
        - This is the loss as the authors of DLFE rebuilt it. It lacks the paper's graph encoder, and it does not drop
          noisy labels.
        - The loss is sum(weight x cross-entropy) / sum(weight), over the pairs of all processes.
    """

    centres: Tensor  # [R, D]; D is 0 until the first features show it

    def __init__(self, stats: DatasetStats, *, centre_rate: Share = 0.5):
        super().__init__()
        self.centre_rate = centre_rate
        self.register_buffer("centres", torch.zeros(stats.vocabulary.num_predicates, 0))

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        features = output.pair_features.detach().float()
        labels = targets.predicates
        num_predicates, width = self.centres.shape
        if width == 0:
            drawn = np.random.default_rng(0).standard_normal((num_predicates, features.shape[1]), np.float32)
            self.centres = to_device(drawn, features.device)
        weights = independence_weights(self.centres)

        # Move each centre towards the features of its pairs.
        sums, counts = class_sums(features, labels, num_predicates)
        self.centres -= self.centre_rate * (counts * self.centres - sums) / (counts + 1)

        errors = F.cross_entropy(output.predicate_logits, labels, reduction="none")
        return weighted_mean(errors, weights[labels])
