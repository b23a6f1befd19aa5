"""Object and union features pooled from a feature pyramid."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.detector.box_head import BoxMLP
from maskrcnn_benchmark.modeling.layers.normalisation import MaskBatchNorm
from maskrcnn_benchmark.modeling.layers.pyramid import Pyramid
from maskrcnn_benchmark.modeling.relation.layout_features import LayoutUnions
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.graph import Objects, Pairs

# Rows at a time in inference. It bounds memory; a GPU needs more to stay busy.
_CHUNK = {"cpu": 256, "cuda": 4096}


class PooledObjects(nn.Module):
    def __init__(self, mlp: BoxMLP, dropout: float):
        super().__init__()
        self.mlp, self.dropout = mlp, nn.Dropout(dropout)

    def forward(self, objects: Objects, pyramid: Pyramid) -> Tensor:
        pooling = self.mlp.pooling
        pooled = pyramid.pool(objects.boxes, objects.segments.image, pooling.resolution, pooling.samples)
        return self.mlp(self.dropout(pooled))


class MaskEncoder(nn.Module):
    """A small network on the subject's and the object's box, drawn as masks over the whole image."""

    def __init__(self, channels: int, resolution: int):
        super().__init__()
        self.side = 4 * resolution - 1
        self.conv1 = nn.Conv2d(2, channels // 2, 7, stride=2, padding=3)
        self.norm1 = MaskBatchNorm(channels // 2, momentum=0.01)
        self.conv2 = nn.Conv2d(channels // 2, channels, 3, padding=1)
        self.norm2 = MaskBatchNorm(channels, momentum=0.01)

    def of_objects(self, objects: Objects) -> tuple[Tensor, Tensor]:
        """The first convolution is linear in the two masks, so it runs per object: twice [N, h, w, channels / 2]."""
        # A true division: tensor / tensor rounds once, where side / tensor would round a reciprocal first.
        ratios = torch.full_like(objects.image_sizes, self.side) / objects.image_sizes
        low, high = (objects.boxes[:, :2] * ratios).floor(), (objects.boxes[:, 2:] * ratios).ceil()
        cells = torch.arange(self.side, device=low.device)
        columns, rows = ((cells >= low[..., None]) & (cells <= high[..., None])).unbind(1)
        masks = (rows[:, None, :, None] & columns[:, None, None, :]).float()
        subject_weight, object_weight = self.conv1.weight.chunk(2, dim=1)
        as_subject = F.conv2d(masks, subject_weight, self.conv1.bias, stride=2, padding=3)
        as_object = F.conv2d(masks, object_weight, stride=2, padding=3)
        return as_subject.permute(0, 2, 3, 1).contiguous(), as_object.permute(0, 2, 3, 1).contiguous()

    def forward(self, as_subject: Tensor, as_object: Tensor) -> Tensor:
        """Rows of `of_objects`, one of each per pair, to [P, channels, resolution, resolution]."""
        maps = self.norm1((as_subject + as_object).relu_().permute(0, 3, 1, 2))
        return self.norm2(self.conv2(F.max_pool2d(maps, 3, stride=2, padding=1)).relu_())


class PooledUnions(nn.Module):
    """Features of the box around each pair. Only `masks` or `layout` tells (i, j) from (j, i)."""

    def __init__(
        self,
        mlp: BoxMLP,
        reduce: nn.Conv2d | None,
        masks: MaskEncoder | None,
        layout: LayoutUnions | None,
        dropout: float,
    ):
        """With `reduce`, the box is pooled from all levels."""
        super().__init__()
        self.mlp, self.reduce, self.masks, self.layout = mlp, reduce, masks, layout
        self.dropout = nn.Dropout(dropout)

    def forward(self, objects: Objects, pairs: Pairs, pyramid: Pyramid) -> Tensor:
        boxes = box_ops.enclosing(pairs.of_subject(objects.boxes), pairs.of_object(objects.boxes))
        images, boxes, of_pair = _distinct(pairs.segments.image, boxes)
        pooled = self._in_chunks(lambda images, boxes: self._pool(pyramid, images, boxes), images, boxes)
        if self.masks is None:
            assert self.layout is not None
            visual = self._in_chunks(lambda rows: self.mlp(self.dropout(rows.permute(0, 3, 1, 2))), pooled)
            return visual.index_select(0, of_pair) + self.layout(objects, pairs)

        masks = self.masks
        as_subject, as_object = masks.of_objects(objects)

        def encode(unions: Tensor, subjects: Tensor, objects: Tensor) -> Tensor:
            shapes = masks(as_subject.index_select(0, subjects), as_object.index_select(0, objects))
            return self.mlp(self.dropout(pooled.index_select(0, unions).permute(0, 3, 1, 2)) + shapes)

        return self._in_chunks(encode, of_pair, pairs.subjects, pairs.objects)

    def _pool(self, pyramid: Pyramid, images: Tensor, boxes: Tensor) -> Tensor:
        """[U, resolution, resolution, channels]"""
        resolution, samples = self.mlp.pooling.resolution, self.mlp.pooling.samples
        if self.reduce is None:
            return pyramid.pool(boxes, images, resolution, samples).permute(0, 2, 3, 1)
        return self.reduce(pyramid.pool_all_levels(boxes, images, resolution, samples)).relu_().permute(0, 2, 3, 1)

    def _in_chunks(self, compute: Callable[..., Tensor], *columns: Tensor) -> Tensor:
        size, total = _CHUNK[columns[0].device.type], len(columns[0])
        if self.training or total <= size:  # batch norm needs all rows at once
            return compute(*columns)
        first = compute(*(column[:size] for column in columns))
        result = first.new_empty(total, *first.shape[1:])
        result[:size] = first
        for start in range(size, total, size):
            result[start : start + size] = compute(*(column[start : start + size] for column in columns))
        return result


def _distinct(images: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The [U] images and [U, 4] boxes that differ, and [P] where each input row is among them."""
    if not len(boxes):
        return images, boxes, images
    rows, inverse = torch.column_stack([images, boxes]).unique(dim=0, return_inverse=True)
    return rows[:, 0].long(), rows[:, 1:], inverse
