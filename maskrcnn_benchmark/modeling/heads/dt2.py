"""DT2-ACBS's network (Desai et al., Learning of Visual Relations: The Devil is in the Tails, ICCV 2021).

It sees each box alone, cut from the image, and has no context, no FREQ and no background class.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.registry import Between, Setup
from maskrcnn_benchmark.modeling.heads.base import HEADS, IMPOSSIBLE, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, xavier_linear
from maskrcnn_benchmark.modeling.layers.normalisation import LocalBatchNorm
from maskrcnn_benchmark.modeling.perception.backbones.bodies import timm_format, timm_model
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.outputs import HeadOutput

_ENTITY_DIM, _APPEARANCE_DIM = 256, 128
_CROPS_AT_A_TIME = 128
_SHARED_LAYERS = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3")


def relative_geometry(objects: Objects, pairs: Pairs) -> Tensor:
    """[P, 8] corner offsets over the subject's size, and the ratios of height, width, area and perimeter."""
    subject, object_ = pairs.of_subject(objects.boxes), pairs.of_object(objects.boxes)
    own, other = box_ops.sides(subject).clamp(min=1), box_ops.sides(object_).clamp(min=1)
    totals = torch.stack([other.prod(1) / own.prod(1), other.sum(1) / own.sum(1)], 1)
    return torch.cat([(object_ - subject) / own.repeat(1, 2), (other / own).flip(1), totals], 1)


@HEADS.register("DT2Predictor", title="DT2", subtree="DT2")
class DT2(RelationHead):
    """`body` is a ResNet of timm's, with ImageNet weights if MODEL.WEIGHT is catalog://. Its batch norms keep their
    statistics. `train_trunk` False trains only the two copies of its last stage.
    """

    uses_frequency = False
    has_background = False
    classifier_is_linear = True
    reads_objects = reads_unions = False
    output_layers = ("mix.", "classifier.")

    def __init__(
        self,
        spec: HeadSpec,
        *,
        body: str = "resnet101.tv_in1k",
        crop_size: Annotated[int, Between(16, 1024)] = 256,
        train_trunk: bool = True,
    ):
        super().__init__()
        self.spec, self.crop_size = spec, crop_size
        with blame("DT2.BODY"):
            resnet = timm_model(body, spec.imagenet)
            if not all(hasattr(resnet, name) for name in (*_SHARED_LAYERS, "layer4")):
                raise InputError(f"{body} is not a ResNet")
        self.pixel_format = timm_format(resnet)
        self.trunk = nn.Sequential(*(getattr(resnet, name) for name in _SHARED_LAYERS)).requires_grad_(train_trunk)

        def branch(width: int) -> nn.Module:
            pooling = nn.AdaptiveAvgPool2d(1), nn.Flatten()
            return nn.Sequential(deepcopy(resnet.layer4), *pooling, nn.Linear(resnet.num_features, width))

        self.appearance = branch(_APPEARANCE_DIM)
        self.entity = None if spec.labels_given else branch(_ENTITY_DIM)
        self.object_classifier = None if spec.labels_given else xavier_linear(_ENTITY_DIM, spec.num_classes)
        self.label_embedding = spec.label_embedding()
        self.label_input = nn.Sequential(nn.Linear(spec.embed_dim, _APPEARANCE_DIM), nn.Dropout(0.5))
        self.of_ends = PairLinear(2 * _APPEARANCE_DIM, 256)
        self.of_geometry = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 256, bias=False))
        self.norm, self.mix = LocalBatchNorm(256, momentum=0.1), nn.Linear(256, 128)
        self.classifier = xavier_linear(128, spec.num_predicates)
        self.unused_weights = ("entity.", "object_classifier.") if spec.labels_given else ()

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if not setup.has_pixels:
            raise InputError("DT2Predictor reads pixels, and CONV_BODY none has none; try configs/resnet18_cpu.yaml")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in filter(None, (self.trunk, self.appearance, self.entity)):
            part.eval()
        return self

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        maps = torch.cat([self.trunk(crops) for crops in self._crops(scene).split(_CROPS_AT_A_TIME)])
        object_logits, labels, entities = objects.logits, objects.labels, None
        if self.entity is not None and self.object_classifier is not None:
            entities = self.entity(maps).relu()
            object_logits = self.object_classifier(entities).float()
            labels = self.spec.commit_labels(object_logits, objects)
        words = self.label_embedding(labels)
        own = torch.cat([self.appearance(maps), self.label_input(words)], 1)
        with torch.autocast(own.device.type, enabled=False):  # a ratio of areas can overflow half precision
            geometry = self.of_geometry(relative_geometry(objects, pairs))
        hidden = self.of_ends.of_pairs(own, own, pairs) + geometry
        features = self.mix(self.norm(hidden[..., None, None]).flatten(1).relu()).tanh()
        logits = F.pad(self.classifier(features)[:, 1:].float(), (1, 0), value=IMPOSSIBLE)
        return HeadOutput(logits, features, object_logits, labels, words, object_features=entities)

    def _crops(self, scene: Scene) -> Tensor:
        """[N, 3, crop_size, crop_size]"""
        objects, crops = scene.objects, []
        for pixels, boxes in zip(scene.pixels, objects.boxes.split(objects.segments.counts), strict=True):
            assert pixels is not None
            image = self.pixel_format.apply(pixels, boxes.device).permute(2, 0, 1)[None]
            edges = torch.cat([boxes[:, :2], torch.maximum(boxes[:, 2:], boxes[:, :2]) + 1], 1)
            crops.append(roi_align(image, [edges], self.crop_size, aligned=True))
        return torch.cat(crops)
