"""The base classes of predicate losses, the sums that they share, and their registry."""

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

Beta = Annotated[float, Between(0, 0.999999)]  # the option of `class_balanced_weights`


class RelationLoss(nn.Module, Configurable):
    """The loss on the predicate logits.

    Its constructor takes DatasetStats, then its options as keyword-only arguments, which become its config keys.
    """

    default_fusion: ClassVar[str] = "sum"  # the PRIOR_FUSION of a config that sets none
    # Whether LABEL_SMOOTHING_LOSS may be on. That is right only for a plain mean of cross-entropies.
    allows_label_smoothing: ClassVar[bool] = False

    def __init__(self, stats: DatasetStats | None = None):
        super().__init__()

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        """The loss, as a mean over this process's pairs. The trainer weighs the processes by their numbers of pairs."""
        raise NotImplementedError

    @classmethod
    def needs_first_model(cls, options: Mapping[str, Any]) -> bool:
        """Whether the loss needs a trained model with these options. If so, the run calls `prepare` before step 0."""
        return False

    def prepare(self, workshop: Workshop) -> None:
        """Learn what the loss needs from the outputs of `workshop.first_model()`, and keep it in buffers."""

    def by_predicate(self) -> dict[str, Tensor]:
        """[R] figures by name, for the report to plot; NaN for a predicate that has none."""
        return {}

    def of_objects(self, logits: Tensor, labels: Tensor, num_images: int) -> Tensor:
        """The loss on the head's [N, C] object logits, as a mean over this process's objects.

        `num_images` counts the batch of all processes together.
        """
        return F.cross_entropy(logits, labels)


class ClassWeighted(RelationLoss):
    """Cross-entropy averaged with a fixed weight for each predicate. The weights' scale does not matter."""

    weights: Tensor  # [R], with the background's first

    def __init__(self, weights: Tensor):
        super().__init__()
        self.register_buffer("weights", (weights / weights.max()).float(), persistent=False)

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        errors = F.cross_entropy(output.predicate_logits, targets.predicates, reduction="none")
        return weighted_mean(errors, self.weights[targets.predicates])


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """The mean of [K] `losses`, with the [K] `weights` scaled to average 1 over all processes."""
    # A column of ones counts the rows in the same exchange.
    total_weight, count = global_sum(F.pad(weights[:, None], (0, 1), value=1).sum(0))
    return (losses * weights).mean() * (count / total_weight.clamp(min=1e-30))


def class_sums(rows: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Sum [K, D] rows by their [K] labels, over all processes and without gradient.

    Returns the [count, D] sum of each class's rows, and their [count, 1] number.
    """
    with_ones = F.pad(rows.detach(), (0, 1), value=1)  # the last column counts the rows in the same exchange
    sums = global_sum(group_sum(with_ones, labels, count))
    return sums[:, :-1], sums[:, -1:]


def class_balanced_weights(stats: DatasetStats, beta: float) -> Tensor:
    """[R] the weights (1 - beta) / (1 - beta^n), with n each predicate's count (Cui et al., 2019)."""
    counts = stats.predicate_counts.double().clamp(min=1)
    log_beta = math.log(beta) if beta else -math.inf
    return (beta - 1) / (counts * log_beta).expm1()


LOSSES: Registry[RelationLoss] = Registry("loss", "maskrcnn_benchmark.debias.losses")
