"""A relation model: objects, pairs, features, a head and the priors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.detector.faster_rcnn import Detector
from maskrcnn_benchmark.modeling.layers.pyramid import Pyramid
from maskrcnn_benchmark.modeling.relation import objects as build
from maskrcnn_benchmark.modeling.relation.fusion import PriorFusion
from maskrcnn_benchmark.modeling.relation.head import RelationHead
from maskrcnn_benchmark.modeling.relation.pairs import ALL_PAIRS, InferencePairs, TrainingPairs
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.graph import HeadOutput, Objects, Pairs, RelationOutput


@dataclass(frozen=True)
class NetworkOutput:
    objects: Objects
    pairs: Pairs
    head: HeadOutput
    relations: RelationOutput
    classifier_logits: Tensor | None  # [N, C] with gradient, if the network has its own box classifier
    scene: Scene


@dataclass(frozen=True)
class Features:
    """The modules of a feature source. One that the head does not read is None."""

    objects: nn.Module | None  # (objects, pyramid) to [N, D]
    unions: nn.Module | None  # (objects, pairs, pyramid) to [P, D]
    classifier: nn.Module | None  # [N, D] to [N, C]: names the boxes in SGCls, where there is no detector to do it


class RelationNetwork(nn.Module):
    anchor: Tensor
    transition: Tensor | None  # [R, R] a fixed linear map of the fused logits

    def __init__(
        self,
        task: Task,
        detector: Detector | None,
        features: Features,
        head: RelationHead,
        fusion: PriorFusion,
        training_pairs: TrainingPairs,
        inference_pairs: InferencePairs,
        propose_truth: bool,
        maps_logits: bool,
    ):
        """`propose_truth` adds the annotated boxes to the detector's proposals in training."""
        super().__init__()
        self.task = task
        self.detector = detector
        self.object_features, self.union_features = features.objects, features.unions
        self.classifier = features.classifier
        self.head, self.fusion = head, fusion
        self.training_pairs, self.inference_pairs, self.propose_truth = training_pairs, inference_pairs, propose_truth
        self.register_buffer("anchor", torch.zeros(0), persistent=False)  # follows the model to its device
        self.register_buffer("transition", torch.eye(fusion.num_predicates) if maps_logits else None)

    @property
    def unused_weights(self) -> tuple[str, ...]:
        """Prefixes of tensors that a checkpoint may have although this model does not."""
        parts = ("object_features", "union_features", "classifier")
        absent = [f"{name}." for name in parts if getattr(self, name) is None]
        return (*absent, *(f"head.{prefix}" for prefix in self.head.unused_weights))

    def forward(self, batch: Batch, on_annotations: bool = False) -> NetworkOutput:
        """`on_annotations` takes the annotated boxes and all their pairs, whatever the task."""
        pyramid = cache(lambda: None if self.detector is None else self.detector.pyramid(batch))
        objects = unlabelled = build.with_given_labels(batch, self._objects(batch, pyramid, on_annotations))
        object_features = cache(lambda: _part(self.object_features, "reads_objects")(unlabelled, pyramid()))
        classifier_logits = None
        if self.classifier is not None and self.task is Task.SGCLS:
            classifier_logits = self.classifier(object_features()).float()
            objects = build.with_logits(objects, classifier_logits.detach())

        if self.training:
            pairs = self.training_pairs(batch, objects)
        else:
            choose = ALL_PAIRS if on_annotations else self.inference_pairs
            pairs = choose(objects, lambda: self.fusion.related_share(objects))

        def union_features() -> Tensor:
            return _part(self.union_features, "reads_unions")(objects, pairs, pyramid())

        scene = Scene(objects, pairs, object_features, union_features, self.fusion, [s.pixels for s in batch.samples])
        head = self.head(scene)
        priors = scene.priors(objects.labels if objects.keeps_labels else head.labels, head.label_embeddings)
        visual = head.logits.float()
        logits = visual if head.includes_priors else visual + priors.total
        if self.transition is not None:
            with torch.autocast(logits.device.type, enabled=False):
                logits = logits @ self.transition.T
        relations = RelationOutput(logits, head.pair_features, visual, priors.frequency, priors.embedding)
        return NetworkOutput(objects, pairs, head, relations, classifier_logits, scene)

    def _objects(self, batch: Batch, pyramid: Callable[[], Pyramid | None], on_annotations: bool) -> Objects:
        device, classes, match_iou = self.anchor.device, self.fusion.num_classes, self.training_pairs.match_iou
        if self.task.boxes_given or on_annotations:
            labelled = self.task is not Task.SGCLS
            objects = build.given_objects(batch, classes, device, labelled=labelled, training=self.training)
            if labelled or self.detector is None or self.detector.box_head is None:
                return objects
            return build.with_logits(
                objects, self.detector.box_head(pyramid(), objects.boxes, objects.segments.image)[0]
            )
        if batch.samples[0].detections is not None:
            return build.listed_objects(batch, classes, device, match_iou, self.training)
        features = pyramid()
        assert self.detector is not None and features is not None
        detections = self.detector.detect(batch, features, self.training and self.propose_truth)
        return build.detected_objects(batch, detections, match_iou, self.training)


def _part(module: nn.Module | None, flag: str) -> nn.Module:
    assert module is not None, f"the head reads features although its `{flag}` is false"
    return module
