"""Object and union features from a perception that gives one feature for each box."""

from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.linear import PairLinear
from maskrcnn_benchmark.modeling.layers.normalisation import NormalisedLinear
from maskrcnn_benchmark.modeling.relation.layout_features import LayoutUnions
from maskrcnn_benchmark.structures.objects import Objects, Pairs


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
