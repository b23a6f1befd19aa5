"""The baseline."""

from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.debias.losses.base import LOSSES, RelationLoss
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput


@LOSSES.register("cross_entropy")
class CrossEntropy(RelationLoss):
    """Softmax cross-entropy, with every pair weighing the same."""

    allows_label_smoothing = True

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        return F.cross_entropy(output.predicate_logits, targets.predicates)
