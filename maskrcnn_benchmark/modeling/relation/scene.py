"""What a head may read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.modeling.relation.fusion import PriorFusion, Priors
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.objects import Objects, Pairs


@dataclass(frozen=True)
class Scene:
    """The input of a head: the objects and the pairs of a batch, and their features.

    Features are computed when first read, so a head pays only for those it uses.
    """

    objects: Objects  # all N of the batch
    pairs: Pairs  # the P pairs to predict for
    compute_object_features: Callable[[], Tensor]  # a head reads `object_features` instead
    compute_union_features: Callable[[], Tensor]  # a head reads `union_features` instead
    fusion: PriorFusion  # a head calls `priors` instead
    pixels: Sequence[Tensor | None]  # each resized image, [H, W, 3] uint8 RGB on the host; None if there are none
    maps: Pyramid | None  # the perception's feature maps; None if it has none
    step: int  # in training, counted from 1; otherwise 0
    annotations: Batch | None  # in training: each image's true boxes, labels and relations

    @cached_property
    def object_features(self) -> Tensor:
        """[N, D] a feature of each object's box."""
        return self.compute_object_features()

    @cached_property
    def union_features(self) -> Tensor:
        """[P, D] a feature of each pair, from the box that encloses its two objects and from their layout."""
        return self.compute_union_features()

    def scene_map(self, side: int) -> Tensor:
        """[B, scene_dim, side, side] a feature map of each whole image. A head that reads it sets `reads_scene`.

        It is the coarsest of `maps`, averaged down. Without maps, each cell has the mean feature of the objects that
        cover it.
        """
        if self.maps is None:
            return _painted_map(self.objects, self.object_features, side)
        num_images, _, _ = self.maps.shape
        return torch.cat([F.adaptive_avg_pool2d(self.maps.maps(image)[-1], side) for image in range(num_images)])

    def priors(self, labels: Tensor, embeddings: Tensor | None) -> Priors:
        """The priors of the pairs, for a head that fuses them itself.

        `labels` is [N], or [N, C] probabilities. `embeddings` is [N, E], or None unless the head sets `embeds_labels`.
        """
        return self.fusion(self.objects, self.pairs, labels, embeddings)


def _painted_map(objects: Objects, features: Tensor, side: int) -> Tensor:
    """[B, D, side, side] for a perception without maps: in each cell, the mean feature of the boxes that cover it."""
    low = objects.boxes[:, :2] / objects.image_sizes * side  # [N, 2] in cells
    high = (objects.boxes[:, 2:] + 1) / objects.image_sizes * side
    edges = torch.arange(side, device=low.device)
    lengths = (torch.minimum(high[..., None], edges + 1) - torch.maximum(low[..., None], edges)).clamp(min=0)
    columns, rows = lengths.unbind(1)  # [N, side] each
    covered = objects.segments.pad(rows[:, :, None] * columns[:, None, :])  # [B, L, side, side]
    weights = covered / covered.sum(1, keepdim=True).clamp(min=1e-6)
    return torch.einsum("blyx,bld->bdyx", weights, objects.segments.pad(features.float()))
