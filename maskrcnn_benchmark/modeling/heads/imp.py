"""IMP (Xu et al., Scene Graph Generation by Iterative Message Passing, CVPR 2017), as Zellers et al. rebuilt it."""

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.registry import Count, NonNegative
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers.labels import best_foreground
from maskrcnn_benchmark.modeling.layers.linear import kaiming_linear, widening
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Pairs
from maskrcnn_benchmark.structures.outputs import HeadOutput


@HEADS.register("IMPPredictor", title="IMP+", subtree="IMP")
class IterativeMessagePassing(RelationHead):
    """Objects and pairs each have a GRU, and exchange gated messages.

    Args:
        steps: Steps of message passing.
        feature_lr_factor: A factor on the learning rate of the object and union feature extractors.
            Scene-Graph-Benchmark slows them for this head alone.
        mask_lr_factor: The factor for the union extractor's encoder of the box masks, in place of `feature_lr_factor`.

    Details:
        - It adds no FREQ under `sum` fusion.
        - Its outputs match Scene-Graph-Benchmark's on synthetic weights, at full width and in all three tasks.
          Scene-Graph-Benchmark's checkpoints load.
    """

    uses_frequency = False
    embeds_labels = False
    classifier_is_linear = True
    training_options = ("feature_lr_factor", "mask_lr_factor")

    def __init__(
        self,
        spec: HeadSpec,
        *,
        steps: Count = 3,
        feature_lr_factor: NonNegative = 0.1,
        mask_lr_factor: NonNegative = 1.0,
    ):
        super().__init__()
        width = spec.hidden_dim
        self.steps = steps
        self.feature_lr_factor = feature_lr_factor
        self.mask_lr_factor = mask_lr_factor
        self.widen = widening(spec.feature_dim, spec.pooling_dim)
        self.node_input = kaiming_linear(spec.feature_dim, width)
        self.edge_input = kaiming_linear(spec.pooling_dim, width)
        self.node_gru = nn.GRUCell(width, width)
        self.edge_gru = nn.GRUCell(width, width)

        # The gates of the four messages between a pair and its two objects.
        self.from_subject = nn.Linear(2 * width, 1)
        self.from_object = nn.Linear(2 * width, 1)
        self.to_subject = nn.Linear(2 * width, 1)
        self.to_object = nn.Linear(2 * width, 1)
        if spec.labels_given and steps == 1:  # the one update of the nodes is then never read
            self.to_subject.requires_grad_(False)
            self.to_object.requires_grad_(False)

        self.object_classifier = None if spec.labels_given else kaiming_linear(width, spec.num_classes)
        self.classifier = kaiming_linear(width, spec.num_predicates)
        self.unused_weights = ("object_classifier.",) if spec.labels_given else ()

    def lr_factor(self, parameter_name: str) -> float:
        if parameter_name.startswith("union_features.masks."):
            return self.mask_lr_factor
        return super().lr_factor(parameter_name)

    def forward(self, scene: Scene) -> HeadOutput:
        nodes = self.node_gru(self.node_input(scene.object_features)).float()  # [N, hidden]
        edges = self.edge_gru(self.edge_input(self.widen(scene.union_features)).relu()).float()  # [P, hidden]
        for _ in range(self.steps):
            to_nodes, to_edges = self._messages(nodes, edges, scene.pairs)
            nodes = self.node_gru(to_nodes, nodes).float()
            edges = self.edge_gru(to_edges, edges).float()
        object_logits = scene.objects.logits if self.object_classifier is None else self.object_classifier(nodes)
        return HeadOutput(self.classifier(edges), edges, object_logits, best_foreground(object_logits))

    def _messages(self, nodes: Tensor, edges: Tensor, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """The sums of the gated messages: [N, hidden] to the nodes, and [P, hidden] to the edges."""
        subjects = pairs.of_subject(nodes)
        objects = pairs.of_object(nodes)
        with_subject = torch.cat([subjects, edges], 1)
        with_object = torch.cat([objects, edges], 1)

        from_subjects = self.from_subject(with_subject).sigmoid() * subjects
        from_objects = self.from_object(with_object).sigmoid() * objects
        to_edges = from_subjects + from_objects

        to_subjects = self.to_subject(with_subject).sigmoid() * edges
        to_objects = self.to_object(with_object).sigmoid() * edges
        to_nodes = torch.zeros_like(nodes).index_add(0, pairs.subjects, to_subjects)
        to_nodes = to_nodes.index_add(0, pairs.objects, to_objects)
        return to_nodes, to_edges
