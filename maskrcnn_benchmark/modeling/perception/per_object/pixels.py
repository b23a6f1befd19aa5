"""From an image of any size to a pretrained network's input, in operators that can be exported."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_PILLOW_BICUBIC = 3


class Normaliser(nn.Module):
    """Resizes an image and normalises it with a mean and a deviation for values from 0 to 1."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...], mode: str, antialias: bool = True):
        """`mode` is bilinear or bicubic."""
        super().__init__()
        self.mode = mode
        self.antialias = antialias
        self.register_buffer("mean", 255 * torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(3, 1, 1))

    def forward(self, image: Tensor, height: int, width: int) -> Tensor:
        """[H, W, 3] uint8 to [1, 3, height, width]."""
        pixels = image[None].permute(0, 3, 1, 2).float()
        pixels = F.interpolate(pixels, (height, width), mode=self.mode, antialias=self.antialias)
        return pixels.clamp_(0, 255).sub_(self.mean).div_(self.std)


def preparation_of(processor: Any) -> tuple[tuple[float, ...], tuple[float, ...], str, bool]:
    """The arguments of the Normaliser that does as this image processor of transformers."""
    mode = "bicubic" if processor.resample == _PILLOW_BICUBIC else "bilinear"
    antialias = not type(processor).__name__.startswith("RfDetr")  # which has no setting for that
    if not processor.do_normalize:
        return (0.0, 0.0, 0.0), (1.0, 1.0, 1.0), mode, antialias
    return tuple(processor.image_mean), tuple(processor.image_std), mode, antialias


def size_of(image: Tensor) -> Tensor:
    """[2] the width and the height of an [H, W, 3] image, on its device."""
    height, width = (torch.full((1,), side, dtype=torch.float32, device=image.device) for side in image.shape[:2])
    return torch.cat([width, height])
