"""DT2-ACBS's network (Desai et al., Learning of Visual Relations: The Devil is in the Tails, ICCV 2021)."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.registry import Between, Setup
from maskrcnn_benchmark.common.torch_files import read_torch_file
from maskrcnn_benchmark.modeling.heads.base import HEADS, IMPOSSIBLE, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, xavier_linear
from maskrcnn_benchmark.modeling.layers.normalisation import LocalBatchNorm
from maskrcnn_benchmark.modeling.layers.recomputation import recomputed_if
from maskrcnn_benchmark.modeling.perception.backbones.bodies import timm_format, timm_model
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.outputs import HeadOutput

_ENTITY_DIM = 256
_APPEARANCE_DIM = 128
_CROPS_AT_A_TIME = 64
_EARLY_LAYERS = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2")
_SHARED_LAYERS = (*_EARLY_LAYERS, "layer3")


def relative_geometry(objects: Objects, pairs: Pairs) -> Tensor:
    """[P, 8] corner offsets over the subject's size, and the ratios of height, width, area and perimeter."""
    subject_boxes = pairs.of_subject(objects.boxes)
    object_boxes = pairs.of_object(objects.boxes)
    subject_sides = box_ops.sides(subject_boxes).clamp(min=1)  # [P, 2] width and height
    object_sides = box_ops.sides(object_boxes).clamp(min=1)

    offsets = (object_boxes - subject_boxes) / subject_sides.repeat(1, 2)
    side_ratios = (object_sides / subject_sides).flip(1)
    area_ratio = object_sides.prod(1) / subject_sides.prod(1)
    perimeter_ratio = object_sides.sum(1) / subject_sides.sum(1)
    return torch.column_stack([offsets, side_ratios, area_ratio, perimeter_ratio])


def _branch(resnet: Any, width: int) -> nn.Module:
    """A copy of the ResNet's last stage that ends in [N, width] features."""
    return nn.Sequential(
        deepcopy(resnet.layer4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(resnet.num_features, width)
    )


def _load_body(resnet: nn.Module, path: Path) -> None:
    """Take all but the classifier from a state dict with torchvision's names, which timm's ResNets have too."""
    state = read_torch_file(path)
    with blame(path):
        if not isinstance(state, dict):
            raise InputError("is not the state dict of a ResNet")
        weights = {str(name).removeprefix("module."): tensor for name, tensor in state.items()}
        for name, tensor in resnet.state_dict().items():
            if name.startswith("fc.") or name.endswith(".num_batches_tracked"):
                continue
            if getattr(weights.get(name), "shape", None) != tensor.shape:
                raise InputError(f"does not fit DT2.BODY: it has no tensor {name} of shape {list(tensor.shape)}")
            tensor.copy_(weights[name])


@HEADS.register("DT2Predictor", title="DT2", subtree="DT2")
class DT2(RelationHead):
    """Runs a ResNet on a crop of each box, and classifies a pair from its two crops, labels and geometry.

    Args:
        body: The name of a ResNet in timm. It starts from BODY_WEIGHTS, or from ImageNet's if MODEL.WEIGHT is
            catalog://.
        crop_size: The side of the square to which each crop is resized, in pixels.
        train_trunk: Train the ResNet before its last stage too. The copies of the last stage are trained either way.
        train_early_stages: With `train_trunk`, also train the stem and the first two stages.
        train_batch_norm: The stages that train normalise over up to 64 crops at a time. Otherwise they keep their
            stored statistics.

    Details:
        - It reads the pixels of each box, so it does not work with `CONV_BODY none`.
        - It sees each box alone, without context, and it has no background class. It adds no FREQ under `sum` fusion.
        - By default, only the last two stages of the ResNet train.
        - Together with `STAGES.NAME acbs`, it is DT2-ACBS.
        - It was not compared with outputs of the authors' code. The tests check values that were worked out from the
          method's description.
    """

    scores_each_pair_alone = True
    uses_frequency = False
    has_background = False
    classifier_is_linear = True
    reads_objects = False
    reads_unions = False
    has_body = True
    output_layers = ("mix.", "classifier.")
    training_options = ("train_trunk", "train_early_stages", "train_batch_norm")

    def __init__(
        self,
        spec: HeadSpec,
        *,
        body: str = "resnet101.tv_in1k",
        crop_size: Annotated[int, Between(16, 1024)] = 256,
        train_trunk: bool = True,
        train_early_stages: bool = False,
        train_batch_norm: bool = True,
    ):
        super().__init__()
        self.spec = spec
        self.crop_size = crop_size
        self.train_batch_norm = train_batch_norm
        with blame("DT2.BODY"):
            resnet = timm_model(body, pretrained=spec.imagenet and spec.body_weights is None)
            if not all(hasattr(resnet, name) for name in (*_SHARED_LAYERS, "layer4")):
                raise InputError(f"{body} is not a ResNet")
        if spec.body_weights is not None:
            _load_body(resnet, spec.body_weights)
        self.pixel_format = timm_format(resnet)
        self.trunk = nn.Sequential(*(getattr(resnet, name) for name in _SHARED_LAYERS)).requires_grad_(train_trunk)
        if not train_early_stages:
            self.trunk[: len(_EARLY_LAYERS)].requires_grad_(False)
        self.appearance = _branch(resnet, _APPEARANCE_DIM)
        self.entity = None if spec.labels_given else _branch(resnet, _ENTITY_DIM)
        self.object_classifier = None if spec.labels_given else xavier_linear(_ENTITY_DIM, spec.num_classes)

        self.label_embedding = spec.label_embedding()
        self.label_input = nn.Sequential(nn.Linear(spec.embed_dim, _APPEARANCE_DIM), nn.Dropout(0.5))
        self.of_ends = PairLinear(2 * _APPEARANCE_DIM, 256)
        self.of_geometry = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 256, bias=False))
        self.norm = LocalBatchNorm(256, momentum=0.1)
        self.mix = nn.Linear(256, 128)
        self.classifier = xavier_linear(128, spec.num_predicates)
        self.unused_weights = ("entity.", "object_classifier.") if spec.labels_given else ()

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if not setup.has_pixels:
            raise InputError("DT2Predictor reads pixels, and CONV_BODY none has none; try configs/resnet18_cpu.yaml")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._body_norms():
            norm.train(mode and self.train_batch_norm and norm.weight.requires_grad)
        return self

    def _body_norms(self) -> list[nn.BatchNorm2d]:
        return [module for module in self.modules() if isinstance(module, nn.BatchNorm2d) and module is not self.norm]

    @contextmanager
    def _statistics_unchanged(self) -> Iterator[None]:
        """For running a chunk again, which must not count twice in the running statistics."""
        momenta = {norm: norm.momentum for norm in self._body_norms()}
        for norm in momenta:
            norm.momentum = 0.0
        try:
            yield
        finally:
            for norm, momentum in momenta.items():
                norm.momentum = momentum

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        appearances, entities = self._encode_all(self._crops(scene))
        object_logits, labels = self.spec.classify_objects(objects, self.object_classifier, entities)

        # The predicate branch reads the appearance and the label of both objects, and their geometry.
        embeddings = self.label_embedding(labels)
        descriptions = torch.cat([appearances, self.label_input(embeddings)], 1)
        with torch.autocast(appearances.device.type, enabled=False):  # a ratio of areas can overflow half precision
            geometry = self.of_geometry(relative_geometry(objects, pairs))
        hidden = self.of_ends.of_pairs(descriptions, descriptions, pairs) + geometry  # [P, 256]
        hidden = self.norm(hidden[..., None, None]).flatten(1).relu()
        features = self.mix(hidden).tanh()
        foreground_logits = self.classifier(features)[:, 1:].float()
        logits = F.pad(foreground_logits, (1, 0), value=IMPOSSIBLE)
        return HeadOutput(logits, features, object_logits, labels, embeddings, object_features=entities)

    def _encode_all(self, crops: Tensor) -> tuple[Tensor, Tensor | None]:
        """The [N, 128] appearances, and the [N, 256] entity features if labels are predicted.

        With several chunks, each is run again in the backward pass, so that only one's activations are held at a time.
        """
        if self.training and len(crops) < 2:  # too few for batch statistics, so the running ones serve
            self.eval()
            try:
                return self._encode(crops)
            finally:
                self.train()
        # Chunks of like size, since batch norm over a last few crops would be noisy.
        chunks = crops.tensor_split(max(1, math.ceil(len(crops) / _CROPS_AT_A_TIME)))
        again = {"preserve_rng_state": False, "context_fn": lambda: (nullcontext(), self._statistics_unchanged())}
        encoded = [recomputed_if(len(chunks) > 1, self._encode, chunk, **again) for chunk in chunks]
        appearances, entities = zip(*encoded, strict=True)
        return torch.cat(appearances), None if self.entity is None else torch.cat(entities)

    def _encode(self, crops: Tensor) -> tuple[Tensor, Tensor | None]:
        maps = self.trunk(crops)
        entities = None if self.entity is None else self.entity(maps).relu()
        return self.appearance(maps), entities

    def _crops(self, scene: Scene) -> Tensor:
        """[N, 3, crop_size, crop_size] each box, cut from its image and resized."""
        from torchvision.ops import roi_align  # takes seconds, and the ready model does without it

        boxes_by_image = scene.objects.boxes.split(scene.objects.segments.counts)
        crops = []
        for pixels, boxes in zip(scene.pixels, boxes_by_image, strict=True):
            assert pixels is not None
            image = self.pixel_format.apply(pixels, boxes.device).permute(2, 0, 1)[None]
            near_corner = boxes[:, :2]
            far_corner = torch.maximum(boxes[:, 2:], near_corner) + 1  # a box includes its last pixel
            crops.append(roi_align(image, [torch.cat([near_corner, far_corner], 1)], self.crop_size, aligned=True))
        return torch.cat(crops)
