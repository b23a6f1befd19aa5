"""RelDN (Zhang et al., Graphical Contrastive Losses for Scene Graph Parsing, CVPR 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_ratio
from maskrcnn_benchmark.common.grouped import group_max
from maskrcnn_benchmark.common.registry import Count, NonNegative, Share
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.labels import best_foreground
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.outputs import HeadOutput

_SLOPE = 0.1  # of the leaky ReLUs
_SPATIAL_CODE_DIM = 28
_SPATIAL_DIM = 64
_ABSENT = -2.0  # below any affinity, and below its negative


def _offsets(source: Tensor, target: Tensor) -> Tensor:
    """[P, 6] the box regression from `source` to `target`, and the offset of the centre back."""
    source_sides = box_ops.sides(source).clamp(min=1)
    target_sides = box_ops.sides(target).clamp(min=1)
    shift = target[:, :2] + target_sides / 2 - source[:, :2] - source_sides / 2
    return torch.cat([shift / source_sides, (target_sides / source_sides).log(), -shift / target_sides], 1)


def spatial_code(objects: Objects, pairs: Pairs) -> Tensor:
    """[P, 28] the offsets between the subject, the object and their union, then where both lie in the image."""
    boxes = objects.boxes
    positions = geometry.box_code(objects)[:, 4:]  # [N, 5] corners and area
    subject_boxes = pairs.of_subject(boxes)
    object_boxes = pairs.of_object(boxes)
    union_boxes = box_ops.enclosing(subject_boxes, object_boxes)
    parts = [
        _offsets(subject_boxes, object_boxes),
        _offsets(subject_boxes, union_boxes),
        _offsets(union_boxes, object_boxes),
        pairs.of_subject(positions),
        pairs.of_object(positions),
    ]
    return torch.cat(parts, 1)


def contrastive_loss(affinity: Tensor, predicates: Tensor, sets: Tensor, num_sets: int, margin: float) -> Tensor:
    """The mean hinge between a set's weakest related pair and its strongest unrelated one.

    `affinity` is each pair's probability of being related, `predicates` its true predicate and `sets` its set, all [P].
    A set that lacks either kind is left out, and so is a pair that resampling ignores.
    """
    negated_related = (-affinity).masked_fill(predicates <= 0, _ABSENT)
    weakest = -group_max(negated_related, sets, num_sets, _ABSENT)
    unrelated = affinity.masked_fill(predicates != 0, _ABSENT)
    strongest = group_max(unrelated, sets, num_sets, _ABSENT)
    has_both = (weakest <= 1) & (strongest >= 0)
    hinges = (margin - weakest + strongest).relu() * has_both
    return global_ratio(hinges.sum(), has_both.sum())


@HEADS.register("RelDNPredictor", title="RelDN", subtree="RELDN")
class RelDN(RelationHead):
    """Adds the logits of a visual and a spatial module, and trains them with three contrastive losses.

    Each of these compares pairs that share their subject or their object. A weight of 0 turns one off.

    Args:
        hidden_dim: The width of the visual module's pair feature.
        margin: By how much the weakest related pair should beat the strongest unrelated one, in the probability of
            being related.
        class_agnostic_weight: A factor on the loss that compares all such pairs.
        entity_aware_weight: A factor on the loss that compares those whose other objects are of one class.
        predicate_aware_weight: A factor on the loss that compares those of one predicate. An unrelated pair counts with
            its predicted one.

    Details:
        - The paper pools the union feature from a second, trainable backbone. Here there is only one backbone.
        - The paper samples pairs anew for the contrastive losses. Here they read the same pairs as the main loss.
        - In SGCls and SGDet it reports the detector's object labels.
        - It was not compared with outputs of the authors' code. The tests check values that were worked out from the
          method's description.
    """

    scores_each_pair_alone = True
    embeds_labels = False
    refines_labels = False
    output_layers = ("mix.", "classifier.")

    def __init__(
        self,
        spec: HeadSpec,
        *,
        hidden_dim: Count = 1024,
        margin: Share = 0.2,
        class_agnostic_weight: NonNegative = 1.0,
        entity_aware_weight: NonNegative = 0.5,
        predicate_aware_weight: NonNegative = 0.1,
    ):
        super().__init__()
        self.spec = spec
        self.margin = margin
        self.weights = {
            "class_agnostic": class_agnostic_weight,
            "entity_aware": entity_aware_weight,
            "predicate_aware": predicate_aware_weight,
        }
        inner = hidden_dim * 3 // 2
        self.of_ends = PairLinear(spec.feature_dim, inner)
        self.of_union = xavier_linear(spec.feature_dim, inner, bias=False)
        self.mix = xavier_linear(inner, hidden_dim)
        self.classifier = xavier_linear(hidden_dim, spec.num_predicates)
        self.skip = PairLinear(spec.feature_dim, spec.num_predicates)
        self.spatial = nn.Sequential(
            nn.Linear(_SPATIAL_CODE_DIM, _SPATIAL_DIM),
            nn.LeakyReLU(_SLOPE),
            nn.Linear(_SPATIAL_DIM, _SPATIAL_DIM),
            nn.LeakyReLU(_SLOPE),
            nn.Linear(_SPATIAL_DIM, spec.num_predicates),
        )

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        object_features = scene.object_features

        # The visual module, with a skip connection from the two objects to the logits.
        inner = self.of_ends.of_pairs(object_features, object_features, pairs) + self.of_union(scene.union_features)
        features = F.leaky_relu(self.mix(F.leaky_relu(inner, _SLOPE)), _SLOPE)  # [P, hidden]
        visual_logits = self.classifier(features) + self.skip.of_pairs(object_features, object_features, pairs)
        logits = visual_logits.float() + self.spatial(spatial_code(objects, pairs))

        losses = {}
        if self.training:
            losses = self._contrastive_losses(logits + scene.priors(objects.labels, None).total, scene)
        return HeadOutput(logits, features, objects.logits, objects.labels, losses=losses)

    def _contrastive_losses(self, logits: Tensor, scene: Scene) -> dict[str, Tensor]:
        """Each loss contrasts the pairs that share an anchor: first their subject, then their object."""
        pairs = scene.pairs
        labels = scene.objects.targets
        targets = pairs.targets
        assert labels is not None and targets is not None
        affinity = 1 - logits.softmax(1)[:, 0]
        predicates = torch.where(targets > 0, targets, best_foreground(logits))

        losses: dict[str, Tensor] = {}
        for anchors, partners in ((pairs.subjects, pairs.objects), (pairs.objects, pairs.subjects)):
            # How each loss divides an anchor's pairs further: the [P] group of each, and the number of groups.
            divisions = {
                "class_agnostic": (torch.zeros_like(anchors), 1),
                "entity_aware": (labels[partners], self.spec.num_classes),
                "predicate_aware": (predicates, self.spec.num_predicates),
            }
            for name, (groups, num_groups) in divisions.items():
                if self.weights[name] == 0:
                    continue
                sets = anchors * num_groups + groups
                loss = contrastive_loss(affinity, targets, sets, len(labels) * num_groups, self.margin)
                losses[name] = losses.get(name, 0) + self.weights[name] * loss
        return losses
