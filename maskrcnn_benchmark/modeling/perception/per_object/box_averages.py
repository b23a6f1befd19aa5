"""A feature for each box: the mean over it of the last feature map of a pretrained timm network."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.modeling.perception.per_object.pixels import Normaliser, size_of
from maskrcnn_benchmark.modeling.pretrained import shared_network

_KIND = "a timm backbone"


def hub_name(timm_name: str) -> str:
    """What follows "timm/" in CONV_BODY, as a name on the Hub or as a folder."""
    model, revision = hub.split_revision(timm_name)
    if hub.is_folder(timm_name) or "/" in model:
        return timm_name
    if revision:
        return f"timm/{timm_name}"
    import timm  # takes seconds, and a pinned name does without it

    if not timm.is_model(model):
        raise InputError(f"timm has no model {model!r}")
    with hub.loading(model, _KIND):
        config = timm.get_pretrained_cfg(model, allow_unregistered=True)
    if config is None or not config.hf_hub_id:
        raise InputError(f"timm has no pretrained weights for {model}")
    return config.hf_hub_id


def feature_width(timm_name: str) -> int:
    with hub.loading(timm_name, _KIND):
        return int(read_json(hub.model_folder(hub_name(timm_name)) / "config.json")["num_features"])


class BoxAverager(nn.Module):
    """Every image is resized to one square, which suits any architecture: convolutional, ViT, Swin or MaxViT."""

    def __init__(self, timm_name: str, image_size: int, device: torch.device):
        """An `image_size` of 0 takes the size at which the network was trained."""
        super().__init__()
        name = hub_name(timm_name)
        self.network = shared_network((hub.pinned(name), image_size), device, lambda: _load(name, image_size))
        config = self.network.pretrained_cfg
        self.side = image_size or config["input_size"][-1]
        self.normalise = Normaliser(config["mean"], config["std"], "bicubic").to(device)
        with hub.loading(name, f"{_KIND} for MODEL.BACKBONE.IMAGE_SIZE {self.side}"), torch.no_grad():
            self._feature_maps(torch.zeros(1, 3, self.side, self.side, device=device))

    def forward(self, images: Sequence[Tensor], boxes: Sequence[Tensor]) -> list[Tensor]:
        """[N, D] for each [H, W, 3] uint8 image, from its [N, 4] boxes in its pixels."""
        return list(map(averages_of, self.cells(images), boxes, map(size_of, images)))

    def cells(self, images: Sequence[Tensor]) -> Sequence[Tensor]:
        """[h, w, D] for each image, in float32."""
        pixels = torch.cat([self.normalise(image, self.side, self.side) for image in images])
        return self._feature_maps(pixels).float().unbind()

    def _feature_maps(self, pixels: Tensor) -> Tensor:
        """[B, h, w, D]"""
        features = self.network.forward_features(pixels)
        if features.ndim == 3:  # a transformer's tokens, after its class and register tokens
            side = math.isqrt(features.shape[1] - getattr(self.network, "num_prefix_tokens", 0))
            return features[:, -side * side :].unflatten(1, (side, side))
        if getattr(self.network, "output_fmt", "NCHW") == "NHWC":
            return features
        return features.permute(0, 2, 3, 1)


def averages_of(cells: Tensor, boxes: Tensor, size: Tensor) -> Tensor:
    """[N, D] from the [h, w, D] cells of an image of this [2] size."""
    near = boxes[:, :2] / size
    far = (boxes[:, 2:] + 1) / size
    columns = _shares(near[:, 0], far[:, 0], cells.shape[1])
    rows = _shares(near[:, 1], far[:, 1], cells.shape[0])
    weights = rows[:, :, None] * columns[:, None, :]  # [N, h, w]
    return weights.flatten(1) @ cells.flatten(0, 1)


def _shares(low: Tensor, high: Tensor, count: int) -> Tensor:
    """[N, count] the share of each interval within 0..1 that lies in each of `count` cells."""
    edges = torch.arange(count + 1, device=low.device) / count
    lengths = (torch.minimum(high[:, None], edges[1:]) - torch.maximum(low[:, None], edges[:-1])).clamp(min=0)
    return lengths / lengths.sum(1, keepdim=True).clamp(min=1e-9)


def _load(name: str, image_size: int) -> nn.Module:
    import timm

    folder: Path = hub.model_folder(name)
    with hub.loading(name, _KIND):
        options: dict[str, Any] = {}
        if image_size and read_json(folder / "config.json")["pretrained_cfg"].get("fixed_input_size"):
            options["img_size"] = image_size
        return timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **options)
