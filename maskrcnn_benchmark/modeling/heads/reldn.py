"""RelDN (Zhang et al., Graphical Contrastive Losses for Scene Graph Parsing, CVPR 2019).

The paper pools the union from a second, trainable backbone and samples pairs anew for its contrastive losses. Here the
union feature and the pairs are those that every head gets.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_ratio
from maskrcnn_benchmark.common.grouped import group_max
from maskrcnn_benchmark.common.registry import Count, NonNegative, Share
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.outputs import HeadOutput

_SLOPE = 0.1
_SPATIAL_DIM = 64
_ABSENT = -2.0  # below any affinity, and below its negative


def _offsets(a: Tensor, b: Tensor) -> Tensor:
    """[P, 6] the box regression from a to b, and the offset of the centre back."""
    a_sides, b_sides = box_ops.sides(a).clamp(min=1), box_ops.sides(b).clamp(min=1)
    shift = b[:, :2] + b_sides / 2 - a[:, :2] - a_sides / 2
    return torch.cat([shift / a_sides, (b_sides / a_sides).log(), -shift / b_sides], 1)


def spatial_code(objects: Objects, pairs: Pairs) -> Tensor:
    """[P, 28]"""
    boxes, size = objects.boxes, objects.image_sizes
    own = torch.cat([boxes / size.repeat(1, 2), (box_ops.sides(boxes) / size).prod(1, keepdim=True)], 1)
    subject, object_ = pairs.of_subject(boxes), pairs.of_object(boxes)
    union = box_ops.enclosing(subject, object_)
    between = [_offsets(subject, object_), _offsets(subject, union), _offsets(union, object_)]
    return torch.cat([*between, pairs.of_subject(own), pairs.of_object(own)], 1)


def contrastive_loss(affinity: Tensor, predicates: Tensor, sets: Tensor, num_sets: int, margin: float) -> Tensor:
    """The mean hinge between a set's weakest related pair and its strongest unrelated one. All three are [P].

    A set that lacks either kind is left out, and so is a pair that resampling ignores.
    """
    weakest = -group_max((-affinity).masked_fill(predicates <= 0, _ABSENT), sets, num_sets, _ABSENT)
    strongest = group_max(affinity.masked_fill(predicates != 0, _ABSENT), sets, num_sets, _ABSENT)
    has_both = (weakest <= 1) & (strongest >= 0)
    return global_ratio(((margin - weakest + strongest).relu() * has_both).sum(), has_both.sum())


@HEADS.register("RelDNPredictor", title="RelDN", subtree="RELDN")
class RelDN(RelationHead):
    """The three weights are those of the contrastive losses; 0 turns one off."""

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
        self.spec, self.margin = spec, margin
        self.weights = {
            "class_agnostic": class_agnostic_weight,
            "entity_aware": entity_aware_weight,
            "predicate_aware": predicate_aware_weight,
        }
        inner = hidden_dim * 3 // 2
        self.of_ends, self.of_union = PairLinear(spec.feature_dim, inner), xavier_linear(spec.feature_dim, inner, False)
        self.mix, self.classifier = xavier_linear(inner, hidden_dim), xavier_linear(hidden_dim, spec.num_predicates)
        self.skip = PairLinear(spec.feature_dim, spec.num_predicates)
        self.spatial = nn.Sequential(
            *(nn.Linear(28, _SPATIAL_DIM), nn.LeakyReLU(_SLOPE), nn.Linear(_SPATIAL_DIM, _SPATIAL_DIM)),
            *(nn.LeakyReLU(_SLOPE), nn.Linear(_SPATIAL_DIM, spec.num_predicates)),
        )

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs, own = scene.objects, scene.pairs, scene.object_features
        inner = self.of_ends.of_pairs(own, own, pairs) + self.of_union(scene.union_features)
        features = F.leaky_relu(self.mix(F.leaky_relu(inner, _SLOPE)), _SLOPE)
        logits = self.classifier(features) + self.skip.of_pairs(own, own, pairs)
        logits = logits.float() + self.spatial(spatial_code(objects, pairs))
        losses = self._losses(logits + scene.priors(objects.labels, None).total, scene) if self.training else {}
        return HeadOutput(logits, features, objects.logits, objects.labels, None, losses)

    def _losses(self, logits: Tensor, scene: Scene) -> dict[str, Tensor]:
        pairs, labels, truth = scene.pairs, scene.objects.targets, scene.pairs.targets
        assert labels is not None and truth is not None
        affinity = 1 - logits.softmax(1)[:, 0]
        predicates = torch.where(truth > 0, truth, logits[:, 1:].argmax(1) + 1)
        losses: dict[str, Tensor] = {}
        for anchors, partners in ((pairs.subjects, pairs.objects), (pairs.objects, pairs.subjects)):
            divisions = {
                "class_agnostic": (torch.zeros_like(anchors), 1),
                "entity_aware": (labels[partners], self.spec.num_classes),
                "predicate_aware": (predicates, self.spec.num_predicates),
            }
            for name, (part, parts) in divisions.items():
                if weight := self.weights[name]:
                    loss = contrastive_loss(affinity, truth, anchors * parts + part, len(labels) * parts, self.margin)
                    losses[name] = losses.get(name, 0) + weight * loss
        return losses
