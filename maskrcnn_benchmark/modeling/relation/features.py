"""Choosing the networks that give a head its object and union features."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Literal

from torch import nn

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.layers.fourier import SmallConvolution
from maskrcnn_benchmark.modeling.perception.base import Perception
from maskrcnn_benchmark.modeling.perception.box_mlp import BoxMLP, Pooling
from maskrcnn_benchmark.modeling.relation.box_features import PairedObjects, ProjectedObjects
from maskrcnn_benchmark.modeling.relation.layout_features import LayoutObjects, LayoutUnions
from maskrcnn_benchmark.modeling.relation.pooled_features import MaskEncoder, PooledObjects, PooledUnions


@dataclass(frozen=True)
class FeatureSpec:
    """How features are pooled. Without feature maps they come from labels and geometry, and only `dropout` counts."""

    pooling: Pooling
    all_levels: bool  # a union box is pooled from every level, and reduced to `union_channels`
    union_channels: int
    pair_geometry: Literal["masks", "layout"]
    dropout: float


def build_object_features(spec: FeatureSpec, head: HeadSpec, perception: Perception) -> nn.Module:
    """A module from (objects, the percept's `visual`) to [N, D]."""
    if perception.box_channels:
        return ProjectedObjects(perception.box_channels, head.feature_dim, spec.dropout)
    if not perception.map_channels:
        return LayoutObjects(head.label_embedding(), head.feature_dim)
    return PooledObjects(_box_mlp(spec, head, perception, perception.map_channels), spec.dropout)


def build_union_features(spec: FeatureSpec, head: HeadSpec, perception: Perception, width: int) -> nn.Module:
    """A module from (objects, pairs, the percept's `visual`) to [P, width]."""
    if perception.box_channels:
        layout = LayoutUnions(head.label_embedding(), width, spec.dropout)
        return PairedObjects(perception.box_channels, width, layout, spec.dropout)
    if not perception.map_channels:
        return LayoutUnions(head.label_embedding(), width, spec.dropout)
    channels, reduce = perception.map_channels, None
    if spec.all_levels:
        channels = spec.union_channels
        all_channels = perception.map_channels * len(perception.map_scales)
        reduce = SmallConvolution(all_channels, channels, spec.pooling.resolution)
        nn.init.kaiming_normal_(reduce.weight, mode="fan_out", nonlinearity="relu")
        assert reduce.bias is not None
        nn.init.zeros_(reduce.bias)
    mlp = _box_mlp(spec, head, perception, channels)
    if width != head.feature_dim:
        mlp.fc7 = nn.Linear(head.feature_dim, width)
    if spec.pair_geometry == "masks":
        return PooledUnions(mlp, reduce, MaskEncoder(channels, spec.pooling.resolution), None, spec.dropout)
    layout = LayoutUnions(head.label_embedding(), width, spec.dropout)
    return PooledUnions(mlp, reduce, None, layout, spec.dropout)


def _box_mlp(spec: FeatureSpec, head: HeadSpec, perception: Perception, channels: int) -> BoxMLP:
    """A trainable copy of the detector's, where there is one."""
    trained = perception.box_mlp()
    if trained is None:
        return BoxMLP(channels, spec.pooling, head.feature_dim)
    return deepcopy(trained).requires_grad_()
