"""MSDN (Li et al., Scene Graph Generation from Objects, Phrases and Region Captions, ICCV 2017)."""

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
    """Objects and pairs exchange gated messages.

    Args:
        graph_hidden_dim: The width of the object and pair features in the graph.
        graph_iteration_num: Steps of message passing.
        share_parameters_each_iter: All steps use the same weights.

    Details:
        - It is PySGG's version, which has no caption level.
        - PySGG's file does not run, so we compare with a repaired copy. In that copy, both updates read the state of
          the previous step.
        - Its outputs, losses and gradients match that copy to 2e-5, on synthetic weights, at a narrow width, in PredCls
          and SGCls. PySGG's checkpoints do not load.
        - With `CLASSIFY_OBJECTS`, it looks FREQ up by its own object labels by default, as PySGG does. The comparison
          with PySGG does not cover that option.
    """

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
        width = graph_hidden_dim
        last = graph_iteration_num - 1
        self.num_steps = graph_iteration_num
        self.node_input = nn.Linear(spec.pooling_dim, width)
        self.edge_input = nn.Linear(spec.pooling_dim, width)
        num_distinct_steps = 1 if share_parameters_each_iter else graph_iteration_num
        self.steps = nn.ModuleList()
        for step in range(num_distinct_steps):
            self.steps.append(BipartiteStep(width, updates_nodes=step < last or self.refines_labels))
        self.classifier = xavier_linear(width, spec.num_predicates)
        self.unused_weights += (f"steps.{last}.to_", f"steps.{last}.node_update.")

    def forward(self, scene: Scene) -> HeadOutput:
        labels, nodes, edges = self.inputs(scene)
        nodes = self.node_input(nodes).relu().float()  # [N, width]
        edges = self.edge_input(edges).relu().float()  # [P, width]
        all_pairs = torch.ones_like(edges[:, :1])
        for number in range(self.num_steps):
            step = self.steps[number % len(self.steps)]  # with shared parameters there is only one
            nodes, edges = step(nodes, edges, scene.pairs, sent=all_pairs, updated=all_pairs)
        logits = self.classifier(edges)
        object_logits, labels = self.name_objects(nodes, labels, scene)
        return HeadOutput(logits, edges, object_logits, labels)
