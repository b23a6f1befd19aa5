"""Object stages made of attention: plain for the two Transformer heads, and hybrid for SHA and DRM."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.context import POSITION_DIM, ObjectInput
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.attention import AttentionBlock, BlockShape
from maskrcnn_benchmark.modeling.layers.labels import expected_embedding
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Segments


@dataclass(frozen=True)
class AttendedObjects:
    """The objects after self-attention, and their classes."""

    encoded: Tensor  # [N, width]
    positions: Tensor  # [N, POSITION_DIM]
    logits: Tensor  # [N, C]
    labels: Tensor  # [N] the predicted ones, in training too; the given ones in PredCls
    label_embeddings: Tensor  # [N, E]


def _dropout_position(dropout: float) -> nn.Module:
    """The network from a box code to [N, POSITION_DIM]. It has no batch norm."""
    return nn.Sequential(
        nn.Linear(geometry.BOX_CODE_DIM, 32),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(32, POSITION_DIM),
        nn.ReLU(),
        nn.Dropout(dropout),
    )


class ObjectAttention(nn.Module):
    """Encodes each image's objects with self-attention, and classifies them."""

    def __init__(self, spec: HeadSpec, shape: BlockShape, layers: int):
        super().__init__()
        self.spec = spec
        self.inputs = ObjectInput(spec, _dropout_position(shape.dropout))
        self.project = nn.Linear(self.inputs.width, shape.width)
        self.blocks = nn.ModuleList(AttentionBlock(shape) for _ in range(layers))
        self.classifier = None if spec.labels_given else nn.Linear(shape.width, spec.num_classes)
        self.label_embedding = spec.label_embedding()

    def forward(self, scene: Scene) -> AttendedObjects:
        objects = scene.objects
        inputs = self.inputs(scene)
        encoded = self.project(inputs)
        for block in self.blocks:
            encoded = block(encoded, objects.segments, encoded, objects.segments)
        logits, labels = self.spec.classify_objects(objects, self.classifier, encoded)
        positions = inputs[:, -POSITION_DIM:]
        return AttendedObjects(encoded, positions, logits, labels, self.label_embedding(labels))


class HybridLayer(nn.Module):
    """A visual and a textual stream each attend to themselves and to the other (Dong et al., SHA, CVPR 2022)."""

    def __init__(self, shape: BlockShape):
        super().__init__()
        self.visual_self = AttentionBlock(shape)
        self.visual_cross = AttentionBlock(shape)
        self.textual_self = AttentionBlock(shape)
        self.textual_cross = AttentionBlock(shape)

    def forward(self, visual: Tensor, textual: Tensor, segments: Segments) -> tuple[Tensor, Tensor]:
        """Both streams are [K, width], with a row for each object or for each pair."""
        new_visual = self.visual_self(visual, segments, visual, segments)
        new_visual = new_visual + self.visual_cross(visual, segments, textual, segments)
        new_textual = self.textual_self(textual, segments, textual, segments)
        new_textual = new_textual + self.textual_cross(textual, segments, visual, segments)
        return new_visual, new_textual


class HybridEncoder(nn.Module):
    """Maps two inputs to the streams' width, passes them through hybrid layers, and adds them."""

    def __init__(self, visual_dim: int, textual_dim: int, shape: BlockShape, layers: int):
        super().__init__()
        self.visual_input = nn.Linear(visual_dim, shape.width)
        self.textual_input = nn.Linear(textual_dim, shape.width)
        self.layers = nn.ModuleList(HybridLayer(shape) for _ in range(layers))

    def forward(self, visual: Tensor, textual: Tensor, segments: Segments) -> Tensor:
        """[K, visual_dim] and [K, textual_dim] to [K, width]."""
        visual = self.visual_input(visual)
        textual = self.textual_input(textual)
        for layer in self.layers:
            visual, textual = layer(visual, textual, segments)
        return visual + textual


class HybridObjects(nn.Module):
    """Gives each object a context, from its feature and box in one stream and its label in the other."""

    def __init__(self, spec: HeadSpec, shape: BlockShape, layers: int):
        super().__init__()
        self.spec = spec
        self.position = _dropout_position(shape.dropout)
        self.input_embedding = spec.label_embedding()
        self.encoder = HybridEncoder(spec.feature_dim + POSITION_DIM, spec.embed_dim, shape, layers)
        self.classifier = None if spec.labels_given else nn.Linear(shape.width, spec.num_classes)
        self.label_embedding = spec.label_embedding()

    def forward(self, scene: Scene) -> AttendedObjects:
        objects = scene.objects
        features = scene.object_features
        positions = self.position(geometry.box_code(objects))
        visual = torch.cat([features, positions], 1)
        textual = expected_embedding(objects.logits, self.input_embedding)
        encoded = self.encoder(visual, textual, objects.segments)
        logits, labels = self.spec.classify_objects(objects, self.classifier, encoded)
        return AttendedObjects(encoded, positions, logits, labels, self.label_embedding(labels))
