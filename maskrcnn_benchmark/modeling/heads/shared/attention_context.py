"""The object stage that the two Transformer heads share."""

from dataclasses import dataclass

from torch import Tensor, nn

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.context import POSITION_DIM, ObjectInput
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.attention import AttentionBlock, BlockShape
from maskrcnn_benchmark.modeling.relation.scene import Scene


@dataclass(frozen=True)
class AttendedObjects:
    """The objects after self-attention, and their classes."""

    encoded: Tensor  # [N, width]
    positions: Tensor  # [N, POSITION_DIM]
    logits: Tensor  # [N, C]
    labels: Tensor  # [N] the predicted ones, in training too; the given ones in PredCls
    label_embeddings: Tensor  # [N, E]


def dropout_position(dropout: float) -> nn.Module:
    """The Transformer heads' network from a box code to [N, POSITION_DIM]. It has no batch norm."""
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
        self.inputs = ObjectInput(spec, dropout_position(shape.dropout))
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

        if self.classifier is None:
            logits = objects.logits
            labels = objects.labels
        else:
            logits = self.classifier(encoded).float()
            labels = self.spec.commit_labels(logits, objects)
        positions = inputs[:, -POSITION_DIM:]
        return AttendedObjects(encoded, positions, logits, labels, self.label_embedding(labels))
