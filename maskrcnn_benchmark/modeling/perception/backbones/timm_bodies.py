"""Any of timm's networks as a body: convolutional ones, plain vision transformers, and those with windows."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.modeling.perception.backbones.bodies import Body, timm_format, timm_model

# The arguments with which some of timm's transformers take images of any size.
_ANY_SIZE = {"dynamic_img_size": True, "strict_img_size": False}


class AdaptedBody(nn.Module):
    """Gives [B, channels, H / stride, W / stride] maps, whatever the network's own layout and size."""

    def __init__(self, network: Any, strides: tuple[int, ...], only_size: tuple[int, int] | None):
        """A network with an `only_size` sees every image resized to it, and its maps are resized back."""
        super().__init__()
        self.network = network
        self.strides = strides
        self.only_size = only_size
        self.is_channels_last = network.output_fmt == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        height, width = images.shape[2:]
        if self.only_size is not None:
            images = F.interpolate(images.float(), self.only_size, mode="bilinear", antialias=True)
        maps = []
        for level, stride in zip(self.network(images), self.strides, strict=True):
            if self.is_channels_last:
                level = level.permute(0, 3, 1, 2)
            if self.only_size is not None:
                level = F.interpolate(level, (height // stride, width // stride), mode="bilinear")
            maps.append(level)
        return maps


def timm_body(name: str, pretrained: bool, last_stride: int) -> Body:
    """Build one of timm's models up to `last_stride`. It takes pixels in the format of its pretrained weights."""
    with blame("MODEL.BACKBONE.CONV_BODY"):
        with torch.device("meta"):
            whole = timm_model(name, pretrained=False)
            accepted = inspect.signature(type(whole).__init__).parameters
            options: dict[str, Any] = {key: value for key, value in _ANY_SIZE.items() if key in accepted}
            outline = timm_model(name, pretrained=False, features_only=True, **options)
        strides = tuple(outline.feature_info.reduction())
        has_one_scale = len(set(strides)) == 1
        network = _feature_network(name, pretrained, options, outline, last_stride)

    strides = tuple(network.feature_info.reduction())
    module, multiple = network, 1
    has_fixed_size = whole.pretrained_cfg.get("fixed_input_size", False)
    if has_fixed_size or has_one_scale or getattr(network, "output_fmt", None) == "NHWC":
        own_size = whole.pretrained_cfg["input_size"][1:]
        multiple = _size_multiple(name, outline, strides[-1], own_size[0])
        module = AdaptedBody(network, strides, only_size=None if multiple else own_size)
        multiple = multiple or strides[-1]
    channels = tuple(network.feature_info.channels())
    return Body(module, channels, strides, timm_format(whole), _stages(network, strides), multiple, has_one_scale)


def _feature_network(name: str, pretrained: bool, options: dict[str, Any], outline: Any, last_stride: int) -> Any:
    """The network that returns its stages up to `last_stride`, or its last block if all have one stride."""
    from timm.models._features import FeatureGetterNet

    strides = outline.feature_info.reduction()
    if len(set(strides)) == 1:
        if isinstance(outline, FeatureGetterNet):  # `features_only` would drop a transformer's final norm
            return FeatureGetterNet(timm_model(name, pretrained, **options), out_indices=(-1,), norm=True)
        options = options | {"out_indices": (-1,)}
    elif strides[0] <= last_stride < strides[-1]:
        options = options | {"out_indices": tuple(n for n, stride in enumerate(strides) if stride <= last_stride)}
    return timm_model(name, pretrained, features_only=True, **options)


def _size_multiple(name: str, outline: nn.Module, stride: int, own_side: int) -> int:
    """What the sides of its input must be multiples of, or 0 if it takes only its own size.

    timm does not say, so the network is tried on tensors without values.
    """
    for multiple in (stride, own_side):
        if _takes(outline, own_side + multiple, own_side + 2 * multiple):
            return multiple
    if not _takes(outline, own_side, own_side):
        raise InputError(f"timm/{name} does not give feature maps")
    return 0


def _takes(outline: nn.Module, height: int, width: int) -> bool:
    try:
        with torch.device("meta"), torch.no_grad():
            outline.eval()(torch.empty(1, 3, height, width))
    except (AssertionError, RuntimeError):
        return False
    return True


def _stages(network: Any, strides: tuple[int, ...]) -> tuple[tuple[nn.Module, ...], ...]:
    """The stem and the stages. A stage is a run of children that ends in one whose output is returned."""
    children = dict(network.named_children())
    names = list(children)
    modules = tuple(children.values())
    stages = []
    start = 0
    for last_name in getattr(network, "return_layers", ()):
        end = names.index(last_name) + 1
        stages.append(modules[start:end])
        start = end
    if 2 not in strides:  # the stem is part of the first stage
        stages.insert(0, ())
    return tuple(stages)
