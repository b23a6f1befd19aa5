"""The plan of MOTIFS and its descendants: encode the objects, classify them, encode them again, and pair them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.labels import expected_embedding
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, widening
from maskrcnn_benchmark.modeling.layers.normalisation import NormalisedLinear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Objects

POSITION_DIM = 128


class ObjectInput(nn.Module):
    """Describes each object as the concatenation of its feature, its label's embedding and its position."""

    def __init__(self, spec: HeadSpec, position: nn.Module | None = None):
        super().__init__()
        self.embedding = spec.label_embedding()
        self.position = position or nn.Sequential(
            NormalisedLinear(geometry.BOX_CODE_DIM, 32), nn.Linear(32, POSITION_DIM), nn.ReLU()
        )
        self.widths = (spec.feature_dim, spec.embed_dim, POSITION_DIM)
        self.width = sum(self.widths)

    def forward(self, scene: Scene) -> Tensor:
        """[N, D + E + POSITION_DIM]"""
        embeddings = expected_embedding(scene.objects.logits, self.embedding)
        features = scene.object_features
        positions = self.position(geometry.box_code(scene.objects))
        return torch.cat([features, embeddings, positions], 1)


@dataclass(frozen=True)
class Context:
    """What the two stages computed for the objects of a batch."""

    layout: Any  # the order or the tree in which objects are read
    encoded: Tensor  # [N, hidden] after the first stage
    decoder_input: Tensor  # [N, decoder_width] the first stage's input and output
    logits: Tensor  # [N, C]
    labels: Tensor  # [N]
    label_embeddings: Tensor  # [N, E]
    edge_input: Tensor  # [N, E + D] what the second stage reads besides `encoded`
    edges: Tensor  # [N, hidden] after the second stage: the edge context, from which pair features are made
    losses: Mapping[str, Tensor]  # of the network that learns the layout, if any


class TwoStageContext(nn.Module):
    """An object encoder, a label decoder and an edge encoder, run in turn.

    A subclass sets the three networks. Each is called with its input and the layout that `arrange` gives.
    """

    encoder: nn.Module
    decoder: nn.Module | None  # also takes the objects; gives logits and labels. None in PredCls
    edge_encoder: nn.Module

    def __init__(self, spec: HeadSpec):
        super().__init__()
        self.inputs = ObjectInput(spec)
        self.label_embedding = spec.label_embedding()
        self.soft_labels = spec.soft_labels
        self.decoder_width = self.inputs.width + spec.hidden_dim
        self.edge_input_width = spec.embed_dim + spec.feature_dim

    def arrange(self, scene: Scene, inputs: Tensor) -> tuple[Any, dict[str, Tensor]]:
        """Choose the layout in which the objects are read. Also returns the losses of whatever learns it."""
        raise NotImplementedError

    def forward(self, scene: Scene) -> Context:
        inputs = self.inputs(scene)
        layout, losses = self.arrange(scene, inputs)
        encoded = self.encoder(inputs, layout)

        decoder_input = torch.cat([inputs, encoded], 1)
        logits, labels, embeddings = self.classify(decoder_input, layout, scene.objects)

        edge_input = torch.cat([embeddings, scene.object_features], 1)
        edges = self.edge_encoder(torch.cat([edge_input, encoded], 1), layout)
        return Context(layout, encoded, decoder_input, logits, labels, embeddings, edge_input, edges, losses)

    def classify(self, decoder_input: Tensor, layout: Any, objects: Objects) -> tuple[Tensor, Tensor, Tensor]:
        """[N, C] logits, [N] labels and their [N, E] embeddings."""
        if self.decoder is None or objects.keeps_labels:
            return objects.logits, objects.labels, self.label_embedding(objects.labels)
        logits, labels = self.decoder(decoder_input, layout, objects)
        if self.soft_labels:
            return logits, labels, expected_embedding(logits, self.label_embedding)
        return logits, labels, self.label_embedding(labels)


def sequence_dropout(spec: HeadSpec, training: bool, sequences: Tensor, count: int) -> Tensor | None:
    """[N, hidden] dropout masks for nodes of these [N] `sequences`. Each of `count` sequences or trees has one mask."""
    if not training:
        return None
    return F.dropout(torch.ones(count, spec.hidden_dim, device=sequences.device), spec.dropout)[sequences]


class PairProduct(nn.Module):
    """A linear map of the subject's and the object's role, times the pair's union feature if `use_vision`."""

    def __init__(self, spec: HeadSpec, use_vision: bool = True):
        super().__init__()
        self.joint = PairLinear(spec.hidden_dim, spec.pooling_dim)
        self.widen = widening(spec.feature_dim, spec.pooling_dim) if use_vision else None

    def forward(self, roles: Tensor, scene: Scene) -> Tensor:
        """[N, 2 * hidden] roles to [P, pooling_dim] pair features."""
        if self.widen is None:
            return self.joint.of_roles(roles, scene.pairs)
        unions = self.widen(scene.union_features)
        joint = self.joint.of_roles(roles, scene.pairs)
        if self.training:
            return joint * unions
        return joint.mul_(unions)  # in place, since a test takes all pairs
