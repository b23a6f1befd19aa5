"""The baseline."""

from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.debias.losses.base import LOSSES, RelationLoss
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput


@LOSSES.register("cross_entropy")
class CrossEntropy(RelationLoss):
    """Softmax cross-entropy, with every pair weighing the same.

    Details:
        - `LABEL_SMOOTHING_LOSS True` works only with this loss. It spreads 0.01 of each label evenly over all classes,
          in the predicate loss and in the head's object loss, as Scene-Graph-Benchmark does.
        - Label smoothing leaves a head's auxiliary losses alone, and gives no share to the background of a head that
          has none, such as DT2.
        - In a staged method, label smoothing applies only to the stages that use this loss. NICE's confidence model and
          ACBS's balancing do not.
    """

    allows_label_smoothing = True

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        return F.cross_entropy(output.predicate_logits, targets.predicates)
