"""The base classes of predicate losses, the sums that they share, and their registry."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Protocol

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum
from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import Between, Configurable, Registry
from maskrcnn_benchmark.debias.staged.base import Workshop
from maskrcnn_benchmark.structures.objects import Pairs
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

Beta = Annotated[float, Between(0, 0.999999)]  # the option of `class_balanced_weights`

LEAST_RATE = 0.01  # however frequent a predicate is, balancing keeps this share of its pairs
Edit = Callable[[Tensor], Tensor]  # from features to others of the same shape


@dataclass(frozen=True)
class ClassifierSpec:
    """What a loss's classifier is built from."""

    stats: DatasetStats  # the names, and the counts of the training set
    pair_dim: int  # the width of `output.pair_features`
    options: Mapping[str, Any]  # the loss's, by argument name
    uses_frequency: bool  # PREDICT_USE_BIAS
    trains_frequency: bool  # TRAIN_FREQUENCY_BIAS


class Classifier(nn.Module):
    """A loss's own last layer. It is part of the model, and its logits replace the fused ones in training and tests.

    Its constructor takes a ClassifierSpec.
    """

    scores_each_pair_alone: ClassVar[bool] = False  # as a head's

    def __init__(self, spec: ClassifierSpec):
        super().__init__()
        self.spec = spec

    def forward(self, output: RelationOutput) -> Tensor:
        """[P, R] logits. `output` is what the model would give without it."""
        raise NotImplementedError

    def recount(self, stats: DatasetStats) -> None:
        """Refill what was counted on the training set, if anything, from the `stats` of another set."""


class ModelInTraining(Protocol):
    """What a loss may know of the model that it trains."""

    module: Any  # an nn.Module with all that is trained: the feature extractors, the head and the fusion
    head: nn.Module  # the relation head
    classifier: Classifier | None  # built from the loss's `classifier_class`
    num_steps: int  # SOLVER.MAX_ITER

    @property
    def pair_dim(self) -> int:
        """The width of `output.pair_features`."""

    def new_teacher(self) -> Any:
        """A frozen copy of the model as it is now. Keep it as an attribute, so that it is saved.

        `teacher(output, pairs=None)` is its output without dropout, and `teacher.follow(decay)` moves it towards the
        model.
        """

    def __call__(
        self,
        output: RelationOutput,
        *,
        pairs: Pairs | None = None,
        edit_objects: Edit | None = None,
        edit_unions: Edit | None = None,
    ) -> RelationOutput:
        """Call it for a second pass, with new dropout, on the objects of `output` and on its pairs or on others.

        The two functions edit the [N, D] object features and the [P, D] union features, if the head reads those.
        The perception does not run again, and the head's auxiliary losses are not added again.
        """


class RelationLoss(nn.Module, Configurable):
    """The loss on the predicate logits.

    Its constructor takes DatasetStats, then a ModelInTraining if it has a second argument. Its options follow as
    keyword-only arguments, which become its config keys.
    """

    default_fusion: ClassVar[str] = "sum"  # the PRIOR_FUSION of a config that sets none
    # Whether LABEL_SMOOTHING_LOSS may be on. That is right only for a plain mean of cross-entropies.
    allows_label_smoothing: ClassVar[bool] = False
    classifier_class: ClassVar[type[Classifier] | None] = None  # replaces the head's classifier and the fusion

    def __init__(self, stats: DatasetStats | None = None):
        super().__init__()
        self.register_load_state_dict_pre_hook(_make_room)

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor | Mapping[str, Tensor]:
        """The loss, or several by name, which are added up and each logged.

        Each is a mean over this process's pairs. The trainer weighs the processes by their numbers of pairs. It gets
        no pair that a sampler has marked as ignored.
        """
        raise NotImplementedError

    def after_step(self, step: int) -> None:
        """Called without gradient when the optimiser has updated the model. Steps count from 1."""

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

        It is cross-entropy by default. `num_images` counts the batch of all processes together.
        """
        return F.cross_entropy(logits, labels)


def _make_room(loss: nn.Module, state: Mapping[str, Tensor], prefix: str, *unused: Any) -> None:
    """Give each buffer the shape of the one that is about to be loaded, since a loss may fill its own as it goes."""
    for name, buffer in loss.named_buffers():
        saved = state.get(prefix + name)
        if saved is not None and saved.shape != buffer.shape:
            owner, _, attribute = name.rpartition(".")
            setattr(loss.get_submodule(owner), attribute, buffer.new_empty(saved.shape))


class PairWeighted(RelationLoss):
    """A RelationLoss: cross-entropy averaged with a weight for each pair. Define `pair_weights`, and not `forward`.

    A model with a loss of its own, such as EGTR, can take the weights alone.
    """

    def pair_weights(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        """[P] without gradient. Their scale does not matter."""
        raise NotImplementedError

    def forward(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        errors = F.cross_entropy(output.predicate_logits, targets.predicates, reduction="none")
        return weighted_mean(errors, self.pair_weights(output, targets))


class ClassWeighted(PairWeighted):
    """A PairWeighted loss with fixed [R] `weights`, one for each predicate. Their scale does not matter."""

    weights: Tensor  # [R], with the background's first

    def __init__(self, weights: Tensor):
        super().__init__()
        self.register_buffer("weights", (weights / weights.max()).float(), persistent=False)

    def pair_weights(self, output: RelationOutput, targets: PairTargets) -> Tensor:
        return self.weights[targets.predicates]


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """For a loss's `forward`: the mean of [K] `losses`, with [K] `weights` scaled to average 1 over all processes."""
    count, total = count_and_total(weights)
    return (losses * weights).mean() * (count / total)


def count_and_total(weights: Tensor) -> tuple[Tensor, Tensor]:
    """Of [K] weights over all processes. The total is never 0."""
    # A column of ones counts the rows in the same exchange.
    total, count = global_sum(F.pad(weights[:, None], (0, 1), value=1).sum(0))
    return count, total.clamp(min=1e-30)


def class_sums(rows: Tensor, labels: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Sum [K, D] rows by their [K] labels, over all processes and without gradient.

    Returns the [count, D] sum of each class's rows, and their [count, 1] number.
    """
    with_ones = F.pad(rows.detach(), (0, 1), value=1)  # the last column counts the rows in the same exchange
    sums = global_sum(group_sum(with_ones, labels, count))
    return sums[:, :-1], sums[:, -1:]


def most_frequent(stats: DatasetStats, count: int) -> np.ndarray:
    """The `count` foreground predicates with the most training relations, the most frequent first."""
    return np.argsort(-stats.predicate_counts[1:].numpy(), kind="stable")[:count] + 1


def median_count(counts: Tensor) -> Tensor:
    """The median of [K] counts, and at least 1. Of an even number, it is the mean of the middle two."""
    return counts.float().quantile(0.5).clamp(min=1)


def balancing_rates(counts: Tensor, among: np.ndarray | None = None) -> Tensor:
    """[R] the share of each predicate's pairs to keep, so that none is much more frequent than the median one.

    The median of the [R] `counts` is taken `among` some predicates, by default all but the background.
    """
    median = median_count(counts[1:] if among is None else counts[among])
    return (median / counts.clamp(min=1)).clamp(LEAST_RATE, 1)


def class_balanced_weights(stats: DatasetStats, beta: float) -> Tensor:
    """[R] the weights (1 - beta) / (1 - beta^n), with n each predicate's count (Cui et al., 2019)."""
    counts = stats.predicate_counts.double().clamp(min=1)
    log_beta = math.log(beta) if beta else -math.inf
    return (beta - 1) / (counts * log_beta).expm1()


LOSSES: Registry[RelationLoss] = Registry("loss", RelationLoss, "maskrcnn_benchmark.debias.losses")
