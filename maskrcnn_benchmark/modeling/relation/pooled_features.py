"""Object and union features pooled from a perception's feature maps."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.layers import recomputation
from maskrcnn_benchmark.modeling.layers.fourier import SmallConvolution
from maskrcnn_benchmark.modeling.layers.normalisation import LocalBatchNorm
from maskrcnn_benchmark.modeling.perception.box_mlp import BoxMLP
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Pairs

# Pairs at a time in inference. It bounds memory; a GPU needs more to stay busy.
_CHUNK = {"cpu": 1024, "cuda": 8192}
# Rows at a time in the convolutions, on a CPU. Their large buffers then stay in its caches and its heap.
_CPU_PART = 128
# Boxes at a time in a very large batch, since a box from all levels is the largest tensor of a step.
_TRAINING_PART = 4096

ConvolvedMasks = tuple[Tensor, Tensor]  # [N, h, w, channels / 2] for each object as a subject, and as an object


class PooledObjects(nn.Module):
    """[N, D] features of the objects' boxes."""

    def __init__(self, mlp: BoxMLP, dropout: float):
        super().__init__()
        self.mlp = mlp
        self.dropout = nn.Dropout(dropout)

    def forward(self, objects: Objects, maps: Pyramid) -> Tensor:
        pooled = self.mlp.pool(maps, objects.boxes, objects.segments.image)
        return self.mlp(self.dropout(pooled))


class MaskEncoder(nn.Module):
    """A small network on the subject's and the object's box, drawn as masks over the whole image."""

    def __init__(self, channels: int, resolution: int):
        super().__init__()
        self.side = 4 * resolution - 1
        self.conv1 = nn.Conv2d(2, channels // 2, 7, stride=2, padding=3)
        self.norm1 = LocalBatchNorm(channels // 2, momentum=0.01)
        self.conv2 = SmallConvolution(channels // 2, channels, resolution)
        self.norm2 = LocalBatchNorm(channels, momentum=0.01)

    def convolve(self, objects: Objects) -> ConvolvedMasks:
        """The first convolution is linear in a pair's two masks, so it runs once for each object."""
        masks = self._draw(objects)
        subject_weight, object_weight = self.conv1.weight.chunk(2, dim=1)
        as_subject = F.conv2d(masks, subject_weight, self.conv1.bias, stride=2, padding=3)
        as_object = F.conv2d(masks, object_weight, stride=2, padding=3)
        return as_subject.permute(0, 2, 3, 1).contiguous(), as_object.permute(0, 2, 3, 1).contiguous()

    def forward(self, masks: ConvolvedMasks, subjects: Tensor, objects: Tensor) -> Tensor:
        """[P, channels, resolution, resolution], for the [P] rows of the subjects and of the objects."""
        as_subject, as_object = masks
        convolved = as_subject.index_select(0, subjects).add_(as_object.index_select(0, objects))
        hidden = self.norm1(convolved.relu_().permute(0, 3, 1, 2))
        hidden = F.max_pool2d(hidden, 3, stride=2, padding=1)
        return self.norm2(self.conv2(hidden).relu_())

    def _draw(self, objects: Objects) -> Tensor:
        """[N, 1, side, side] ones inside each box."""
        # A true division: tensor / tensor rounds once, where side / tensor would round a reciprocal first.
        ratios = torch.full_like(objects.image_sizes, self.side) / objects.image_sizes
        low = (objects.boxes[:, :2] * ratios).floor()
        high = (objects.boxes[:, 2:] * ratios).ceil()
        cells = torch.arange(self.side, device=low.device)
        columns, rows = ((cells >= low[..., None]) & (cells <= high[..., None])).unbind(1)
        return (rows[:, None, :, None] & columns[:, None, None, :]).float()


@dataclass(frozen=True)
class _UnionBoxes:
    """Some pairs, and the K different boxes around them. (i, j) and (j, i) share one, so it is pooled once."""

    boxes: Tensor  # [K, 4]
    images: Tensor  # [K]
    box_of_pair: Tensor  # [P] rows of `boxes`
    subjects: Tensor  # [P] rows of the objects
    objects: Tensor  # [P]

    @classmethod
    def of(cls, objects: Objects, pairs: Pairs) -> "_UnionBoxes":
        boxes = box_ops.enclosing(pairs.of_subject(objects.boxes), pairs.of_object(objects.boxes))
        images = pairs.segments.image
        if not len(pairs):
            return cls(boxes, images, images, pairs.subjects, pairs.objects)
        distinct, box_of_pair = torch.column_stack([images, boxes]).unique(dim=0, return_inverse=True)
        return cls(distinct[:, 1:], distinct[:, 0].long(), box_of_pair, pairs.subjects, pairs.objects)

    def chunks(self, size: int) -> list[tuple[Tensor, "_UnionBoxes"]]:
        """Groups of `size` pairs whose boxes are adjacent rows, each with its pairs' rows."""
        groups = self.box_of_pair.argsort(stable=True).split(size)
        ends = torch.stack([end for rows in groups for end in (rows[0], rows[-1])])
        spans = self.box_of_pair[ends].view(-1, 2).tolist()  # one wait for the device, for all groups
        chunks = []
        for rows, (first, last) in zip(groups, spans, strict=True):
            span = slice(first, last + 1)
            box_of_pair = self.box_of_pair[rows] - first
            chunk = _UnionBoxes(
                self.boxes[span], self.images[span], box_of_pair, self.subjects[rows], self.objects[rows]
            )
            chunks.append((rows, chunk))
        return chunks


class PooledUnions(nn.Module):
    """[P, D] features of the box around each pair. Only `masks` or `layout` tells (i, j) from (j, i)."""

    def __init__(
        self,
        mlp: BoxMLP,
        reduce: SmallConvolution | None,
        masks: MaskEncoder | None,
        layout: nn.Module | None,
        dropout: float,
    ):
        """With `reduce`, the box is pooled from all levels."""
        super().__init__()
        self.mlp = mlp
        self.reduce = reduce
        self.masks = masks
        self.layout = layout
        self.dropout = nn.Dropout(dropout)

    def forward(self, objects: Objects, pairs: Pairs, maps: Pyramid) -> Tensor:
        unions = _UnionBoxes.of(objects, pairs)
        masks = None if self.masks is None else self.masks.convolve(objects)
        chunk_size = _CHUNK[objects.boxes.device.type]
        if self.training or len(pairs) <= chunk_size:  # in training, batch norm needs all rows at once
            features = self._encode(unions, masks, maps)
        else:
            features = objects.boxes.new_empty(len(pairs), self.mlp.fc7.out_features)
            for rows, chunk in unions.chunks(chunk_size):
                features.index_copy_(0, rows, self._encode(chunk, masks, maps).float())
        if self.layout is not None:
            features = features + self.layout(objects, pairs)
        return features

    def _encode(self, unions: _UnionBoxes, masks: ConvolvedMasks | None, maps: Pyramid) -> Tensor:
        num_pairs = len(unions.subjects)
        is_large = num_pairs > recomputation.MANY_ROWS
        size = _CPU_PART if unions.boxes.is_cpu and not self.training else max(num_pairs, 1)
        parts = [
            recomputation.recomputed_if(is_large, self._pool, maps, boxes, images)
            for boxes, images in _parts(_TRAINING_PART if is_large else size, unions.boxes, unions.images)
        ]
        pooled = self.dropout(_joined(parts))  # [K, channels, resolution, resolution]
        if self.masks is None:
            return self.mlp(pooled).index_select(0, unions.box_of_pair)

        parts = []
        for box_rows, subjects, objects in _parts(size, unions.box_of_pair, unions.subjects, unions.objects):
            # Indexing in channels-last order keeps that memory layout.
            of_pairs = pooled.permute(0, 2, 3, 1).index_select(0, box_rows).permute(0, 3, 1, 2)
            shapes = self.masks(masks, subjects, objects)
            parts.append((of_pairs + shapes).flatten(1))
        inputs = _joined(parts)
        del parts  # as large as the inputs
        return self.mlp(inputs)

    def _pool(self, maps: Pyramid, boxes: Tensor, images: Tensor) -> Tensor:
        if self.reduce is None:
            return self.mlp.pool(maps, boxes, images)
        pooling = self.mlp.pooling
        return self.reduce(maps.pool_all_levels(boxes, images, pooling.resolution, pooling.samples)).relu_()


def _parts(size: int, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The same `size` rows of each tensor, in turn."""
    return zip(*(tensor.split(size) for tensor in tensors), strict=True)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
