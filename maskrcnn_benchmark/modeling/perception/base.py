"""The base class of perceptions: the part of a model that turns images into objects and feature maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.errors import blame
from maskrcnn_benchmark.common.registry import Configurable, Registry
from maskrcnn_benchmark.common.returned import check_tensor, wrong_return
from maskrcnn_benchmark.modeling.perception.backbones.backbone import Backbone
from maskrcnn_benchmark.modeling.perception.box_mlp import BoxMLP
from maskrcnn_benchmark.modeling.perception.objects import (
    annotated_objects,
    checked_detections,
    detected_objects,
    with_given_labels,
    with_logits,
)
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.modeling.perception.spec import PerceptionSpec
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.objects import Objects
from maskrcnn_benchmark.structures.prediction import Detections


@dataclass(frozen=True)
class Percept:
    """What a perception found in a batch. A relation model sees nothing else of the images."""

    objects: Objects  # `objects.are_detections` says whether the boxes were detected or given
    has_labels: bool  # False for given boxes that nothing has classified yet
    maps: Pyramid | None  # what features are pooled from; None if the model has none, or reads none
    pixels: Sequence[Tensor | None]  # each resized image, [H, W, 3] uint8 RGB on the host
    object_features: Tensor | None = None  # [N, D] once the relation model has computed them
    box_features: Tensor | None = None  # [N, box_channels] in place of `maps`, from a perception that works per object
    losses: Mapping[str, Tensor] = field(default_factory=dict)  # of a perception that is being trained

    @property
    def visual(self) -> Pyramid | Tensor | None:
        """What object and union features are computed from."""
        return self.maps if self.box_features is None else self.box_features


class Perception(nn.Module, Configurable):
    """Turns images into objects and feature maps.

    Its constructor takes a PerceptionSpec, then its options as keyword-only arguments, which become its config keys.

    Objects and features are chosen apart. To supply objects, set `finds_boxes` and override `detect`. To supply
    features, set `map_channels` and `map_scales` and override `feature_maps`; otherwise they are the backbone's.
    """

    finds_boxes: ClassVar[bool] = False  # it has `detect`, so it can do SGDet
    classifies_boxes: ClassVar[bool] = False  # it has `classify`; otherwise SGCls trains a linear classifier
    reads_pixels: ClassVar[bool] = True  # even where the config names no backbone. False if it needs no images
    works_per_object: ClassVar[bool] = False  # it takes images at their own size, and gives no maps but `box_features`
    inference_options: ClassVar[tuple[str, ...]] = ()  # options that a test may change

    spec: PerceptionSpec  # what it was built from
    map_channels: int  # of its feature maps; by default the backbone's
    map_scales: tuple[float, ...]  # each map's size over the image's, such as 0.25; by default the backbone's
    device_marker: Tensor

    def __init__(self, spec: PerceptionSpec):
        super().__init__()
        self.spec = spec
        self.backbone = None if spec.backbone is None else Backbone(spec.backbone, spec.is_new)
        self.map_channels = 0 if self.backbone is None else self.backbone.channels
        self.map_scales = () if self.backbone is None else self.backbone.scales
        self.box_channels = 0
        self.register_buffer("device_marker", torch.zeros(0), persistent=False)

    @property
    def device(self) -> torch.device:
        """Where it runs, and where its maps must be."""
        return self.device_marker.device

    def feature_maps(self, batch: Batch) -> Pyramid | None:
        """A Pyramid of each image's maps, with `map_channels` channels at each of `map_scales`."""
        if self.backbone is None:
            return None
        return self.backbone([sample.pixels for sample in batch.samples])

    def detect(self, batch: Batch, maps: Pyramid | None) -> list[Detections]:
        """One Detections for each image, in the pixels of its `sample.pixels`."""
        raise NotImplementedError

    def classify(self, objects: Objects, maps: Pyramid | None) -> Tensor:
        """[N, C] logits for given boxes."""
        raise NotImplementedError

    def unfindable_classes(self, classes: tuple[str, ...]) -> str:
        """A sentence that names those of `classes` which its detector can never find, or nothing."""
        return ""

    def trained_parts(self) -> dict[str, nn.Module]:
        """Its modules that train with the relation model, by the prefix of their tensors' names. The rest is frozen."""
        return {}

    def lr_factor(self, parameter_name: str) -> float:
        return 1.0

    def with_tokens(self, batch: Batch, task: Task) -> Percept:
        """For a caller who wants features of a model that reads none: the percept with any `box_features` it has."""
        return self(batch, task, with_maps=False)

    def box_mlp(self) -> BoxMLP | None:
        """A trained network on pooled boxes, if there is one, for the relation model's features to start from."""
        return None

    def speed_up(self, dtype: torch.dtype) -> None:
        """Called once, when the frozen weights are on their device. It must not change the results."""
        if self.backbone is not None:
            self.backbone.speed_up(dtype)

    @torch.no_grad()
    def forward(self, batch: Batch, task: Task, with_maps: bool, for_training: bool = False) -> Percept:
        """The objects come from the annotations, from a file of detections, or from this perception's detector."""
        from_file = [sample.detections for sample in batch.samples if sample.detections is not None]
        must_classify = task is Task.SGCLS and self.classifies_boxes
        must_detect = not task.boxes_given and not from_file
        maps = self._checked_maps(batch) if with_maps or must_classify or must_detect else None

        num_classes = self.spec.vocabulary.num_objects
        if task.boxes_given:
            objects = annotated_objects(batch, num_classes, self.device, with_labels=task is Task.PREDCLS)
            if must_classify:
                logits = self.classify(objects, maps)
                check_tensor(self, "classify", logits, {"N": len(objects), "C": num_classes})
                objects = with_logits(objects, logits)
        elif from_file:
            objects = detected_objects(batch, from_file, num_classes, self.device)
        else:
            objects = self.find_objects(batch, maps, for_training)

        has_labels = task is not Task.SGCLS or must_classify
        pixels = [sample.pixels for sample in batch.samples]
        return Percept(with_given_labels(batch, objects), has_labels, maps, pixels)

    def _checked_maps(self, batch: Batch) -> Pyramid | None:
        maps = self.feature_maps(batch)
        if maps is None and not self.map_channels:
            return None
        if not isinstance(maps, Pyramid):
            raise wrong_return(self, "feature_maps", "a Pyramid", maps)
        wanted = (len(batch.samples), len(self.map_scales), self.map_channels)
        if maps.shape != wanted:
            form = "{} images of {} levels with {} channels, as [H, W, channels]"
            raise wrong_return(self, "feature_maps", form.format(*wanted), form.format(*maps.shape))
        return maps

    def find_objects(self, batch: Batch, maps: Pyramid | None, for_training: bool) -> Objects:
        """Override this in place of `detect` to give each box a score for every class."""
        found = self.detect(batch, maps)
        with blame(f"{type(self).__name__}.detect"):
            detections = checked_detections(found, batch, self.spec.vocabulary, self.spec.max_detections)
        return detected_objects(batch, detections, self.spec.vocabulary.num_objects, self.device)


PERCEPTIONS: Registry[Perception] = Registry("perception", Perception, "maskrcnn_benchmark.modeling.perception")
