"""The seam for predicate losses."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum
from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import Between, Configurable, Registry
from maskrcnn_benchmark.debias.staged.base import Workshop
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

Beta = Annotated[float, Between(0, 0.999999)]


class RelationLoss(nn.Module, Configurable):
    """A loss's constructor takes DatasetStats, then its options as keyword-only arguments.

    It returns a mean over this process's pairs; the trainer weighs the processes by their numbers of pairs.
    """

    default_fusion: ClassVar[str] = "sum"
    allows_label_smoothing: ClassVar[bool] = False  # true of a plain mean of cross-entropies

    def __init__(self, stats: DatasetStats | None = None):
        super().__init__()

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        raise NotImplementedError

    @classmethod
    def needs_first_model(cls, options: Mapping[str, Any]) -> bool:
        """If so, the run calls `prepare` before step 0."""
        return False

    def prepare(self, workshop: Workshop) -> None:
        """Learn what the loss needs from the outputs of `workshop.first_model()`, and keep it in buffers."""

    def by_predicate(self) -> dict[str, Tensor]:
        """[R] figures by name, for the report to plot; NaN for a predicate that has none."""
        return {}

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


def class_sums(rows: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Over all processes and without gradient: the [count, D] sum of each class's rows, and their [count, 1] number."""
    sums = global_sum(group_sum(F.pad(rows.detach(), (0, 1), value=1), labels, count))
    return sums[:, :-1], sums[:, -1:]


def class_balanced_weights(stats: DatasetStats, beta: float) -> Tensor:
    """[R] (1 - beta) / (1 - beta^n) (Cui et al., 2019)."""
    counts = stats.predicate_counts.double().clamp(min=1)
    return (beta - 1) / (counts * (math.log(beta) if beta else -math.inf)).expm1()


LOSSES: Registry[RelationLoss] = Registry("loss", "maskrcnn_benchmark.debias.losses")
