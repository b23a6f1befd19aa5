"""GCL (Dong et al., Stacked Hybrid-Attention and Group Collaborative Learning for Unbiased SGG, CVPR 2022)."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import Between, NonNegative, Setup
from maskrcnn_benchmark.debias.losses.base import (
    LOSSES,
    Classifier,
    ClassifierSpec,
    ModelInTraining,
    RelationLoss,
    balancing_rates,
    most_frequent,
    weighted_mean,
)
from maskrcnn_benchmark.structures.frequency_table import WithFrequencyTable
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_UNKNOWN_WEIGHT = 0.099976  # of a pair that the teacher does not know: 0.1, as half precision holds it
_EPSILON = 1e-8


def predicate_groups(ranked: np.ndarray, counts: Tensor, ratio: float, last_bound: int) -> list[np.ndarray]:
    """Cut the `ranked` predicates, most frequent first, into groups. `counts` is [R].

    A group takes those down to 1 / `ratio` of its first one's count, or all the rest if that is under `last_bound`.
    """
    groups: list[list[int]] = []
    bound = 0
    for predicate in ranked:
        if not groups or (counts[predicate] < bound and bound >= last_bound):
            groups.append([])
            bound = int(counts[predicate] / ratio)
        groups[-1].append(predicate)
    return [np.array(group) for group in groups]


class GroupClassifier(WithFrequencyTable, Classifier):
    """A linear map of the pair features, plus a FREQ table of its own, for some of the predicates."""

    scores_each_pair_alone = True

    def __init__(self, spec: ClassifierSpec, known: np.ndarray | None = None):
        """`known` lists the predicate of each column, and starts with the background. None is all, in their order."""
        super().__init__(spec)
        self.known = np.arange(spec.stats.vocabulary.num_predicates) if known is None else known
        self.linear = nn.Linear(spec.pair_dim, len(self.known))
        nn.init.xavier_normal_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)
        if spec.uses_frequency:
            self.count_table(spec.stats, spec.trains_frequency, self.known)

    def forward(self, output: RelationOutput) -> Tensor:
        """[P, known]"""
        logits = self.linear(output.pair_features).float()
        if self.frequency_bias is None:
            return logits
        return logits + self.look_up(output.pairs.of_subject(output.labels), output.pairs.of_object(output.labels))


@LOSSES.register("gcl", title="GCL")
class GCL(RelationLoss):
    """Trains a classifier for each growing set of predicates, and distils the earlier ones into the later.

    Predicates are grouped by their counts. Classifier k knows the first k groups, and trains on a balanced sample of
    them. The last classifier knows all predicates, and a test uses only that one.

    Args:
        group_ratio: The paper's mu. A group takes the predicates down to 1 / mu of the count of its most frequent one.
        last_group_bound: Once that lowest count is under this number, the group takes all remaining predicates.
        distillation_weight: A factor on the distillation losses; the paper's alpha.
        teachers: Which earlier classifiers teach a classifier: all of them, or only the previous one.
        mutual: Take the divergence between teacher and student in both directions.

    Details:
        - Each classifier is a linear map of the head's pair features, plus a FREQ table of its own. `PREDICT_USE_BIAS`
          and `TRAIN_FREQUENCY_BIAS` apply to these tables.
        - The last classifier replaces the head's classifier and the fusion, so GCL works neither with TDE nor with
          `smoothed` fusion. A branch that goes around the pair features is not used. RelDN's spatial module and the
          Transformer's second map are such branches.
        - The groups are counted on your training set, while the authors' code has fixed groups. On VG150 the two agree
          at a `GROUP_RATIO` of 4. They differ a little at 3 and 5, because the authors' order of predicates is not
          quite that of their counts.
        - For a smaller training set than VG150, lower `LAST_GROUP_BOUND` in proportion.
        - A classifier that gets no pair adds 0 to the loss, where the authors' code gives NaN.
        - The rarest group of a batch, and each mean, are taken over all processes. The authors' code takes them on each
          GPU.
        - `TEACHERS previous` and `MUTUAL True` are two other modes of the authors' code. Its bottom-up mode distils
          nothing, so we leave that out.
        - The losses and their gradient match the authors' code on synthetic features.
    """

    classifier_class = GroupClassifier

    ranked: Tensor  # [R] the background, and then the predicates by falling count
    rank_of: Tensor  # [R] each predicate's place in that order
    group_of: Tensor  # [R] counted from 1; the background's is 0
    rates: Tensor  # [K, R] the share of each predicate's pairs that each of the K classifiers keeps

    def __init__(
        self,
        stats: DatasetStats,
        model: ModelInTraining,
        *,
        group_ratio: Annotated[float, Between(1)] = 4.0,
        last_group_bound: Annotated[int, Between(0)] = 200,
        distillation_weight: NonNegative = 1.0,
        teachers: Literal["all", "previous"] = "all",
        mutual: bool = False,
    ):
        super().__init__()
        assert model.classifier is not None
        self.distillation_weight = distillation_weight
        self.teachers = teachers
        self.mutual = mutual

        by_count = most_frequent(stats, len(stats.vocabulary.predicates))
        groups = predicate_groups(by_count, stats.predicate_counts, group_ratio, last_group_bound)
        known = [np.concatenate([[0], *groups[: last + 1]]) for last in range(len(groups))]
        self.earlier = nn.ModuleList(GroupClassifier(model.classifier.spec, columns) for columns in known[:-1])

        ranked = torch.from_numpy(known[-1])
        group_of = torch.zeros_like(ranked)
        for number, group in enumerate(groups, start=1):
            group_of[group] = number
        rates = [balancing_rates(stats.predicate_counts, among=columns[1:]) for columns in known]
        self.register_buffer("ranked", ranked, persistent=False)
        self.register_buffer("rank_of", ranked.argsort(), persistent=False)
        self.register_buffer("group_of", group_of, persistent=False)
        self.register_buffer("rates", torch.stack(rates), persistent=False)

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if setup.fusion != "sum":
            raise InputError("GCL's classifiers add FREQ themselves, so PRIOR_FUSION must be sum")

    def forward(self, output: RelationOutput, targets: PairTargets) -> dict[str, Tensor]:
        # With columns by rank, each classifier's are the first of the next one's.
        logits = [classifier(output) for classifier in self.earlier]
        logits.append(output.predicate_logits.index_select(1, self.ranked))
        ranks = self.rank_of[targets.predicates]
        members = self.members(targets).float()

        losses = {}
        for k, student in enumerate(logits):
            labels = torch.where(ranks < student.shape[1], ranks, 0)  # what it does not know is background to it
            errors = F.cross_entropy(student, labels, reduction="none")
            losses[f"classifier_{k + 1}"] = weighted_mean(errors, members[k])
            if k > 0:
                teachers = logits[:k] if self.teachers == "all" else [logits[k - 1]]
                divergence = torch.stack([self._divergence(teacher, student, ranks) for teacher in teachers]).sum(0)
                losses[f"distillation_{k + 1}"] = self.distillation_weight * weighted_mean(divergence, members[k])
        return losses

    def members(self, targets: PairTargets) -> Tensor:
        """[K, P] which pairs each classifier trains on. Those past the batch's rarest group get none."""
        predicates, draws = targets.predicates, targets.draws
        groups = self.group_of[predicates]  # [P]
        numbers = torch.arange(len(self.rates) + 1, device=groups.device)
        group_sizes = global_sum(group_sum(torch.ones_like(draws), groups, len(numbers)))
        last_group = (numbers * (group_sizes > 0)).max()  # the paper's K', or 0 if no pair is related

        classifiers = numbers[1:, None]  # [K, 1]
        is_drawn = (draws <= self.rates[:, predicates]) & (classifiers <= last_group)
        of_related = (classifiers < groups) | is_drawn
        of_background = classifiers == (draws * last_group).long() + 1
        return torch.where(predicates > 0, of_related, of_background) | (last_group == 0)

    def _divergence(self, teacher: Tensor, student: Tensor, ranks: Tensor) -> Tensor:
        """[P] KL(teacher || student) over the teacher's foreground predicates. Both get a gradient, as published."""
        width = teacher.shape[1]
        taught = _probabilities(teacher[:, 1:])
        learned = _probabilities(student[:, 1:width])
        factor = taught - learned if self.mutual else taught
        divergence = (factor * (taught.log() - learned.log())).sum(1)
        return divergence * torch.where((ranks > 0) & (ranks < width), 1.0, _UNKNOWN_WEIGHT)


def _probabilities(logits: Tensor) -> Tensor:
    return (logits.softmax(1) + _EPSILON) / (1 + _EPSILON * logits.shape[1])
