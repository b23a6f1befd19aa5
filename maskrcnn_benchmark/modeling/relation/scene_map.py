"""A small feature map of each whole image, whatever the perception."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.structures.objects import Objects


def pooled_map(maps: Pyramid, side: int) -> Tensor:
    """[B, channels, side, side] the coarsest level of each image, averaged down."""
    num_images, _, _ = maps.shape
    return torch.cat([F.adaptive_avg_pool2d(maps.maps(image)[-1], side) for image in range(num_images)])


def painted_map(objects: Objects, features: Tensor, side: int) -> Tensor:
    """[B, D, side, side] for a perception without maps: in each cell, the mean feature of the boxes that cover it."""
    low = objects.boxes[:, :2] / objects.image_sizes * side  # [N, 2] in cells
    high = (objects.boxes[:, 2:] + 1) / objects.image_sizes * side
    edges = torch.arange(side, device=low.device)
    lengths = (torch.minimum(high[..., None], edges + 1) - torch.maximum(low[..., None], edges)).clamp(min=0)
    columns, rows = lengths.unbind(1)  # [N, side] each
    covered = objects.segments.pad(rows[:, :, None] * columns[:, None, :])  # [B, L, side, side]
    weights = covered / covered.sum(1, keepdim=True).clamp(min=1e-6)
    return torch.einsum("blyx,bld->bdyx", weights, objects.segments.pad(features.float()))
