"""A head's object and union features: from labels and geometry alone, from a feature of each box, or from maps."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.fourier import SmallConvolution
from maskrcnn_benchmark.modeling.layers.labels import expected_embedding
from maskrcnn_benchmark.modeling.layers.linear import PairLinear
from maskrcnn_benchmark.modeling.layers.normalisation import NormalisedLinear
from maskrcnn_benchmark.modeling.perception.base import Perception
from maskrcnn_benchmark.modeling.perception.box_mlp import BoxMLP, Pooling
from maskrcnn_benchmark.modeling.relation.pooled_features import MaskEncoder, PooledObjects, PooledUnions
from maskrcnn_benchmark.structures.objects import Objects, Pairs


@dataclass(frozen=True)
class FeatureSpec:
    """How features are pooled. Without feature maps they come from labels and geometry, and only `dropout` counts."""

    pooling: Pooling
    all_levels: bool  # a union box is pooled from every level, and reduced to `union_channels`
    union_channels: int
    pair_geometry: Literal["masks", "layout"]
    dropout: float


class LayoutObjects(nn.Module):
    """[N, width] object features from each object's label distribution and box. It reads no feature maps."""

    def __init__(self, embedding: nn.Embedding, width: int):
        super().__init__()
        self.embedding = embedding
        self.label = nn.Linear(embedding.embedding_dim, width)
        self.box = NormalisedLinear(geometry.BOX_CODE_DIM, width)

    def forward(self, objects: Objects, _: object = None) -> Tensor:
        embeddings = expected_embedding(objects.logits, self.embedding)
        return F.relu(self.label(embeddings) + self.box(geometry.box_code(objects)))


class LayoutUnions(nn.Module):
    """[P, width] union features from each pair's two label distributions and its layout. It reads no feature maps."""

    def __init__(self, embedding: nn.Embedding, width: int, dropout: float):
        super().__init__()
        self.embedding = embedding
        self.labels = PairLinear(embedding.embedding_dim, width)
        self.layout = NormalisedLinear(geometry.LAYOUT_CODE_DIM, width)
        self.mix = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, objects: Objects, pairs: Pairs, _: object = None) -> Tensor:
        embeddings = self.dropout(expected_embedding(objects.logits, self.embedding))
        hidden = self.labels.of_pairs(embeddings, embeddings, pairs) + self.layout(geometry.layout_code(objects, pairs))
        return F.relu(self.mix(F.relu(hidden)))


class ProjectedObjects(nn.Module):
    """[N, width] object features from each box's feature and its place in the image."""

    def __init__(self, channels: int, width: int, dropout: float):
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.project = nn.Linear(channels, width)
        self.box = NormalisedLinear(geometry.BOX_CODE_DIM, width)

    def forward(self, objects: Objects, box_features: Tensor) -> Tensor:
        inputs = self.dropout(_normalised(box_features))
        return self.dropout(F.relu(self.project(inputs) + self.box(geometry.box_code(objects))))


class PairedObjects(nn.Module):
    """[P, width] union features from the two boxes' features, their labels and their layout. Nothing is pooled."""

    def __init__(self, channels: int, width: int, layout: LayoutUnions, dropout: float):
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.project = PairLinear(channels, width)
        self.layout = layout

    def forward(self, objects: Objects, pairs: Pairs, box_features: Tensor) -> Tensor:
        inputs = self.dropout(_normalised(box_features))
        return F.relu(self.project.of_pairs(inputs, inputs, pairs)) + self.layout(objects, pairs)


def _normalised(features: Tensor) -> Tensor:
    """Each network has its own scale."""
    return F.layer_norm(features, features.shape[1:])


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
