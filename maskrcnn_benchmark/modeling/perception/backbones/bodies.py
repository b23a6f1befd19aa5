"""Convolutional bodies: Scene-Graph-Benchmark's ResNets, and any of timm's."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.resnet import Bottleneck

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.errors import InputError, blame

RESNET_BLOCKS = {"R-50": (3, 4, 6, 3), "R-101": (3, 4, 23, 3), "R-152": (3, 8, 36, 3)}
_IMAGENET_NAMES = {
    ("R-50", 1, 64): "resnet50.tv_in1k",
    ("R-101", 1, 64): "resnet101.tv_in1k",
    ("R-152", 1, 64): "resnet152.tv_in1k",
    ("R-50", 32, 4): "resnext50_32x4d.tv_in1k",
    ("R-101", 32, 8): "resnext101_32x8d.tv_in1k",
}
# Its batch norm has no epsilon. torch wants a positive one, and this one is lost in rounding.
_NO_EPSILON = 1e-30


@dataclass(frozen=True)
class PixelFormat:
    """input = (RGB in 0..255, in `order` - mean) / std."""

    order: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, image: Tensor, device: torch.device) -> Tensor:
        """[H, W, 3] uint8 on the host, to the input on the device."""
        mean, std = to_device(np.array([self.mean, self.std], dtype=np.float32), device)
        image = image.to(device, non_blocking=True)
        return (torch.stack([image[..., channel] for channel in self.order], 2) - mean) / std


@dataclass(frozen=True)
class Body:
    module: nn.Module  # [B, 3, H, W] to a list of maps
    channels: tuple[int, ...]
    strides: tuple[int, ...]
    pixel_format: PixelFormat
    stages: tuple[tuple[nn.Module, ...], ...]  # the stem, then the modules that end at stride 4, 8, 16 and 32


@dataclass(frozen=True)
class ResNetShape:
    depth: str  # a key of RESNET_BLOCKS
    groups: int
    width_per_group: int
    stem_channels: int
    first_stage_channels: int
    stride_in_1x1: bool
    last_stride: int = 32  # deeper stages are not built


def _norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=_NO_EPSILON)


class ResNetStages(nn.Module):
    """torchvision's blocks under its names. Its `ResNet` class fixes the widths of the stem and the stages."""

    def __init__(self, shape: ResNetShape):
        super().__init__()
        self.conv1 = nn.Conv2d(3, shape.stem_channels, 7, stride=2, padding=3, bias=False)
        self.bn1 = _norm(shape.stem_channels)
        nn.init.constant_(self.bn1.get_buffer("running_var"), 64**2)  # pixels come in 0..255
        self.layers = [self._stage(shape, stage) for stage in range(4) if 4 << stage <= shape.last_stride]
        for number, layer in enumerate(self.layers, 1):
            self.add_module(f"layer{number}", layer)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [F.max_pool2d(F.relu(self.bn1(self.conv1(images)), inplace=True), 3, stride=2, padding=1)]
        for layer in self.layers:
            maps.append(layer(maps[-1]))
        return maps[1:]

    @staticmethod
    def _stage(shape: ResNetShape, stage: int) -> nn.Sequential:
        channels, stride = shape.first_stage_channels << stage, 2 if stage else 1
        channels_in = channels // 2 if stage else shape.stem_channels
        base_width = shape.width_per_group * 256 / shape.first_stage_channels
        block = partial(Bottleneck, planes=channels // 4, groups=shape.groups, base_width=base_width, norm_layer=_norm)
        shortcut = nn.Sequential(nn.Conv2d(channels_in, channels, 1, stride, bias=False), _norm(channels))
        first = block(channels_in, stride=stride, downsample=shortcut)
        if shape.stride_in_1x1:
            first.conv1.stride, first.conv2.stride = first.conv2.stride, first.conv1.stride
        return nn.Sequential(first, *(block(channels) for _ in range(RESNET_BLOCKS[shape.depth][stage] - 1)))


def resnet_body(shape: ResNetShape, pixel_format: PixelFormat, pretrained: bool) -> Body:
    module = ResNetStages(shape)
    if pretrained:
        name = _IMAGENET_NAMES.get((shape.depth, shape.groups, shape.width_per_group))
        if name is None or shape.stride_in_1x1 or (shape.stem_channels, shape.first_stage_channels) != (64, 256):
            raise InputError(
                "timm has no ImageNet weights for this body. It has ResNet-50, -101 and -152, ResNeXt-50 32x4d and "
                '-101 32x8d, at full width with MODEL.RESNETS.STRIDE_IN_1X1 False; MODEL.WEIGHT "" starts at random'
            )
        _copy_imagenet_weights(timm_model(name, True), module, pixel_format)
    stages = ((module.conv1, module.bn1), *((layer,) for layer in module.layers))
    channels = tuple(shape.first_stage_channels << stage for stage in range(len(module.layers)))
    return Body(module, channels, (4, 8, 16, 32)[: len(channels)], pixel_format, stages)


def timm_body(name: str, pretrained: bool, last_stride: int) -> Body:
    """It takes pixels in the format that its weights were trained on."""
    with blame("MODEL.BACKBONE.CONV_BODY"):
        model = timm_model(name, pretrained, features_only=True)
    strides = tuple(stride for stride in model.feature_info.reduction() if stride <= last_stride)
    if 0 < len(strides) < len(model.feature_info.reduction()):
        model = timm_model(name, pretrained, features_only=True, out_indices=tuple(range(len(strides))))
    children = dict(model.named_children())
    ends = [list(children).index(end) + 1 for end in getattr(model, "return_layers", ())]
    stages = [tuple(children.values())[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    if 2 not in strides:
        stages.insert(0, ())
    return Body(model, tuple(model.feature_info.channels()), strides, timm_format(model), tuple(stages))


def timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    import timm  # takes seconds, and most runs do without it

    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}")
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub's client, the file formats and timm each have their own kinds
        raise InputError(f"cannot load {name} through timm: {str(error).splitlines()[0]}") from None


def timm_format(model: Any) -> PixelFormat:
    mean, std = (tuple(255 * value for value in model.pretrained_cfg[key]) for key in ("mean", "std"))
    return PixelFormat((0, 1, 2), mean, std)


@torch.no_grad()
def _copy_imagenet_weights(source: Any, target: ResNetStages, pixel_format: PixelFormat) -> None:
    """Copy so that `target` on `pixel_format` computes what `source` does on its own format."""
    wanted = target.state_dict().keys()
    state = {key: value for key, value in source.state_dict().items() if key in wanted}
    for key in state:
        if key.endswith("running_var"):
            state[key] = state[key] + source.bn1.eps
    theirs, order = timm_format(source), list(pixel_format.order)
    per_level = state["conv1.weight"][:, order] / torch.tensor(theirs.std)[order, None, None]
    shift = torch.tensor(pixel_format.mean) - torch.tensor(theirs.mean)[order]
    state["conv1.weight"] = per_level * torch.tensor(pixel_format.std)[:, None, None]
    state["bn1.running_mean"] = state["bn1.running_mean"] - per_level.sum((2, 3)) @ shift
    target.load_state_dict(state)
