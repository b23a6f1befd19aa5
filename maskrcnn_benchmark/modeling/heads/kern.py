"""KERN (Chen et al., Knowledge-Embedded Routing Network for Scene Graph Generation, CVPR 2019).

Two gated graph networks whose edges are counted on the training set. In the first, each box has a node for every
class; in the second, each pair has a node for its subject, its object and every predicate.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import Count
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers.linear import xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Segments
from maskrcnn_benchmark.structures.outputs import HeadOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_CHUNK_VALUES = 1 << 25  # of node states at a time. It bounds memory, in training too


def predicate_shares(stats: DatasetStats) -> Tensor:
    """[C * C, R] FREQ's probabilities, by subject and object class."""
    counts = stats.frequency_matrix().flatten(0, 1)
    return counts.div_(counts.sum(1, keepdim=True))


class GatedGraph(nn.Module):
    """The node update and the readout. The reset gate has weights of its own, which the authors' code never reads."""

    def __init__(self, message_width: int, width: int):
        super().__init__()
        self.of_message = nn.Linear(message_width, 3 * width, bias=False)
        self.gates, self.candidate = nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.of_last, self.of_first = nn.Linear(width, width), nn.Linear(width, width, bias=False)

    def update(self, states: Tensor, projected: Tensor) -> Tensor:
        """`projected` is `of_message` of each node's message."""
        to_gates, to_candidate = projected.split([2 * states.shape[-1], states.shape[-1]], -1)
        renew, reset = (to_gates + self.gates(states)).sigmoid().chunk(2, -1)
        return states + renew * ((to_candidate + self.candidate(reset * states)).tanh() - states)

    def read(self, last: Tensor, first: Tensor) -> Tensor:
        return (self.of_last(last) + self.of_first(first)).relu()


class ObjectGraph(nn.Module):
    prior: Tensor  # [C, C]

    def __init__(self, spec: HeadSpec, width: int, steps: int, counted: bool):
        super().__init__()
        self.steps, classes = steps, spec.num_classes
        self.start, self.graph = nn.Linear(spec.feature_dim, width), GatedGraph(2 * width, width)
        self.classifier = xavier_linear(classes * width, classes)
        prior = spec.stats.co_occurrence() if counted else torch.full((classes, classes), 1 / classes)
        self.register_buffer("prior", prior)

    def messages(self, states: Tensor, segments: Segments) -> Tensor:
        """[N, C, H] to [N, C, 2 H]: what the image's other boxes hold, routed both ways through the prior."""
        others = group_sum(states, segments.image, len(segments.counts)).index_select(0, segments.image) - states
        return torch.cat([self.prior.T @ others, self.prior @ others], 2)

    def forward(self, features: Tensor, segments: Segments) -> Tensor:
        first = self.start(features)[:, None]
        states = first.expand(-1, len(self.prior), -1)
        for _ in range(self.steps):
            states = self.graph.update(states, self.graph.of_message(self.messages(states, segments)))
        return self.classifier(self.graph.read(states, first).flatten(1)).float()


class RelationGraph(nn.Module):
    def __init__(self, width: int, steps: int):
        super().__init__()
        self.steps, self.graph = steps, GatedGraph(width, width)

    def forward(self, ends: Tensor, union: Tensor, prior: Tensor) -> Tensor:
        """[P, 2, H], [P, 1, H] and the [P, R] predicate shares, to the [P, 2 + R, H] outputs."""
        graph, first_ends, predicates = self.graph, ends, union  # all predicate nodes start alike, and broadcast
        for _ in range(self.steps):
            to_ends = graph.of_message((prior[..., None] * predicates).sum(1, keepdim=True))
            # The map is linear, so it runs once a pair instead of once a predicate.
            to_predicates = prior[..., None] * graph.of_message(ends.sum(1, keepdim=True))
            ends, predicates = graph.update(ends, to_ends), graph.update(predicates, to_predicates)
        return torch.cat([graph.read(ends, first_ends), graph.read(predicates, union)], 1)


@HEADS.register("KERNPredictor", title="KERN", subtree="KERN_MODULE")
class KERN(RelationHead):
    """Without `statistics_prior_knowledge` all edges weigh the same. The paper adds no FREQ: PREDICT_USE_BIAS False."""

    embeds_labels = False
    prior: Tensor | None  # [C * C, R]

    def __init__(
        self,
        spec: HeadSpec,
        *,
        graph_hidden_dim: Count = 512,
        message_passing_step: Count = 3,
        statistics_prior_knowledge: bool = True,
    ):
        super().__init__()
        self.spec, width = spec, graph_hidden_dim
        self.objects = None
        if not spec.labels_given:
            self.objects = ObjectGraph(spec, width, message_passing_step, statistics_prior_knowledge)
        self.end_input, self.union_input = nn.Linear(spec.feature_dim, width), nn.Linear(spec.feature_dim, width)
        self.relations = RelationGraph(width, message_passing_step)
        self.classifier = xavier_linear((2 + spec.num_predicates) * width, spec.num_predicates)
        self.register_buffer("prior", predicate_shares(spec.stats) if statistics_prior_knowledge else None)
        self.unused_weights = ("objects.",) if spec.labels_given else ()

    def recount(self, stats: DatasetStats) -> None:
        if self.prior is None:
            return
        self.prior.copy_(predicate_shares(stats))
        if self.objects is not None:
            self.objects.prior.copy_(stats.co_occurrence())

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        object_logits, labels = objects.logits, objects.labels
        if self.objects is not None:
            object_logits = self.objects(scene.object_features, objects.segments)
            labels = self.spec.commit_labels(object_logits, objects)
        own, unions = self.end_input(scene.object_features), self.union_input(scene.union_features)[:, None]
        ends = torch.stack([pairs.of_subject(own), pairs.of_object(own)], 1)
        if self.prior is None:
            prior = unions.new_full((len(pairs), self.spec.num_predicates), 1 / self.spec.num_predicates)
        else:
            prior = F.embedding(pairs.of_subject(labels) * self.spec.num_classes + pairs.of_object(labels), self.prior)

        size = max(1, _CHUNK_VALUES // self.classifier.in_features)
        chunks = zip(ends.split(size), unions.split(size), prior.split(size), strict=True)
        recompute = torch.is_grad_enabled() and len(pairs) > size
        parts = [
            checkpoint(self._classify, *c, use_reentrant=False) if recompute else self._classify(*c) for c in chunks
        ]
        logits, features = (torch.cat(column) for column in zip(*parts, strict=True))
        return HeadOutput(logits, features, object_logits, labels)

    def _classify(self, ends: Tensor, union: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the mean of the nodes as a pair feature of a manageable width."""
        nodes = self.relations(ends, union, prior)
        return self.classifier(nodes.flatten(1)), nodes.mean(1)
