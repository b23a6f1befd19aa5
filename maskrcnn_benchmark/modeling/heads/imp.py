"""IMP (Xu et al., Scene Graph Generation by Iterative Message Passing, CVPR 2017), as Zellers et al. rebuilt it."""

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.registry import Count, NonNegative
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers.labels import best_foreground
from maskrcnn_benchmark.modeling.layers.linear import xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput


@HEADS.register("IMPPredictor", title="IMP+", subtree="IMP")
class IterativeMessagePassing(RelationHead):
    """`feature_lr_factor` slows the two feature extractors, as Scene-Graph-Benchmark does for this head alone."""

    uses_frequency = False
    embeds_labels = False
    classifier_is_linear = True

    def __init__(self, spec: HeadSpec, *, steps: Count = 3, feature_lr_factor: NonNegative = 0.1):
        super().__init__()
        width = spec.hidden_dim
        self.steps, self.feature_lr_factor = steps, feature_lr_factor
        same = spec.pooling_dim == spec.feature_dim
        self.widen = nn.Identity() if same else xavier_linear(spec.feature_dim, spec.pooling_dim)
        self.node_input, self.edge_input = nn.Linear(spec.feature_dim, width), nn.Linear(spec.pooling_dim, width)
        self.node_gru, self.edge_gru = nn.GRUCell(width, width), nn.GRUCell(width, width)
        self.from_subject, self.from_object, self.to_subject, self.to_object = (
            nn.Linear(2 * width, 1) for _ in range(4)
        )
        self.object_classifier = None if spec.labels_given else nn.Linear(width, spec.num_classes)
        self.classifier = nn.Linear(width, spec.num_predicates)
        self.unused_weights = ("object_classifier.",) if spec.labels_given else ()
        if spec.labels_given and steps == 1:  # the one update of the nodes is then never read
            for gate in (self.to_subject, self.to_object):
                gate.requires_grad_(False)

    def forward(self, scene: Scene) -> HeadOutput:
        pairs = scene.pairs
        nodes = self.node_gru(self.node_input(scene.object_features)).float()
        edges = self.edge_gru(self.edge_input(self.widen(scene.union_features)).relu()).float()
        for _ in range(self.steps):
            subjects, objects = pairs.of_subject(nodes), pairs.of_object(nodes)
            with_subject, with_object = torch.cat([subjects, edges], 1), torch.cat([objects, edges], 1)
            to_edges = _gated(self.from_subject, with_subject, subjects) + _gated(
                self.from_object, with_object, objects
            )
            to_nodes = torch.zeros_like(nodes).index_add(
                0, pairs.subjects, _gated(self.to_subject, with_subject, edges)
            )
            to_nodes = to_nodes.index_add(0, pairs.objects, _gated(self.to_object, with_object, edges))
            nodes, edges = self.node_gru(to_nodes, nodes).float(), self.edge_gru(to_edges, edges).float()
        object_logits = scene.objects.logits if self.object_classifier is None else self.object_classifier(nodes)
        return HeadOutput(self.classifier(edges), edges, object_logits, best_foreground(object_logits))


def _gated(gate: nn.Module, gate_input: Tensor, message: Tensor) -> Tensor:
    return gate(gate_input).sigmoid() * message
