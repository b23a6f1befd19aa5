"""The "+Rwt" of IETrans (Zhang et al., Fine-Grained Scene Graph Generation with Data Transfer, ECCV 2022)."""

from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.debias.losses.base import LOSSES, RelationLoss
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


@LOSSES.register("median_reweight", title="Rwt")
class MedianReweight(RelationLoss):
    """Weighs a predicate by the median count over its count, and the background by 1.

    The loss is a plain mean of weight x cross-entropy over the pairs, so the scale of the weights matters.

    Details:
        - After a staged method, the counts are those of the rewritten labels.
    """

    weights: Tensor  # [R]

    def __init__(self, stats: DatasetStats):
        super().__init__()
        counts = stats.predicate_counts[1:].float()
        occurring = counts[counts > 0]
        median = occurring.quantile(0.5) if len(occurring) else 1.0  # a checkpoint may come without counts
        foreground_weights = median / counts.clamp(min=1)
        self.register_buffer("weights", F.pad(foreground_weights, (1, 0), value=1), persistent=False)

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        errors = F.cross_entropy(output.predicate_logits, targets.predicates, reduction="none")
        return (errors * self.weights[targets.predicates]).mean()
