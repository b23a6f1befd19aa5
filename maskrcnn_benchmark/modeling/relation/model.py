"""The trained part of a model: from a percept and pairs to logits, through features, a head and the priors."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.registry import Part
from maskrcnn_benchmark.modeling.heads.base import HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.perception.base import Percept, Perception
from maskrcnn_benchmark.modeling.perception.objects import with_logits
from maskrcnn_benchmark.modeling.relation.features import FeatureSpec, build_object_features, build_union_features
from maskrcnn_benchmark.modeling.relation.fusion import FusionSpec, PriorFusion
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.outputs import HeadOutput, RelationOutput


@dataclass(frozen=True)
class RelationSpec:
    head: Part[RelationHead]
    head_spec: HeadSpec
    features: FeatureSpec
    fusion: FusionSpec
    has_logit_map: bool = False  # it ends in a fixed linear map, which a staged method has derived


@dataclass(frozen=True)
class ModelOutput:
    scene: Scene  # what the head read
    head: HeadOutput  # what it returned
    relations: RelationOutput  # the same after fusion

    @property
    def objects(self) -> Objects:
        return self.scene.objects

    @property
    def pairs(self) -> Pairs:
        return self.scene.pairs


class RelationModel(nn.Module):
    transition: Tensor | None  # [R, R] the logit map

    def __init__(self, spec: RelationSpec, perception: Perception):
        """It keeps no part of `perception`, which only says what the features are pooled from."""
        super().__init__()
        head_spec = replace(
            spec.head_spec, has_visual_features=bool(perception.map_channels or perception.box_channels)
        )
        head = spec.head.build(head_spec)
        label_embedding = None if head.embeds_labels else head_spec.label_embedding()
        fusion = PriorFusion(spec.fusion, head_spec.stats, head_spec.embed_dim, label_embedding)
        classifier = None
        if head_spec.task is Task.SGCLS and not perception.classifies_boxes:
            classifier = nn.Linear(head_spec.feature_dim, head_spec.num_classes)

        self.object_features = None
        if head.reads_objects or classifier is not None:
            self.object_features = build_object_features(spec.features, head_spec, perception)
        self.union_features = None
        if head.reads_unions:
            self.union_features = build_union_features(spec.features, head_spec, perception)
        self.classifier = classifier
        self.head = head
        self.fusion = fusion
        self.register_buffer("transition", torch.eye(head_spec.num_predicates) if spec.has_logit_map else None)

    @property
    def reads_maps(self) -> bool:
        return self.object_features is not None or self.union_features is not None

    @property
    def unused_weights(self) -> tuple[str, ...]:
        """Prefixes of tensors that a checkpoint may have although this model does not."""
        parts = ("object_features", "union_features", "classifier")
        absent = [f"{name}." for name in parts if getattr(self, name) is None]
        return (*absent, *(f"head.{prefix}" for prefix in self.head.unused_weights))

    def classify_boxes(self, percept: Percept) -> tuple[Percept, Tensor | None]:
        """Label the boxes of SGCls if the perception could not. Also returns those [N, C] logits, for their loss."""
        if percept.has_labels:
            return percept, None
        assert self.classifier is not None
        features = self._object_features(percept)
        logits = self.classifier(features).float()
        objects = with_logits(percept.objects, logits.detach())
        return replace(percept, objects=objects, has_labels=True, object_features=features), logits

    def forward(self, percept: Percept, pairs: Pairs) -> ModelOutput:
        objects = percept.objects
        scene = Scene(
            objects=objects,
            pairs=pairs,
            compute_object_features=partial(self._object_features, percept),
            compute_union_features=partial(self._union_features, percept, pairs),
            fusion=self.fusion,
            pixels=percept.pixels,
        )
        head = self.head(scene)
        labels = objects.labels if objects.keeps_labels else head.labels
        priors = scene.priors(labels, head.label_embeddings)
        visual = head.logits.float()
        logits = visual if head.includes_priors else visual + priors.total
        if self.transition is not None:
            with torch.autocast(logits.device.type, enabled=False):
                logits = logits @ self.transition.T
        relations = RelationOutput(logits, head.pair_features, visual, priors.frequency, priors.embedding)
        return ModelOutput(scene, head, relations)

    def _object_features(self, percept: Percept) -> Tensor:
        if percept.object_features is not None:
            return percept.object_features
        assert self.object_features is not None, "the head reads object features although `reads_objects` is false"
        return self.object_features(percept.objects, percept.visual)

    def _union_features(self, percept: Percept, pairs: Pairs) -> Tensor:
        assert self.union_features is not None, "the head reads union features although `reads_unions` is false"
        return self.union_features(percept.objects, pairs, percept.visual)
