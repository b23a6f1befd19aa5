"""Graph R-CNN (Yang et al., Graph R-CNN for Scene Graph Generation, ECCV 2018).

An attentional graph convolution runs on features, and another on the logits. The attention is PySGG's.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.layers.grouped import group_log_softmax, group_sum
from maskrcnn_benchmark.modeling.layers.linear import idle, xavier_linear
from maskrcnn_benchmark.modeling.relation.graph_inputs import GraphHead
from maskrcnn_benchmark.modeling.relation.head import HEADS, IMPOSSIBLE, HeadSpec
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.distributed import global_mean
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.graph import HeadOutput, Pairs
from maskrcnn_benchmark.structures.registry import Between, Count, Setup

_HEADS = 4
_PROPOSAL_DIM = 64


def _two_layers(width_in: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width_in, width), nn.ReLU(), nn.Linear(width, width))


class Collect(nn.Module):
    """Each target attends to the sources that are linked to it."""

    def __init__(self, source_width: int, width: int, heads: int):
        super().__init__()
        self.heads = heads
        self.source, self.output = nn.Linear(source_width, width), nn.Linear(width, width)
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))

    def forward(self, targets: Tensor, sources: Tensor, senders: Tensor | None, to: Tensor, sends: Tensor) -> Tensor:
        """Link k runs from row `senders[k]`, or row k, to target `to[k]`, and counts where `sends` [K, 1] is true."""
        sources = self.source(sources).relu()
        queries, keys, values = self.query(targets).index_select(0, to), self.key(sources), self.value(sources)
        if senders is not None:
            keys, values = keys.index_select(0, senders), values.index_select(0, senders)
        products, values = (rows.unflatten(1, (self.heads, -1)) for rows in (queries * keys, values))
        scores = products.float().sum(2) * products.shape[2] ** -0.5
        attention = group_log_softmax(scores.masked_fill(~sends, IMPOSSIBLE), to, len(targets)).exp() * sends
        return self.output(group_sum(attention[..., None] * values, to, len(targets)).flatten(1))


class GraphConvolution(nn.Module):
    def __init__(self, node_width: int, edge_width: int, heads: int, steps: int):
        super().__init__()
        self.steps = steps
        self.from_nodes = Collect(node_width, node_width, heads)
        self.to_subject, self.to_object = (Collect(edge_width, node_width, heads) for _ in range(2))
        # A pair has one subject and one object, so its attention has nothing to choose.
        self.from_subject, self.from_object = (
            nn.Sequential(nn.Linear(node_width, edge_width), nn.ReLU(), nn.Linear(edge_width, edge_width))
            for _ in range(2)
        )

    def forward(
        self, nodes: Tensor, edges: Tensor, pairs: Pairs, sends: Tensor, nodes_are_read: bool
    ) -> tuple[Tensor, Tensor]:
        one_end, other_end = torch.cat([pairs.subjects, pairs.objects]), torch.cat([pairs.objects, pairs.subjects])
        for steps_left in reversed(range(self.steps)):
            to_edges = pairs.of_subject(self.from_subject(nodes)) + pairs.of_object(self.from_object(nodes))
            if steps_left or nodes_are_read:
                to_nodes = self.from_nodes(nodes, nodes, one_end, other_end, sends.repeat(2, 1))
                to_nodes = to_nodes + self.to_subject(nodes, edges, None, pairs.subjects, sends)
                nodes = nodes + (to_nodes + self.to_object(nodes, edges, None, pairs.objects, sends)) / 3
            edges = edges + to_edges / 2
        return nodes, edges


@HEADS.register("AGRCNNPredictor", title="G-RCNN", subtree="GRCNN_MODULE")
class GraphRCNN(GraphHead):
    """`proposed_pairs` turns on the relation proposal network: only that many pairs of an image pass messages, and
    at test time the others rank last. 0 keeps all, as PySGG does.
    """

    def __init__(
        self,
        spec: HeadSpec,
        *,
        graph_hidden_dim: Count = 1024,
        feature_update_step: Count = 2,
        scores_update_step: Count = 2,
        proposed_pairs: Annotated[int, Between(0)] = 0,
        classify_objects: bool = False,
    ):
        width, classes, predicates = graph_hidden_dim, spec.num_classes, spec.num_predicates
        super().__init__(spec, classify_objects, classes)
        self.node_input, self.edge_input = _two_layers(spec.pooling_dim, width), _two_layers(spec.pooling_dim, width)
        self.on_features = GraphConvolution(width, width, _HEADS, feature_update_step)
        self.node_scores, self.edge_scores = xavier_linear(width, classes), xavier_linear(width, predicates)
        self.on_scores = GraphConvolution(classes, predicates, 1, scores_update_step)
        self.classifier = xavier_linear(predicates, predicates)
        self.proposed_pairs = proposed_pairs
        self.proposal = nn.ModuleList(_two_layers(classes, _PROPOSAL_DIM) for _ in range(2 * bool(proposed_pairs)))

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if options["graph_hidden_dim"] % _HEADS:
            raise InputError(f"GRCNN_MODULE.GRAPH_HIDDEN_DIM must be a multiple of its {_HEADS} attention heads")

    def forward(self, scene: Scene) -> HeadOutput:
        pairs = scene.pairs
        labels, nodes, edges = self.inputs(scene)
        kept, losses = self._propose(scene)
        nodes, features = self.on_features(self.node_input(nodes), self.edge_input(edges), pairs, kept, True)
        nodes, edges = self.on_scores(
            self.node_scores(nodes), self.edge_scores(features), pairs, kept, self.refines_labels
        )
        logits = self.classifier(edges).float()
        if self.training and self.on_scores.steps == 1:
            logits = logits + idle(self.on_scores)
        if self.proposed_pairs and not self.training:
            logits = logits + F.pad(IMPOSSIBLE * ~kept.expand_as(logits[:, 1:]), (1, 0))
        return HeadOutput(logits, features, self.object_logits(nodes, scene), labels, None, losses)

    def _propose(self, scene: Scene) -> tuple[Tensor, dict[str, Tensor]]:
        """[P, 1] whether each pair is kept."""
        pairs = scene.pairs
        if not self.proposed_pairs:
            return torch.ones_like(pairs.subjects, dtype=torch.bool)[:, None], {}
        # Probabilities, since given labels have logits of +-1000.
        as_subject, as_object = (network(scene.objects.logits.softmax(1)) for network in self.proposal)
        scores = (pairs.of_subject(as_subject) * pairs.of_object(as_object)).float().sum(1)
        order = pairs.segments.pad(scores.detach(), -torch.inf).argsort(dim=1, descending=True, stable=True)
        kept = pairs.segments.unpad(order.argsort(1))[:, None] < self.proposed_pairs
        if pairs.targets is None:
            return kept, {}
        errors = F.binary_cross_entropy_with_logits(scores, (pairs.targets != 0).float(), reduction="none")
        return kept, {"pair_proposal": global_mean(errors)}
