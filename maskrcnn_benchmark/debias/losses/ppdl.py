"""Approximate PPDL (Li et al., Predicate Probability Distribution Based Loss, CVPR 2022)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.registry import NonNegative, Share
from maskrcnn_benchmark.debias.losses.base import LOSSES, Beta, ClassWeighted, class_balanced_weights, class_sums
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


@LOSSES.register("ppdl", title="PPDL (approximate)", keys={"lam": "LAMBDA"})
class PPDL(ClassWeighted):
    """The class-balanced loss, plus a cross-entropy that stresses unusual predictions.

    There a pair weighs 1 - cos(its probabilities, the usual probabilities for its true predicate).

    Args:
        lam: A factor on that second loss.
        momentum: The share of the usual probabilities that a step keeps.
        beta: The beta of the class-balanced loss.

    Details:
        - We could find only the paper's abstract, so the formula and its constants are our guess.
        - The usual probabilities of a predicate are the running mean of the model's probabilities for its pairs.
    """

    usual: Tensor  # [R, R] the running mean prediction for each true predicate

    def __init__(self, stats: DatasetStats, *, lam: NonNegative = 1.0, momentum: Share = 0.9, beta: Beta = 0.999):
        super().__init__(class_balanced_weights(stats, beta))
        self.lam = lam
        self.momentum = momentum
        self.register_buffer("usual", torch.eye(stats.vocabulary.num_predicates))

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        labels = targets.predicates
        probabilities = output.predicate_logits.detach().softmax(1)
        dissimilarity = 1 - F.cosine_similarity(probabilities, self.usual[labels])  # [P]

        sums, counts = class_sums(probabilities, labels, len(self.usual))
        rates = torch.where(counts > 0, 1 - self.momentum, 0.0)  # a predicate that the batch lacks stays as it is
        self.usual.lerp_(sums / counts.clamp(min=1), rates)

        errors = F.cross_entropy(output.predicate_logits, labels, reduction="none")
        return super().forward(output, targets) + self.lam * (dissimilarity * errors).mean()
