"""The initial nodes and edges of the message-passing heads that come from PySGG, and their base class."""

from typing import Literal

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.heads.base import HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.context import ObjectInput
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.labels import late_nms
from maskrcnn_benchmark.modeling.layers.linear import joined_roles, widening, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.objects import Objects

FrequencyLabels = Literal["refined", "detector"]
_LABEL_NMS = 0.5


def detector_labels(objects: Objects, task: Task) -> tuple[Tensor, Tensor]:
    """The detector's [N] labels and their [N] scores. In SGCls, PySGG runs late NMS on the given boxes."""
    if task is not Task.SGCLS or objects.keeps_labels:
        return objects.labels, objects.scores
    class_boxes = objects.boxes[:, None].expand(-1, objects.logits.shape[1], -1)  # [N, C, 4]
    labels = late_nms(objects.logits, class_boxes, objects.segments, _LABEL_NMS)
    scores = objects.logits.softmax(1).gather(1, labels[:, None])[:, 0]
    return labels, scores


class GraphInputs(nn.Module):
    """Makes a node feature for each object and an edge feature for each pair."""

    def __init__(self, spec: HeadSpec, with_unions: bool = True):
        super().__init__()
        hidden = spec.hidden_dim
        width = spec.pooling_dim
        description_width = spec.embed_dim + spec.feature_dim + hidden
        self.inputs = ObjectInput(spec)
        self.label_embedding = spec.label_embedding()
        self.summary = nn.Linear(self.inputs.width, hidden)
        self.node = nn.Linear(description_width, width)
        self.roles = nn.Linear(description_width, 2 * hidden)
        self.spatial = nn.Sequential(
            nn.Linear(geometry.CORNER_CODE_DIM, hidden), nn.ReLU(), nn.Linear(hidden, 2 * hidden), nn.ReLU()
        )
        self.edge = nn.Linear(2 * hidden, width)
        self.widen = widening(spec.feature_dim, width) if with_unions else None

    def forward(self, scene: Scene, labels: Tensor) -> tuple[Tensor, Tensor]:
        """[N, pooling_dim] nodes and [P, pooling_dim] edges, given [N] labels."""
        pairs = scene.pairs
        embeddings = self.label_embedding(labels)
        descriptions = torch.cat([embeddings, scene.object_features, self.summary(self.inputs(scene))], 1)

        joint = joined_roles(self.roles(descriptions), pairs)  # [P, 2 * hidden]
        joint = joint * self.spatial(geometry.corner_code(scene.objects, pairs))

        nodes = self.node(descriptions).relu()
        edges = self.edge(joint).relu()
        if self.widen is not None:
            edges = edges + self.widen(scene.union_features)
        return nodes, edges


class GraphHead(RelationHead):
    """A head that passes messages between nodes (objects) and edges (pairs).

    Args:
        classify_objects: Classify the objects from their last features in the graph, with a loss. Otherwise the
            detector's labels stand. It has no effect in PredCls.
        frequency_labels: With `classify_objects`, whose labels FREQ is looked up by: that classifier's (`refined`) or
            the detector's.
    """

    embeds_labels = False

    def __init__(self, spec: HeadSpec, classify_objects: bool, node_width: int, frequency_labels: FrequencyLabels):
        super().__init__()
        self.spec = spec
        self.frequency_labels = frequency_labels
        self.graph_inputs = GraphInputs(spec)
        self.refines_labels = classify_objects and not spec.labels_given
        self.object_classifier = xavier_linear(node_width, spec.num_classes) if self.refines_labels else None
        self.unused_weights = ("object_classifier.",)

    def inputs(self, scene: Scene) -> tuple[Tensor, Tensor, Tensor]:
        """[N] labels, [N, pooling_dim] nodes and [P, pooling_dim] edges."""
        labels, _ = detector_labels(scene.objects, self.spec.task)
        nodes, edges = self.graph_inputs(scene, labels)
        return labels, nodes, edges

    def name_objects(self, nodes: Tensor, detected_labels: Tensor, scene: Scene) -> tuple[Tensor, Tensor]:
        """Classify the last nodes. Returns [N, C] object logits, and the [N] labels by which FREQ is looked up."""
        if self.object_classifier is None:
            return scene.objects.logits, detected_labels
        logits = self.object_classifier(nodes)
        if self.frequency_labels == "detector":
            return logits, detected_labels
        return logits, self.spec.commit_labels(logits, scene.objects)
