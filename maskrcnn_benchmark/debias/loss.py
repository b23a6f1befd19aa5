"""The seam for predicate losses."""

from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.structures.distributed import global_sum
from maskrcnn_benchmark.structures.graph import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.registry import Configurable, Registry
from maskrcnn_benchmark.structures.statistics import DatasetStats


class RelationLoss(nn.Module, Configurable):
    """A loss's constructor takes DatasetStats, then its options as keyword-only arguments.

    It returns a mean over this process's pairs; the trainer weighs the processes by their numbers of pairs.
    """

    default_fusion: ClassVar[str] = "sum"

    def __init__(self, stats: DatasetStats | None = None):
        super().__init__()

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        raise NotImplementedError

    def of_objects(self, logits: Tensor, labels: Tensor, num_images: int) -> Tensor:
        """The loss on the head's [N, C] object logits, as a mean over this process's objects."""
        return F.cross_entropy(logits, labels)


class ClassWeighted(RelationLoss):
    """Cross-entropy averaged with a fixed weight for each predicate. The weights' scale does not matter."""

    weights: Tensor

    def __init__(self, weights: Tensor):
        super().__init__()
        self.register_buffer("weights", (weights / weights.max()).float(), persistent=False)

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        errors = F.cross_entropy(output.predicate_logits, targets.predicates, reduction="none")
        return weighted_mean(errors, self.weights[targets.predicates])


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """The mean of `losses` with `weights` scaled to average 1 over all processes."""
    total, count = global_sum(F.pad(weights[:, None], (0, 1), value=1).sum(0))
    return (losses * weights).mean() * (count / total.clamp(min=1e-30))


LOSSES: Registry[RelationLoss] = Registry("loss", "maskrcnn_benchmark.debias.losses")
