# Put this file in the folder where you ran `sgg demo`, and run:
#   sgg train --config-file configs/demo/boxes.yaml PLUGINS self_training.py LOSS.NAME self_training \
#     OUTPUT_DIR checkpoints/self_training
"""A moving-average teacher gives pseudo-labels to overlapping pairs that have no annotation.

The teacher belongs to the loss. Checkpoints keep it for resuming, and `sgg export` leaves it out.
"""

from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.extend import (
    LOSSES,
    DatasetStats,
    ModelInTraining,
    NonNegative,
    PairTargets,
    RelationLoss,
    RelationOutput,
    Share,
    box_iou,
    weighted_mean,
)


@LOSSES.register("self_training")
class SelfTraining(RelationLoss):
    """Learns from the annotations and from the teacher, with any head.

    Args:
        decay: The share of its weights that the teacher keeps at each step.
        threshold: The confidence that the teacher needs to label a pair.
        weight: The factor on the loss of the pseudo-labels.
    """

    def __init__(
        self,
        stats: DatasetStats,
        model: ModelInTraining,
        *,
        decay: Share = 0.99,
        threshold: Share = 0.7,
        weight: NonNegative = 0.2,
    ):
        super().__init__()
        self.teacher = model.new_teacher()
        self.decay = decay
        self.threshold = threshold
        self.weight = weight
        self.warm_up = model.num_steps // 4  # until then, the teacher knows too little

    def forward(self, output: RelationOutput, targets: PairTargets) -> dict[str, Tensor]:
        logits, pairs, boxes = output.predicate_logits, output.pairs, output.objects.boxes
        errors = F.cross_entropy(logits, targets.predicates, reduction="none")  # [P]
        if targets.step <= self.warm_up:
            return {"annotated": errors.mean()}

        taught = self.teacher(output).predicate_logits  # [P, R] for the same pairs
        confidence, column = taught[:, 1:].softmax(1).max(1)  # without the background, so column 0 is predicate 1
        overlaps = box_iou(pairs.of_subject(boxes), pairs.of_object(boxes)) > 0
        is_relabelled = (targets.predicates == 0) & overlaps & (confidence >= self.threshold)
        pseudo_errors = F.cross_entropy(logits, column + 1, reduction="none")
        return {
            "annotated": weighted_mean(errors, (~is_relabelled).float()),
            "pseudo_labels": self.weight * weighted_mean(pseudo_errors, is_relabelled.float()),
        }

    def after_step(self, step: int) -> None:
        self.teacher.follow(self.decay)
