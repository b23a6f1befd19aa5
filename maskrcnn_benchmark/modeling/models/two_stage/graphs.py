"""A two-stage model as two modules that torch can export."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.heads.base import HEADS
from maskrcnn_benchmark.modeling.layers.labels import single_label_logits
from maskrcnn_benchmark.modeling.models.base import OnnxGraphs
from maskrcnn_benchmark.modeling.models.two_stage.spec import TwoStageSpec
from maskrcnn_benchmark.modeling.perception.base import Percept
from maskrcnn_benchmark.modeling.perception.per_object import HubDetector, selection
from maskrcnn_benchmark.modeling.perception.per_object.perceptions import stored_form
from maskrcnn_benchmark.modeling.perception.per_object.pixels import size_of
from maskrcnn_benchmark.modeling.perception.per_object.trunk import Candidates
from maskrcnn_benchmark.modeling.relation.model import ModelInput
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.objects import Objects, Pairs, Segments

if TYPE_CHECKING:
    from maskrcnn_benchmark.modeling.models.two_stage.model import TwoStage

_EXTRA_OBJECTS = 2


def check_exportable(spec: TwoStageSpec) -> None:
    head = spec.relations.head
    if not head.cls.exports_to_onnx:
        able = ", ".join(name for name in HEADS if HEADS[name].part.exports_to_onnx)
        raise InputError(f"the head {head.name} cannot be exported to ONNX; {able} can. Without --onnx, any head can")
    perception = spec.perception
    has_no_pixels = perception.name == "backbone" and spec.perception_spec.backbone is None
    if perception.cls is not HubDetector and (not has_no_pixels or spec.task is Task.SGCLS):
        raise InputError(
            f"the perception {perception.name} cannot be exported to ONNX for {spec.task}; "
            "a Hub detector can, and a model that is given boxes and labels and reads no pixels"
        )
    on_the_host = {
        "TEST.RELATION.RELATION_NMS": spec.inference.decoder.relation_nms,
        "TEST.RELATION.PAIR_SHORTLIST": spec.inference.pairs.shortlist,
        "MODEL.ROI_RELATION_HEAD.MAX_PROPOSAL_PAIR": spec.inference.pairs.limit,
    }
    for key, value in on_the_host.items():
        if value:
            raise InputError(f"{key} cannot be exported to ONNX; set it to 0")


class DetectorGraph(nn.Module):
    """In float32, whatever the model's PRECISION."""

    def __init__(self, perception: HubDetector):
        super().__init__()
        self.settings = replace(perception.detection, is_fast=False)
        self.trunk = perception.new_trunk(self.settings)
        self.top = perception.top
        self.queries = nn.Buffer(perception.queries)
        self.averager = perception.averager() if perception.settings.timm_name else None

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """[H, W, 3] uint8 RGB to [N, 4] boxes, [N] labels, [N] scores and, if the model has any, [N, D] features."""
        of_trunk = final = self.trunk([image]).rows(0)
        if self.top is not None:
            of_trunk = selection.worth_keeping(of_trunk, self.settings)
            as_cached = of_trunk._replace(tokens=stored_form(of_trunk.tokens).float())
            final = self.top(Candidates.stacked([as_cached]), self.queries).rows(0)
        rows, size = selection.detected_rows(final, self.settings), size_of(image)
        found = selection.in_pixels(final.boxes[rows], size), *selection.best_classes(final.rows(rows))

        features = [of_trunk.tokens[rows]] if self.settings.gives_tokens else []
        if self.averager is not None:
            features += self.averager([image], [selection.in_pixels(of_trunk.boxes[rows], size)])
        return (*found, stored_form(torch.cat(features, 1)).float()) if features else found


class RelationGraph(nn.Module):
    def __init__(self, model: "TwoStage"):
        super().__init__()
        self.relation_model = model.relation_model
        self.scorer = model.scorer
        self.decoder = model.spec.inference.decoder
        self.num_classes = model.vocabulary.num_objects
        # Without a detector, a PredCls model is given its objects, as in its tests.
        self.takes_detections = model.spec.task is Task.SGDET or isinstance(model.perception, HubDetector)
        self.require_overlap = model.spec.inference.pairs.require_overlap and self.takes_detections
        self.resizes = not model.perception.works_per_object
        self.min_size = model.spec.settings["INPUT.MIN_SIZE_TEST"]
        self.max_size = model.spec.settings["INPUT.MAX_SIZE_TEST"]

    def forward(
        self, image_size: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor, features: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """[P, 3] subject row, predicate and object row, best first; their [P] scores and their predicates' [P].

        Last come the [N] scores of the objects, which the head may have corrected.
        """
        # Two made-up objects come first, and their pair, so that no operator meets an empty tensor.
        boxes = torch.minimum(_padded(boxes, 0).clamp(min=0), image_size.repeat(2) - 1)
        if self.resizes:
            new_size = self._resized(image_size.long()).float()
            boxes, image_size = boxes * (new_size / image_size).repeat(2), new_size
        objects = self._objects(image_size, boxes, _padded(labels, 1), _padded(scores, 1))
        box_features = None if features is None else _padded(features, 0)
        pairs = self._pairs(objects)
        percept = Percept(objects, has_labels=True, maps=None, pixels=(), box_features=box_features)
        output = self.relation_model(ModelInput(percept, pairs))
        _, _, object_scores = self.decoder.final_objects(output)

        # The made-up pair is ranked first, and dropped.
        is_made_up = pairs.subjects[:, None] < _EXTRA_OBJECTS
        all_scores = torch.where(is_made_up, torch.inf, self.scorer(output.relations))
        triplets, triplet_scores, predicate_scores = (
            rows[1:] for rows in pairs.ranked_triplets(all_scores, object_scores)
        )
        triplets = triplets - torch.tensor([_EXTRA_OBJECTS, 0, _EXTRA_OBJECTS])
        return triplets, triplet_scores, predicate_scores, object_scores[_EXTRA_OBJECTS:]

    def _resized(self, size: Tensor) -> Tensor:
        """[2] the loader's `resized_size`, in tensors. The model has seen boxes only in images of such a size."""
        short, long = size.min(), size.max()
        new_short = box_ops.longest_short_side(short, long, self.max_size).clamp(1, self.min_size)
        return size * new_short // short

    def _objects(self, image_size: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor) -> Objects:
        count = boxes.shape[0]
        return Objects(
            segments=_one_image(count),
            boxes=boxes,
            image_sizes=image_size.expand(count, 2),
            logits=single_label_logits(labels, scores, self.num_classes),
            labels=labels,
            scores=scores,
            class_boxes=boxes[:, None].expand(-1, self.num_classes, -1) if self.takes_detections else None,
        )

    def _pairs(self, objects: Objects) -> Pairs:
        rows = objects.segments.slot
        is_real = rows >= _EXTRA_OBJECTS
        allowed = is_real[:, None] & is_real & (rows[:, None] != rows)
        if self.require_overlap:
            allowed = allowed & (box_ops.intersection(objects.boxes[:, None], objects.boxes[None]) > 0)
        chosen = (allowed | ((rows[:, None] == 0) & (rows == 1))).nonzero()
        torch._check(chosen.shape[0] >= 3)  # only for tracing, which would branch on fewer; one pair runs as well
        return Pairs(_one_image(chosen.shape[0]), chosen[:, 0], chosen[:, 1])


def graphs_of(model: "TwoStage") -> OnnxGraphs:
    detector = DetectorGraph(model.perception) if isinstance(model.perception, HubDetector) else None
    count = 5
    objects = [torch.ones(count, 4).cumsum(1), torch.ones(count, dtype=torch.int64), torch.full((count,), 0.5)]
    if model.perception.box_channels:
        objects.append(torch.ones(count, model.perception.box_channels))
    reads_aspect_ratio = detector is not None and detector.trunk.reads_aspect_ratio
    return OnnxGraphs(detector, RelationGraph(model), objects, reads_aspect_ratio)


def _padded(rows: Tensor, value: int) -> Tensor:
    return torch.cat([rows.new_full((_EXTRA_OBJECTS, *rows.shape[1:]), value), rows])


def _one_image(count: int) -> Segments:
    return Segments((count,), torch.zeros(count, dtype=torch.int64), torch.arange(count))
