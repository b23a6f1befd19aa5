"""What a head may read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from maskrcnn_benchmark.modeling.relation.fusion import PriorFusion, Priors
from maskrcnn_benchmark.structures.objects import Objects, Pairs


@dataclass(frozen=True)
class Scene:
    """Features are computed when first read, so a head pays only for those it uses."""

    objects: Objects
    pairs: Pairs
    compute_object_features: Callable[[], Tensor]
    compute_union_features: Callable[[], Tensor]
    fusion: PriorFusion
    pixels: Sequence[Tensor | None]  # each resized image, [H, W, 3] uint8 RGB on the host; None if there are none

    @cached_property
    def object_features(self) -> Tensor:
        """[N, D]"""
        return self.compute_object_features()

    @cached_property
    def union_features(self) -> Tensor:
        """[P, D]"""
        return self.compute_union_features()

    def priors(self, labels: Tensor, embeddings: Tensor | None) -> Priors:
        """For a head that fuses the priors itself. `labels` is [N], or [N, C] probabilities."""
        return self.fusion(self.objects, self.pairs, labels, embeddings)
