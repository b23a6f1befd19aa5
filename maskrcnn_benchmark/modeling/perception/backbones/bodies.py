"""What a body is, and Scene-Graph-Benchmark's ResNets."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.errors import InputError

RESNET_BLOCKS = {"R-50": (3, 4, 6, 3), "R-101": (3, 4, 23, 3), "R-152": (3, 8, 36, 3)}
_STAGE_STRIDES = (4, 8, 16, 32)
_IMAGENET_NAMES = {  # timm's, by depth, groups and width per group
    ("R-50", 1, 64): "resnet50.tv_in1k",
    ("R-101", 1, 64): "resnet101.tv_in1k",
    ("R-152", 1, 64): "resnet152.tv_in1k",
    ("R-50", 32, 4): "resnext50_32x4d.tv_in1k",
    ("R-101", 32, 8): "resnext101_32x8d.tv_in1k",
}
# Scene-Graph-Benchmark's batch norm has no epsilon. torch wants a positive one, and this one is lost in rounding.
_NO_EPSILON = 1e-30


@dataclass(frozen=True)
class PixelFormat:
    """How a body takes its pixels: RGB in 0..255 is put in `order`, and then becomes (pixel - mean) / std."""

    order: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, image: Tensor, device: torch.device) -> Tensor:
        """Turn an [H, W, 3] uint8 image on the host into the body's [H, W, 3] input on the device."""
        mean, std = to_device(np.array([self.mean, self.std], dtype=np.float32), device)
        image = image.to(device, non_blocking=True)
        reordered = torch.stack([image[..., channel] for channel in self.order], 2)
        return (reordered - mean) / std


@dataclass(frozen=True)
class Body:
    """A network from images to maps, with what a backbone needs to know about it."""

    module: nn.Module  # [B, 3, H, W] to a list of maps
    channels: tuple[int, ...]  # of each map
    strides: tuple[int, ...]  # of each map
    pixel_format: PixelFormat
    stages: tuple[tuple[nn.Module, ...], ...]  # the stem, then the modules that end at stride 4, 8, 16 and 32
    input_multiple: int = 1  # it takes only sides that are multiples of this
    has_one_scale: bool = False  # it is a plain vision transformer, whose one map has the stride of its patches


@dataclass(frozen=True)
class ResNetShape:
    """The architecture of a ResNet or a ResNeXt."""

    depth: str  # a key of RESNET_BLOCKS
    groups: int
    width_per_group: int
    stem_channels: int
    first_stage_channels: int
    stride_in_1x1: bool  # a stage downsamples in its first 1x1 convolution, and not in the 3x3
    last_stride: int = 32  # deeper stages are not built


def _norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=_NO_EPSILON)


class ResNetStages(nn.Module):
    """A ResNet of torchvision's blocks, under its names, that returns the map of every stage.

    torchvision's `ResNet` would not do, since it fixes the widths of the stem and the stages.
    """

    def __init__(self, shape: ResNetShape):
        super().__init__()
        self.conv1 = nn.Conv2d(3, shape.stem_channels, 7, stride=2, padding=3, bias=False)
        self.bn1 = _norm(shape.stem_channels)
        nn.init.constant_(self.bn1.get_buffer("running_var"), 64**2)  # pixels come in 0..255
        self.layers: list[nn.Sequential] = []
        for stage, stride in enumerate(_STAGE_STRIDES):
            if stride <= shape.last_stride:
                layer = self._stage(shape, stage)
                self.layers.append(layer)
                self.add_module(f"layer{stage + 1}", layer)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = F.relu(self.bn1(self.conv1(images)), inplace=True)
        features = F.max_pool2d(features, 3, stride=2, padding=1)
        maps = []
        for layer in self.layers:
            features = layer(features)
            maps.append(features)
        return maps

    @staticmethod
    def _stage(shape: ResNetShape, stage: int) -> nn.Sequential:
        from torchvision.models.resnet import Bottleneck  # takes seconds, and the ready model does without it

        channels = shape.first_stage_channels * 2**stage
        stride = 1 if stage == 0 else 2
        channels_in = shape.stem_channels if stage == 0 else channels // 2
        base_width = shape.width_per_group * 256 / shape.first_stage_channels
        block = partial(Bottleneck, planes=channels // 4, groups=shape.groups, base_width=base_width, norm_layer=_norm)
        shortcut = nn.Sequential(nn.Conv2d(channels_in, channels, 1, stride, bias=False), _norm(channels))
        first = block(channels_in, stride=stride, downsample=shortcut)
        if shape.stride_in_1x1:
            first.conv1.stride, first.conv2.stride = first.conv2.stride, first.conv1.stride
        num_blocks = RESNET_BLOCKS[shape.depth][stage]
        rest = [block(channels) for _ in range(num_blocks - 1)]
        return nn.Sequential(first, *rest)


def resnet_body(shape: ResNetShape, pixel_format: PixelFormat, pretrained: bool) -> Body:
    """Build one of Scene-Graph-Benchmark's ResNets; if `pretrained`, with ImageNet weights from timm."""
    module = ResNetStages(shape)
    if pretrained:
        name = _IMAGENET_NAMES.get((shape.depth, shape.groups, shape.width_per_group))
        has_full_width = shape.stem_channels == 64 and shape.first_stage_channels == 256
        if name is None or shape.stride_in_1x1 or not has_full_width:
            raise InputError(
                "timm has no ImageNet weights for this body. It has ResNet-50, -101 and -152, ResNeXt-50 32x4d and "
                '-101 32x8d, at full width with MODEL.RESNETS.STRIDE_IN_1X1 False; MODEL.WEIGHT "" starts at random'
            )
        _copy_imagenet_weights(timm_model(name, pretrained=True), module, pixel_format)
    num_stages = len(module.layers)
    channels = tuple(shape.first_stage_channels * 2**stage for stage in range(num_stages))
    stem = (module.conv1, module.bn1)
    stages = [(layer,) for layer in module.layers]
    return Body(module, channels, _STAGE_STRIDES[:num_stages], pixel_format, (stem, *stages))


def timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    """`timm.create_model`, with its failures as InputError."""
    import timm  # takes seconds, and most runs do without it

    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}")
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub's client, the file formats and timm each have their own kinds
        raise InputError(f"cannot load {name} through timm: {str(error).splitlines()[0]}") from None


def timm_format(model: Any) -> PixelFormat:
    """The format of the pixels on which a model of timm's was trained."""
    mean = tuple(255 * value for value in model.pretrained_cfg["mean"])
    std = tuple(255 * value for value in model.pretrained_cfg["std"])
    return PixelFormat((0, 1, 2), mean, std)


@torch.no_grad()
def _copy_imagenet_weights(source: Any, target: ResNetStages, pixel_format: PixelFormat) -> None:
    """Copy weights so that `target`, on pixels in `pixel_format`, computes what `source` does on timm's format."""
    wanted = target.state_dict().keys()
    state = {key: value for key, value in source.state_dict().items() if key in wanted}
    # The target's batch norms have no epsilon, so the source's goes into the variances.
    for key in state:
        if key.endswith("running_var"):
            state[key] = state[key] + source.bn1.eps

    # The first convolution absorbs the change of channel order and scale, and its batch norm the change of mean.
    source_format = timm_format(source)
    order = list(pixel_format.order)
    raw_pixel_weight = state["conv1.weight"][:, order] / torch.tensor(source_format.std)[order, None, None]
    shift = torch.tensor(pixel_format.mean) - torch.tensor(source_format.mean)[order]
    state["conv1.weight"] = raw_pixel_weight * torch.tensor(pixel_format.std)[:, None, None]
    state["bn1.running_mean"] = state["bn1.running_mean"] - raw_pixel_weight.sum((2, 3)) @ shift
    target.load_state_dict(state)
