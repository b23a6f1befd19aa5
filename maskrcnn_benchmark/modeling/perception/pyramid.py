"""Feature maps of a batch, and RoIAlign on them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.structures import boxes as box_ops


class Pyramid:
    """The cells of all levels of all images, as rows of one table.

    RoIAlign is then a weighted sum of rows: one `embedding_bag`, whatever the mix of images and levels.
    It equals torchvision's `roi_align(aligned=False)`, which would need a call per level and is slower on a CPU.
    """

    def __init__(self, maps: Sequence[Sequence[Tensor]], scales: Sequence[float]):
        """`maps[image][level]` is [H, W, C]."""
        self.scales = tuple(scales)
        self._shapes = [[level.shape[:2] for level in levels] for levels in maps]
        self.cells = torch.cat([level.flatten(0, 1) for levels in maps for level in levels]).float()  # [T, C]
        shapes = np.array(self._shapes)  # [B, L, 2]
        lengths = shapes.prod(2)
        self._rows = self.cells.split(lengths.ravel().tolist())
        starts = lengths.cumsum().reshape(lengths.shape) - lengths
        self._layout = to_device(np.dstack([starts, shapes]), self.cells.device)  # [B, L, 3] start, H, W
        self._scales = to_device(np.array(scales, dtype=np.float32), self.cells.device)

    def maps(self, image: int) -> list[Tensor]:
        """One image's levels, each [1, C, H, W] in channels-last memory."""
        rows = self._rows[image * len(self.scales) :]
        return [
            cells.view(1, *shape, -1).permute(0, 3, 1, 2)
            for cells, shape in zip(rows, self._shapes[image], strict=False)
        ]

    def pool(self, boxes: Tensor, images: Tensor, resolution: int, samples: int) -> Tensor:
        """[K, C, resolution, resolution], each box from the level that suits its size (Lin et al., 2017, Eq. 1)."""
        finest = round(-math.log2(self.scales[0]))
        level = torch.floor(4 + torch.log2(box_ops.area(boxes).clamp(min=0).sqrt() / 224 + 1e-6)).long() - finest
        return self._align(boxes, images, level.clamp(0, len(self.scales) - 1)[:, None], resolution, samples)

    def pool_all_levels(self, boxes: Tensor, images: Tensor, resolution: int, samples: int) -> Tensor:
        """[K, L * C, resolution, resolution], finest level first."""
        levels = torch.arange(len(self.scales), device=boxes.device).expand(len(boxes), -1)
        return self._align(boxes, images, levels, resolution, samples)

    def _align(self, boxes: Tensor, images: Tensor, levels: Tensor, resolution: int, samples: int) -> Tensor:
        """`levels` is [K, n]: the n levels to pool for each box."""
        start, height, width = self._layout[images[:, None], levels].unbind(2)  # [K, n] each
        x1, y1, x2, y2 = (boxes[:, None] * self._scales[levels][..., None]).unbind(2)
        rows, row_weights = _taps(y1, y2, height, resolution, samples)
        columns, column_weights = _taps(x1, x2, width, resolution, samples)
        rows = start[:, None, :, None] + rows * width[:, None, :, None]
        # [K, bin row, bin column, n, row tap, column tap]
        index = rows[:, :, None, :, :, None] + columns[:, None, :, :, None, :]
        weights = row_weights[:, :, None, :, :, None] * column_weights[:, None, :, :, None, :]
        taps = (2 * samples) ** 2
        pooled = F.embedding_bag(
            index.reshape(-1, taps), self.cells, per_sample_weights=weights.reshape(-1, taps), mode="sum"
        )
        channels = levels.shape[1] * self.cells.shape[1]
        return pooled.view(len(boxes), resolution, resolution, channels).permute(0, 3, 1, 2)


def _taps(low: Tensor, high: Tensor, length: Tensor, bins: int, samples: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each bin reads and their weights: both [K, bins, n, 2 * samples]."""
    steps = (torch.arange(bins * samples, device=low.device).view(bins, 1, samples) + 0.5) / (bins * samples)
    low, extent, length = (values[:, None, :, None] for values in (low, (high - low).clamp(min=1), length))
    position = low + steps * extent
    inside = (position >= -1) & (position <= length)
    position = torch.minimum(position.clamp(min=0), length - 1).nan_to_num()
    before = position.long()
    fraction = position - before
    cells = torch.cat([before, torch.minimum(before + 1, length - 1)], 3)
    return cells, torch.cat([(1 - fraction) * inside, fraction * inside], 3) / samples
