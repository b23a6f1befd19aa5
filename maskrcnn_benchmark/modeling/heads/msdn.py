"""MSDN (Li et al., Scene Graph Generation from Objects, Phrases and Region Captions, ICCV 2017).

As PySGG builds it: objects and phrases exchange gated messages, and there is no caption level.
"""

import torch
from torch import nn

from maskrcnn_benchmark.common.registry import Count
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.graph_inputs import FrequencyLabels, GraphHead
from maskrcnn_benchmark.modeling.layers.bipartite import BipartiteStep
from maskrcnn_benchmark.modeling.layers.linear import xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput


@HEADS.register("MSDNPredictor", title="MSDN", subtree="MSDN_MODULE")
class MSDN(GraphHead):
    classifier_is_linear = True

    def __init__(
        self,
        spec: HeadSpec,
        *,
        graph_hidden_dim: Count = 512,
        graph_iteration_num: Count = 3,
        share_parameters_each_iter: bool = True,
        classify_objects: bool = False,
        frequency_labels: FrequencyLabels = "refined",
    ):
        super().__init__(spec, classify_objects, graph_hidden_dim, frequency_labels)
        width, last = graph_hidden_dim, graph_iteration_num - 1
        self.num_steps = graph_iteration_num
        self.node_input, self.edge_input = nn.Linear(spec.pooling_dim, width), nn.Linear(spec.pooling_dim, width)
        distinct = 1 if share_parameters_each_iter else graph_iteration_num
        self.steps = nn.ModuleList(BipartiteStep(width, step < last or self.refines_labels) for step in range(distinct))
        self.classifier = xavier_linear(width, spec.num_predicates)
        self.unused_weights += (f"steps.{last}.to_", f"steps.{last}.node_update.")

    def forward(self, scene: Scene) -> HeadOutput:
        labels, nodes, edges = self.inputs(scene)
        nodes, edges = self.node_input(nodes).relu().float(), self.edge_input(edges).relu().float()
        everyone = torch.ones_like(edges[:, :1])
        for step in range(self.num_steps):
            nodes, edges = self.steps[step % len(self.steps)](nodes, edges, scene.pairs, everyone, everyone)
        logits = self.classifier(edges)
        object_logits, labels = self.name_objects(nodes, labels, scene)
        return HeadOutput(logits, edges, object_logits, labels)
