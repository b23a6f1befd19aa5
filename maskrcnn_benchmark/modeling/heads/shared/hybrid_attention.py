"""The stacked hybrid attention of SHA (Dong et al., CVPR 2022), and the object stage that SHA and DRM build on it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.attention_context import dropout_position
from maskrcnn_benchmark.modeling.heads.shared.context import POSITION_DIM
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.attention import AttentionBlock, BlockShape
from maskrcnn_benchmark.modeling.relation.layout_features import expected_embedding
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Segments


class HybridLayer(nn.Module):
    """A visual and a textual stream each attend to themselves and to the other."""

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


@dataclass(frozen=True)
class HybridContext:
    described: Tensor  # [N, D + width] each object's feature, and then its context
    logits: Tensor  # [N, C]
    labels: Tensor  # [N] the predicted ones, in training too; the given ones in PredCls
    label_embeddings: Tensor  # [N, E]


class HybridObjects(nn.Module):
    """Gives each object a context, from its feature and box in one stream and its label in the other."""

    def __init__(self, spec: HeadSpec, shape: BlockShape, layers: int):
        super().__init__()
        self.spec = spec
        self.position = dropout_position(shape.dropout)
        self.input_embedding = spec.label_embedding()
        self.encoder = HybridEncoder(spec.feature_dim + POSITION_DIM, spec.embed_dim, shape, layers)
        self.classifier = None if spec.labels_given else nn.Linear(shape.width, spec.num_classes)
        self.label_embedding = spec.label_embedding()

    def forward(self, scene: Scene) -> HybridContext:
        objects = scene.objects
        visual = torch.cat([scene.object_features, self.position(geometry.box_code(objects))], 1)
        textual = expected_embedding(objects.logits, self.input_embedding)
        context = self.encoder(visual, textual, objects.segments)

        logits, labels = objects.logits, objects.labels
        if self.classifier is not None:
            logits = self.classifier(context).float()
            labels = self.spec.commit_labels(logits, objects)
        described = torch.cat([scene.object_features, context], 1)
        return HybridContext(described, logits, labels, self.label_embedding(labels))
