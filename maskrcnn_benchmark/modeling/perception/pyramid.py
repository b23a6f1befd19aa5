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
    """The feature maps of a batch: the cells of all levels of all images, as rows of one table.

    RoIAlign is then a weighted sum of rows: one `embedding_bag`, whatever the mix of images and levels.
    It equals torchvision's `roi_align(aligned=False)`, which would need a call per level and is slower on a CPU.

    The pooling methods take K boxes, [K, 4], and the [K] image of each. A bin averages `samples` x `samples` points.
    """

    def __init__(self, maps: Sequence[Sequence[Tensor]], scales: Sequence[float]):
        """`maps[image][level]` is [H, W, channels], on the device. `scales[level]` is 1 over the level's stride."""
        self.scales = tuple(scales)
        self._shapes = [[level.shape[:2] for level in levels] for levels in maps]
        flat_maps = [level.flatten(0, 1) for levels in maps for level in levels]
        with torch.autocast(flat_maps[0].device.type, enabled=False):  # a CPU's would refuse float16 maps
            self.cells = torch.cat(flat_maps).float()  # [cells, channels]

        shapes = np.array(self._shapes)  # [B, levels, 2]
        lengths = shapes.prod(2)
        starts = lengths.cumsum().reshape(lengths.shape) - lengths
        self._rows = self.cells.split(lengths.ravel().tolist())  # the cells of each map
        self._layout = to_device(np.dstack([starts, shapes]), self.cells.device)  # [B, levels, 3] start, H, W
        self._scales = to_device(np.array(scales, dtype=np.float32), self.cells.device)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Its numbers of images, of levels and of channels."""
        return len(self._shapes), len(self._shapes[0]), self.cells.shape[-1]

    def maps(self, image: int) -> list[Tensor]:
        """One image's levels, each [1, channels, H, W] in channels-last memory."""
        first = image * len(self.scales)
        maps = []
        for level, (height, width) in enumerate(self._shapes[image]):
            cells = self._rows[first + level]
            maps.append(cells.view(1, height, width, -1).permute(0, 3, 1, 2))
        return maps

    def pool(self, boxes: Tensor, images: Tensor, resolution: int, samples: int) -> Tensor:
        """Pool each box from the level that suits its size, to [K, channels, resolution, resolution]."""
        # Lin et al., 2017, Eq. 1: level k has stride 2^k, and a box of 224 pixels goes to level 4.
        size = box_ops.area(boxes).clamp(min=0).sqrt()
        level = torch.floor(4 + torch.log2(size / 224 + 1e-6)).long()
        finest_level = round(-math.log2(self.scales[0]))
        index = (level - finest_level).clamp(0, len(self.scales) - 1)
        return self._align(boxes, images, index[:, None], resolution, samples)

    def pool_all_levels(self, boxes: Tensor, images: Tensor, resolution: int, samples: int) -> Tensor:
        """Pool each box from every level, finest first, to [K, levels * channels, resolution, resolution]."""
        levels = torch.arange(len(self.scales), device=boxes.device).expand(len(boxes), -1)
        return self._align(boxes, images, levels, resolution, samples)

    def _align(self, boxes: Tensor, images: Tensor, levels: Tensor, resolution: int, samples: int) -> Tensor:
        """RoIAlign of each box on its row of `levels`, which is [K, levels]."""
        start, height, width = self._layout[images[:, None], levels].unbind(2)  # [K, levels] each
        x1, y1, x2, y2 = (boxes[:, None] * self._scales[levels][..., None]).unbind(2)
        rows, row_weights = _taps(y1, y2, height, resolution, samples)
        columns, column_weights = _taps(x1, x2, width, resolution, samples)
        row_starts = start[:, None, :, None] + rows * width[:, None, :, None]

        # A bin reads every combination of its row taps and its column taps.
        # Both are [K, bin row, bin column, levels, row tap, column tap].
        index = row_starts[:, :, None, :, :, None] + columns[:, None, :, :, None, :]
        weights = row_weights[:, :, None, :, :, None] * column_weights[:, None, :, :, None, :]
        taps = (2 * samples) ** 2
        pooled = F.embedding_bag(
            index.reshape(-1, taps), self.cells, per_sample_weights=weights.reshape(-1, taps), mode="sum"
        )
        channels = levels.shape[1] * self.cells.shape[1]
        return pooled.view(len(boxes), resolution, resolution, channels).permute(0, 3, 1, 2)


def _taps(low: Tensor, high: Tensor, length: Tensor, bins: int, samples: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each bin reads and their weights: both [K, bins, levels, 2 * samples].

    The boxes reach from `low` to `high` on maps of `length` cells, all [K, levels]. Each sample point is interpolated
    between two cells, its taps.
    """
    extent = (high - low).clamp(min=1)[:, None, :, None]
    low = low[:, None, :, None]
    length = length[:, None, :, None]
    steps = (torch.arange(bins * samples, device=low.device).view(bins, 1, samples) + 0.5) / (bins * samples)
    position = low + steps * extent  # [K, bins, levels, samples]
    is_inside = (position >= -1) & (position <= length)
    position = torch.minimum(position.clamp(min=0), length - 1).nan_to_num()

    before = position.long()
    after = torch.minimum(before + 1, length - 1)
    fraction = position - before
    cells = torch.cat([before, after], 3)
    weights = torch.cat([(1 - fraction) * is_inside, fraction * is_inside], 3) / samples
    return cells, weights
