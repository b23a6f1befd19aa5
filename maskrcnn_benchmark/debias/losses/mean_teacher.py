"""Distillation from a moving average of the model (Tarvainen and Valpola, 2017), weighted for rare predicates."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import NonNegative, Positive, Share
from maskrcnn_benchmark.debias.losses.base import LOSSES, ModelInTraining, RelationLoss, class_sums, weighted_mean
from maskrcnn_benchmark.debias.scorers.base import foreground_shares
from maskrcnn_benchmark.structures.objects import Segments
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_WARM_UP = 0.1  # the share of the run in which the teacher knows too little
_CATCH_UP_POWER = 0.7  # early on it follows faster, to forget its random start


@LOSSES.register("mean_teacher", title="mean teacher")
class MeanTeacher(RelationLoss):
    """A pair's target is its annotation, mixed with the probabilities of a teacher that follows the model.

    Args:
        teacher_share: The teacher's share of the target, after the first tenth of the run.
        decay: The share of the teacher's weights that a step keeps. Early in the run it keeps less.
        power: A predicate weighs (1 + 1 / (K x its share of the relations))^power, with K predicates. 0 weighs them
            alike.
        background_weight: The weight of an unrelated pair.
        per_image: An image's relations of one predicate share their weight, as they do in mean recall.

    Details:
        - In training, the logarithm of each predicate's weight is added to its logit, so the model's probabilities stay
          calibrated. The model learns the rare predicates better, and a scorer then sets the trade-off between R and
          mR.
        - The loss is sum(weight x cross-entropy) / sum(weight), over the pairs of all processes.
    """

    weights: Tensor  # [R]
    share_sums: Tensor  # [R, 1] over all steps, of each relation's share of its predicate in its image
    relation_counts: Tensor  # [R, 1] over all steps

    def __init__(
        self,
        stats: DatasetStats,
        model: ModelInTraining,
        *,
        teacher_share: Share = 0.6,
        decay: Share = 0.995,
        power: NonNegative = 0.5,
        background_weight: Positive = 0.3,
        per_image: bool = True,
    ):
        super().__init__()
        self.teacher = model.new_teacher()
        self.teacher_share = teacher_share
        self.decay = decay
        self.per_image = per_image
        self.warm_up = _WARM_UP * model.num_steps
        shares = foreground_shares(stats)
        weights = (1 + 1 / (len(shares) * shares)) ** power
        self.register_buffer("weights", F.pad(weights, (1, 0), value=background_weight), persistent=False)
        self.register_buffer("share_sums", torch.zeros(len(self.weights), 1))
        self.register_buffer("relation_counts", torch.zeros(len(self.weights), 1))

    def forward(self, output: RelationOutput, targets: PairTargets) -> dict[str, Tensor]:
        shift = self.weights.log()
        logits = output.predicate_logits + shift
        weights = self.weights[targets.predicates]
        if self.per_image:
            weights = weights * self._shares_of_image(output.pairs.segments, targets.predicates)
        annotated = weighted_mean(F.cross_entropy(logits, targets.predicates, reduction="none"), weights)
        if targets.step <= self.warm_up:
            return {"predicates": annotated}

        taught = torch.softmax(self.teacher(output).predicate_logits + shift, 1)
        distilled = weighted_mean(F.cross_entropy(logits, taught, reduction="none"), weights)
        return {"predicates": (1 - self.teacher_share) * annotated, "teacher": self.teacher_share * distilled}

    def _shares_of_image(self, segments: Segments, predicates: Tensor) -> Tensor:
        """[P] 1 over the number of like relations in the image, scaled to a mean of 1 for each predicate."""
        num_predicates = len(self.weights)
        groups = segments.image * num_predicates + predicates
        num_alike = group_sum(torch.ones_like(predicates), groups, len(segments.counts) * num_predicates)[groups]
        shares = torch.where(predicates > 0, 1 / num_alike, 1.0)
        sums, counts = class_sums(shares[:, None], predicates, num_predicates)
        self.share_sums += sums
        self.relation_counts += counts
        return shares * (self.relation_counts / self.share_sums)[predicates, 0]

    def after_step(self, step: int) -> None:
        self.teacher.follow(min(self.decay, 1 - step**-_CATCH_UP_POWER))
