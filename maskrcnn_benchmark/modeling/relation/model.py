"""The trained part of a model: from a percept and pairs to logits, through features, a head and the priors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Part
from maskrcnn_benchmark.common.returned import check_tensor
from maskrcnn_benchmark.debias.losses.base import Classifier, Edit, RelationLoss
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS
from maskrcnn_benchmark.modeling.heads.base import HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.perception.base import Percept, Perception
from maskrcnn_benchmark.modeling.perception.objects import with_logits
from maskrcnn_benchmark.modeling.relation.checks import check_head_output
from maskrcnn_benchmark.modeling.relation.features import FeatureSpec, build_object_features, build_union_features
from maskrcnn_benchmark.modeling.relation.fusion import FusionSpec, PriorFusion
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.outputs import HeadOutput, RelationOutput

CLASSIFIER_PREFIX = "loss_classifier."  # of the tensors of a loss's classifier


@dataclass(frozen=True)
class RelationSpec:
    head: Part[RelationHead]
    head_spec: HeadSpec
    features: FeatureSpec
    fusion: FusionSpec
    classifier_of: Part[RelationLoss] | None = None  # the loss whose classifier replaces the head's
    loss_frequency: tuple[bool, bool] = (True, True)  # whether that uses FREQ, and whether it trains it


@dataclass(frozen=True)
class ModelInput:
    percept: Percept
    pairs: Pairs
    step: int = 0  # in training, counted from 1
    annotations: Batch | None = None  # in training
    edit_objects: Edit | None = None  # of the object features, when a loss runs the model again
    edit_unions: Edit | None = None  # of the union features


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

    @property
    def tokens(self) -> Tensor | None:
        """[N, D] the perception's own feature of each box, if it gave any."""
        assert isinstance(self.relations.model_input, ModelInput)
        return self.relations.model_input.percept.box_features


class RelationModel(nn.Module):
    def __init__(self, spec: RelationSpec, perception: Perception):
        """It keeps no part of `perception`, which only says what the features are pooled from."""
        super().__init__()
        head_spec = replace(
            spec.head_spec,
            has_visual_features=bool(perception.map_channels or perception.box_channels),
            scene_dim=perception.map_channels or spec.head_spec.feature_dim,
        )
        head = spec.head.build(head_spec)
        label_embedding = None if head.embeds_labels else head_spec.label_embedding()
        fusion = PriorFusion(spec.fusion, head_spec.stats, head_spec.embed_dim, label_embedding)
        classifier = None
        if head_spec.task is Task.SGCLS and not perception.classifies_boxes:
            classifier = nn.Linear(head_spec.feature_dim, head_spec.num_classes)

        self.object_features = None
        paints_scene = head.reads_scene and not perception.map_channels
        if head.reads_objects or paints_scene or classifier is not None:
            self.object_features = build_object_features(spec.features, head_spec, perception)
        self.union_features = None
        if head.reads_unions:
            width = head.union_dim or head_spec.feature_dim
            self.union_features = build_union_features(spec.features, head_spec, perception, width)
        self.classifier = classifier
        self.head = head
        self.head_spec = head_spec
        self.fusion = fusion
        self.loss_classifier: Classifier | None = None  # the loader adds it, since its width comes from a trial run

    def make_room(self, weights: Mapping[str, Tensor], device: torch.device) -> None:
        """Before these weights are loaded: take the size of their FREQ table, and what a staged method has added."""
        self.fusion.shape_table_like(weights, "fusion.")
        for name in STAGED_METHODS:
            STAGED_METHODS[name].part.extend_model(self, weights)
        self.to(device)

    @property
    def reads_maps(self) -> bool:
        return self.object_features is not None or self.union_features is not None or self.head.reads_scene

    @property
    def scores_each_pair_alone(self) -> bool:
        """Each class must say so itself, since a subclass may add what its parent lacks."""
        parts = [self.head] if self.loss_classifier is None else [self.head, self.loss_classifier]
        return all(vars(type(part)).get("scores_each_pair_alone", False) for part in parts)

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

    def forward(self, inputs: ModelInput) -> ModelOutput:
        percept, pairs = inputs.percept, inputs.pairs
        objects = percept.objects
        scene = Scene(
            objects=objects,
            pairs=pairs,
            compute_object_features=partial(self._object_features, percept, inputs.edit_objects),
            compute_union_features=partial(self._union_features, percept, pairs, inputs.edit_unions),
            fusion=self.fusion,
            pixels=percept.pixels,
            maps=percept.maps,
            step=inputs.step,
            annotations=inputs.annotations,
        )
        head = self.head(scene)
        if not torch.compiler.is_compiling():  # in an export, reading a length would fix it
            check_head_output(self.head, self.head_spec, scene, head)

        labels = objects.labels if objects.keeps_labels else head.labels
        priors = scene.priors(labels, head.label_embeddings)
        visual = head.logits.float()
        relations = RelationOutput(
            predicate_logits=visual if head.includes_priors else visual + priors.total,
            pair_features=head.pair_features,
            visual=visual,
            frequency=priors.frequency,
            embedding=priors.embedding,
            objects=objects,
            pairs=pairs,
            labels=labels,
            object_logits=head.object_logits,
            model_input=inputs,
        )
        if self.loss_classifier is not None:
            logits = self.loss_classifier(relations)
            if not torch.compiler.is_compiling():
                shape = {"P": len(pairs), "R": self.head_spec.num_predicates}
                check_tensor(self.loss_classifier, "forward", logits, shape)
            relations = replace(relations, predicate_logits=logits.float())
        return ModelOutput(scene, head, relations)

    def _object_features(self, percept: Percept, edit: Edit | None = None) -> Tensor:
        features = percept.object_features
        if features is None:
            if self.object_features is None:
                raise InputError(f"{self.head.registered_as} reads object features, but sets reads_objects = False")
            features = self.object_features(percept.objects, percept.visual)
        return features if edit is None else edit(features)

    def _union_features(self, percept: Percept, pairs: Pairs, edit: Edit | None) -> Tensor:
        if self.union_features is None:
            raise InputError(f"{self.head.registered_as} reads union features, but sets reads_unions = False")
        features = self.union_features(percept.objects, pairs, percept.visual)
        return features if edit is None else edit(features)
