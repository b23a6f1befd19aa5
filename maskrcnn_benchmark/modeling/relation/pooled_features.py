"""Object and union features pooled from a feature pyramid."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.detector.box_head import BoxMLP
from maskrcnn_benchmark.modeling.layers.normalisation import LocalBatchNorm
from maskrcnn_benchmark.modeling.layers.pyramid import Pyramid
from maskrcnn_benchmark.modeling.layers.small_convolution import SmallConvolution
from maskrcnn_benchmark.modeling.relation.layout_features import LayoutUnions
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.graph import Objects, Pairs

# Pairs at a time in inference. It bounds memory; a GPU needs more to stay busy.
_CHUNK = {"cpu": 1024, "cuda": 8192}
# Rows at a time in the convolutions, on a CPU. Their large buffers then stay in its caches and its heap.
_CPU_PART = 128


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
        self.resolution, self.side = resolution, 4 * resolution - 1
        self.conv1 = nn.Conv2d(2, channels // 2, 7, stride=2, padding=3)
        self.norm1 = LocalBatchNorm(channels // 2, momentum=0.01)
        self.conv2 = SmallConvolution(channels // 2, channels)
        self.norm2 = LocalBatchNorm(channels, momentum=0.01)

    def for_objects(self, objects: Objects) -> Callable[[Tensor, Tensor], Tensor]:
        """From rows of subjects and of objects to [P, channels, resolution, resolution].

        The first convolution is linear in the two masks, so it runs here, once per object.
        """
        # A true division: tensor / tensor rounds once, where side / tensor would round a reciprocal first.
        ratios = torch.full_like(objects.image_sizes, self.side) / objects.image_sizes
        low, high = (objects.boxes[:, :2] * ratios).floor(), (objects.boxes[:, 2:] * ratios).ceil()
        cells = torch.arange(self.side, device=low.device)
        columns, rows = ((cells >= low[..., None]) & (cells <= high[..., None])).unbind(1)
        masks = (rows[:, None, :, None] & columns[:, None, None, :]).float()
        subject_weight, object_weight = self.conv1.weight.chunk(2, dim=1)
        as_subject = F.conv2d(masks, subject_weight, self.conv1.bias, stride=2, padding=3)
        as_object = F.conv2d(masks, object_weight, stride=2, padding=3)
        as_subject, as_object = (maps.permute(0, 2, 3, 1).contiguous() for maps in (as_subject, as_object))
        conv2 = self.conv2.prepared(self.resolution)
        return lambda subjects, objects: self(
            as_subject.index_select(0, subjects).add_(as_object.index_select(0, objects)), conv2
        )

    def forward(self, convolved: Tensor, conv2: Callable[[Tensor], Tensor]) -> Tensor:
        """`convolved` is the first convolution's [P, h, w, channels / 2]."""
        maps = self.norm1(convolved.relu_().permute(0, 3, 1, 2))
        return self.norm2(conv2(F.max_pool2d(maps, 3, stride=2, padding=1)).relu_())


class PooledUnions(nn.Module):
    """Features of the box around each pair. Only `masks` or `layout` tells (i, j) from (j, i)."""

    def __init__(
        self,
        mlp: BoxMLP,
        reduce: SmallConvolution | None,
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
        pool = self._pooler(pyramid)
        shapes = None if self.masks is None else self.masks.for_objects(objects)

        def encode(rows: Tensor | slice, first: int, last: int) -> Tensor:
            """Some of the pairs, whose union boxes are those from `first` to `last`."""
            pooled = self.dropout(self._in_parts(pool, boxes[first : last + 1], images[first : last + 1]))
            if shapes is None:
                return self.mlp(pooled).index_select(0, of_pair[rows] - first)

            def with_shapes(unions: Tensor, subjects: Tensor, objects: Tensor) -> Tensor:
                per_pair = pooled.permute(0, 2, 3, 1).index_select(0, unions).permute(0, 3, 1, 2)
                return (per_pair + shapes(subjects, objects)).flatten(1)

            return self.mlp(
                self._in_parts(with_shapes, of_pair[rows] - first, pairs.subjects[rows], pairs.objects[rows])
            )

        size = _CHUNK[boxes.device.type]
        if self.training or len(pairs) <= size:  # batch norm needs all rows at once
            features = encode(slice(None), 0, len(boxes) - 1)
        else:
            chunks = of_pair.argsort(stable=True).split(size)
            spans = of_pair[torch.stack([end for rows in chunks for end in (rows[0], rows[-1])])].view(-1, 2).tolist()
            features = boxes.new_empty(len(pairs), self.mlp.fc7.out_features)
            for rows, (first, last) in zip(chunks, spans, strict=True):
                features.index_copy_(0, rows, encode(rows, first, last).float())
        return features if self.layout is None else features + self.layout(objects, pairs)

    def _in_parts(self, compute: Callable[..., Tensor], *columns: Tensor) -> Tensor:
        if self.training or not columns[0].is_cpu:
            return compute(*columns)
        return torch.cat(
            [compute(*part) for part in zip(*(column.split(_CPU_PART) for column in columns), strict=True)]
        )

    def _pooler(self, pyramid: Pyramid) -> Callable[[Tensor, Tensor], Tensor]:
        """From [U, 4] boxes and their images to [U, channels, resolution, resolution]."""
        resolution, samples = self.mlp.pooling.resolution, self.mlp.pooling.samples
        if self.reduce is None:
            return lambda boxes, images: pyramid.pool(boxes, images, resolution, samples)
        reduce = self.reduce.prepared(resolution)
        return lambda boxes, images: reduce(pyramid.pool_all_levels(boxes, images, resolution, samples)).relu_()


def _distinct(images: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The [U] images and [U, 4] boxes that differ, and [P] where each input row is among them."""
    if not len(boxes):
        return images, boxes, images
    rows, inverse = torch.column_stack([images, boxes]).unique(dim=0, return_inverse=True)
    return rows[:, 0].long(), rows[:, 1:], inverse
