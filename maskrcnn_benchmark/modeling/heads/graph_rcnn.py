"""Graph R-CNN (Yang et al., Graph R-CNN for Scene Graph Generation, ECCV 2018)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_mean
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.grouped import group_log_softmax, group_sum
from maskrcnn_benchmark.common.registry import Between, Count, Setup
from maskrcnn_benchmark.modeling.heads.base import HEADS, IMPOSSIBLE, HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.graph_inputs import FrequencyLabels, GraphHead
from maskrcnn_benchmark.modeling.layers.linear import idle, two_layers, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Pairs
from maskrcnn_benchmark.structures.outputs import HeadOutput

_HEADS = 4
_PROPOSAL_DIM = 64


@dataclass(frozen=True)
class Links:
    """The K links of one kind along which nodes receive messages."""

    senders: Tensor | None  # [K] rows of the sources; None if link k comes from row k
    receivers: Tensor  # [K] rows of the nodes
    is_open: Tensor  # [K, 1] whether the link carries its message

    def reach(self, num_nodes: int) -> Tensor:
        """[N, 1] whether any message arrives at each node."""
        return group_sum(self.is_open, self.receivers, num_nodes) > 0


def links_between_nodes(pairs: Pairs, kept: Tensor) -> Links:
    """Each of the [P, 1] `kept` pairs links its two objects, both ways."""
    senders = torch.cat([pairs.subjects, pairs.objects])
    receivers = torch.cat([pairs.objects, pairs.subjects])
    return Links(senders, receivers, kept.repeat(2, 1))


def without_repeats(links: Links, num_nodes: int) -> Links:
    """Of the open links from one node to another, only the first stays open."""
    assert links.senders is not None
    codes = (links.senders * num_nodes + links.receivers).masked_fill(~links.is_open[:, 0], -1)
    ordered, order = codes.sort(stable=True)
    first_with_code = order[torch.searchsorted(ordered, codes)]
    is_first = first_with_code == torch.arange(len(codes), device=codes.device)
    return replace(links, is_open=links.is_open & is_first[:, None])


class Collect(nn.Module):
    """Each node attends to the sources that are linked to it."""

    def __init__(self, source_width: int, width: int, heads: int, as_pysgg: bool):
        super().__init__()
        self.heads = heads
        self.as_pysgg = as_pysgg
        self.source = nn.Linear(source_width, width)
        self.output = nn.Linear(width, width)
        self.query = nn.Linear(width, width, bias=as_pysgg)
        # A key's bias would cancel in the softmax, and a value's is part of the output's.
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)

    def forward(self, nodes: Tensor, sources: Tensor, links: Links) -> Tensor:
        """[N, width] the message to each node. The sources are nodes or edges."""
        sources = self.source(sources).relu()
        queries = self.query(nodes).index_select(0, links.receivers)  # [K, width], a row for each link
        keys = self.key(sources)
        values = self.value(sources)
        if links.senders is not None:
            keys = keys.index_select(0, links.senders)
            values = values.index_select(0, links.senders)

        # Scaled dot-product attention, over the open links that arrive at a node.
        products = (queries * keys).unflatten(1, (self.heads, -1))  # [K, heads, width / heads]
        values = values.unflatten(1, (self.heads, -1))
        scores = products.float().sum(2) * products.shape[2] ** -0.5
        scores = scores.masked_fill(~links.is_open, IMPOSSIBLE)
        attention = group_log_softmax(scores, links.receivers, len(nodes)).exp() * links.is_open  # [K, heads]
        attended = group_sum(attention[..., None] * values, links.receivers, len(nodes))

        messages = self.output(attended.flatten(1))
        if self.as_pysgg:
            messages = messages * links.reach(len(nodes))
        return messages


class GraphConvolution(nn.Module):
    """The attentional graph convolution: a node hears its neighbours and its pairs, and a pair its two nodes."""

    def __init__(self, node_width: int, edge_width: int, heads: int, steps: int, as_pysgg: bool):
        super().__init__()
        self.steps = steps
        self.as_pysgg = as_pysgg
        self.from_nodes = Collect(node_width, node_width, heads, as_pysgg)
        self.to_subject = Collect(edge_width, node_width, heads, as_pysgg)
        self.to_object = Collect(edge_width, node_width, heads, as_pysgg)
        # A pair has one subject and one object, so its attention has nothing to choose.
        self.from_subject = two_layers(node_width, edge_width, edge_width)
        self.from_object = two_layers(node_width, edge_width, edge_width)

    def forward(
        self, nodes: Tensor, edges: Tensor, pairs: Pairs, kept: Tensor, nodes_are_read: bool
    ) -> tuple[Tensor, Tensor]:
        """Update the [N, node_width] nodes and the [P, edge_width] edges.

        Only the [P, 1] `kept` pairs carry messages to nodes. Unless `nodes_are_read`, the last step skips the nodes.
        """
        to_subjects = Links(None, pairs.subjects, kept)
        to_objects = Links(None, pairs.objects, kept)
        between_nodes = links_between_nodes(pairs, kept)
        if self.as_pysgg:
            between_nodes = without_repeats(between_nodes, len(nodes))
        for step in range(self.steps):
            to_edges = pairs.of_subject(self.from_subject(nodes)) + pairs.of_object(self.from_object(nodes))
            if step < self.steps - 1 or nodes_are_read:
                to_nodes = self.from_nodes(nodes, nodes, between_nodes)
                to_nodes = to_nodes + self.to_subject(nodes, edges, to_subjects)
                to_nodes = to_nodes + self.to_object(nodes, edges, to_objects)
                if self.as_pysgg:  # it updates only the nodes that are the object of a pair
                    to_nodes = to_nodes * to_objects.reach(len(nodes))
                nodes = nodes + to_nodes / 3
            edges = edges + to_edges / 2
        return nodes, edges


@HEADS.register("AGRCNNPredictor", title="G-RCNN", subtree="GRCNN_MODULE")
class GraphRCNN(GraphHead):
    """Runs an attentional graph convolution on the features of objects and pairs, and another on their logits.

    Args:
        graph_hidden_dim: The width of the object and pair features in the graph. It must be a multiple of 4.
        feature_update_step: Steps of the graph convolution on the features.
        scores_update_step: Steps of the graph convolution on the logits.
        proposed_pairs: Above 0, a relation proposal network chooses this many pairs of an image to pass messages, and
            in a test the others rank last. 0 keeps all, as PySGG does.
        form: `pysgg` computes what PySGG does. `unrectified` has no ReLU before the score maps and no bias on the
            queries. It also updates every node, and links two objects once for each of their pairs.

    Details:
        - By default it is PySGG's version. `PROPOSED_PAIRS` adds the paper's pair proposals, without their NMS.
        - PySGG has a bug in the convolution on the features: a pair adds itself where it should add its message. Here
          it adds the message, and we compare with a copy of PySGG that has the same fix.
        - Its outputs, losses and gradients match that copy to 2e-5, on synthetic weights, at a narrow width, in PredCls
          and SGCls. PySGG's checkpoints do not load.
        - With `CLASSIFY_OBJECTS`, it looks FREQ up by its own object labels by default, as PySGG does. The comparison
          with PySGG does not cover that option.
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
        frequency_labels: FrequencyLabels = "refined",
        form: Literal["pysgg", "unrectified"] = "pysgg",
    ):
        width = graph_hidden_dim
        classes = spec.num_classes
        predicates = spec.num_predicates
        super().__init__(spec, classify_objects, classes, frequency_labels)
        self.as_pysgg = form == "pysgg"
        self.node_input = two_layers(spec.pooling_dim, width, width)
        self.edge_input = two_layers(spec.pooling_dim, width, width)
        self.on_features = GraphConvolution(width, width, _HEADS, feature_update_step, self.as_pysgg)
        self.node_scores = xavier_linear(width, classes)
        self.edge_scores = xavier_linear(width, predicates)
        self.on_scores = GraphConvolution(classes, predicates, 1, scores_update_step, self.as_pysgg)
        self.classifier = xavier_linear(predicates, predicates)
        self.proposed_pairs = proposed_pairs
        self.proposal = nn.ModuleList()  # a network for the subject, and one for the object
        if proposed_pairs:
            self.proposal.extend(two_layers(classes, _PROPOSAL_DIM, _PROPOSAL_DIM) for _ in range(2))

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if options["graph_hidden_dim"] % _HEADS:
            raise InputError(f"GRCNN_MODULE.GRAPH_HIDDEN_DIM must be a multiple of its {_HEADS} attention heads")

    def forward(self, scene: Scene) -> HeadOutput:
        pairs = scene.pairs
        labels, nodes, edges = self.inputs(scene)
        kept, losses = self._propose(scene)

        nodes = self.node_input(nodes)  # [N, width]
        edges = self.edge_input(edges)  # [P, width]
        nodes, edges = self.on_features(nodes, edges, pairs, kept, nodes_are_read=True)
        if self.as_pysgg:
            nodes = nodes.relu()
            edges = edges.relu()

        node_logits = self.node_scores(nodes)  # [N, C]
        edge_logits = self.edge_scores(edges)  # [P, R]
        node_logits, edge_logits = self.on_scores(node_logits, edge_logits, pairs, kept, self.refines_labels)

        logits = self.classifier(edge_logits).float()
        if self.training and self.on_scores.steps == 1:  # its only update of the nodes may have been skipped
            logits = logits + idle(self.on_scores)
        if self.proposed_pairs and not self.training:
            foreground_penalty = torch.where(kept, 0.0, IMPOSSIBLE).expand_as(logits[:, 1:])
            logits = logits + F.pad(foreground_penalty, (1, 0))
        object_logits, labels = self.name_objects(node_logits, labels, scene)
        return HeadOutput(logits, edges, object_logits, labels, losses=losses)

    def _propose(self, scene: Scene) -> tuple[Tensor, dict[str, Tensor]]:
        """The relation proposal network. Returns [P, 1] whether each pair is kept, and its loss in training."""
        pairs = scene.pairs
        if not self.proposed_pairs:
            return torch.ones_like(pairs.subjects, dtype=torch.bool)[:, None], {}
        probabilities = scene.objects.logits.softmax(1)  # not logits, which are +-1000 for given labels
        subject_network, object_network = self.proposal
        as_subject = subject_network(probabilities)
        as_object = object_network(probabilities)
        scores = (pairs.of_subject(as_subject) * pairs.of_object(as_object)).float().sum(1)
        order = pairs.segments.pad(scores.detach(), -torch.inf).argsort(dim=1, descending=True, stable=True)
        rank_in_image = pairs.segments.unpad(order.argsort(1))
        kept = rank_in_image[:, None] < self.proposed_pairs
        if pairs.targets is None:
            return kept, {}
        errors = F.binary_cross_entropy_with_logits(scores, (pairs.targets != 0).float(), reduction="none")
        return kept, {"pair_proposal": global_mean(errors)}
