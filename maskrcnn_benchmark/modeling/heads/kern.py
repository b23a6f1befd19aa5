"""KERN (Chen et al., Knowledge-Embedded Routing Network for Scene Graph Generation, CVPR 2019).

Two gated graph networks whose edges are counted on the training set. In the first, each box has a node for every
class; in the second, each pair has a node for its subject, its object and every predicate.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import Count, NonNegative
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers.linear import xavier_linear
from maskrcnn_benchmark.modeling.layers.recomputation import recomputed_if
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
    """The node update and the readout of a gated graph network.

    The reset gate has separate weights, which the authors' code creates and never reads.
    """

    def __init__(self, message_width: int, width: int):
        super().__init__()
        self.of_message = nn.Linear(message_width, 3 * width, bias=False)
        self.gates = nn.Linear(width, 2 * width)
        self.candidate = nn.Linear(width, width)
        self.of_last = nn.Linear(width, width)
        self.of_first = nn.Linear(width, width, bias=False)

    def update(self, states: Tensor, projected: Tensor) -> Tensor:
        """One GRU step of the [..., width] states. `projected` is `of_message` of each node's message."""
        width = states.shape[-1]
        to_gates, to_candidate = projected.split([2 * width, width], -1)
        renew, reset = (to_gates + self.gates(states)).sigmoid().chunk(2, -1)
        candidate = (to_candidate + self.candidate(reset * states)).tanh()
        return states + renew * (candidate - states)

    def read(self, last: Tensor, first: Tensor) -> Tensor:
        """Each node's output, from its last and its first state."""
        return (self.of_last(last) + self.of_first(first)).relu()


class ObjectGraph(nn.Module):
    """Classifies the objects. Each has a node for every class, linked to the nodes of the image's other objects."""

    prior: Tensor  # [C, C] the weights of the links: how often two classes occur together

    def __init__(self, spec: HeadSpec, width: int, steps: int, counted: bool):
        super().__init__()
        num_classes = spec.num_classes
        self.steps = steps
        self.start = nn.Linear(spec.feature_dim, width)
        self.graph = GatedGraph(2 * width, width)
        self.classifier = xavier_linear(num_classes * width, num_classes)
        prior = spec.stats.co_occurrence() if counted else torch.full((num_classes, num_classes), 1 / num_classes)
        self.register_buffer("prior", prior)

    def messages(self, states: Tensor, segments: Segments) -> Tensor:
        """[N, C, width] to [N, C, 2 * width]: the states of the other objects, routed both ways through the prior."""
        image_totals = group_sum(states, segments.image, len(segments.counts))  # [B, C, width]
        others = image_totals.index_select(0, segments.image) - states
        return torch.cat([self.prior.T @ others, self.prior @ others], 2)

    def forward(self, features: Tensor, segments: Segments) -> Tensor:
        """[N, D] features to [N, C] logits."""
        first = self.start(features)[:, None]
        states = first.expand(-1, len(self.prior), -1)  # [N, C, width]
        for _ in range(self.steps):
            messages = self.messages(states, segments)
            states = self.graph.update(states, self.graph.of_message(messages))
        return self.classifier(self.graph.read(states, first).flatten(1)).float()


class RelationGraph(nn.Module):
    """The graph of one pair: its two ends, the subject and the object, are linked to a node for every predicate."""

    def __init__(self, width: int, steps: int):
        super().__init__()
        self.steps = steps
        self.graph = GatedGraph(width, width)

    def forward(self, ends: Tensor, union: Tensor, prior: Tensor) -> Tensor:
        """[P, 2 + R, width] node outputs, from [P, 2, width] ends, [P, 1, width] unions and [P, R] link weights."""
        first_ends = ends
        predicates = union  # all predicate nodes start alike, and broadcast
        for _ in range(self.steps):
            to_ends = self.graph.of_message((prior[..., None] * predicates).sum(1, keepdim=True))
            # The map is linear, so it runs once a pair instead of once a predicate.
            to_predicates = prior[..., None] * self.graph.of_message(ends.sum(1, keepdim=True))
            ends = self.graph.update(ends, to_ends)
            predicates = self.graph.update(predicates, to_predicates)
        return torch.cat([self.graph.read(ends, first_ends), self.graph.read(predicates, union)], 1)


@HEADS.register("KERNPredictor", title="KERN", subtree="KERN_MODULE")
class KERN(RelationHead):
    """Classifies objects and pairs with gated graph networks, whose edges are counted on the training set.

    Args:
        graph_hidden_dim: The width of a node's state.
        message_passing_step: Steps of message passing in each graph network.
        statistics_prior_knowledge: Weigh the edges by the training counts. Otherwise all weigh the same.
        prior_labels: The object labels by which training looks up a pair's edges. A test uses the predicted ones.
        mlp_lr_factor: A factor on the learning rate of fc6 and fc7 in the object and union feature extractors.

    Details:
        - It adds FREQ by default, as PySGG's version does. The paper adds none, and `PREDICT_USE_BIAS False` gives that
          model.
        - In the authors' code, the reset gate uses the weights of the update gate by mistake. Here it has its own.
        - It was not compared with outputs of the authors' code. The tests check values that were worked out from the
          method's description.
    """

    scores_each_pair_alone = True
    embeds_labels = False
    training_options = ("prior_labels", "mlp_lr_factor")
    prior: Tensor | None  # [C * C, R]

    def __init__(
        self,
        spec: HeadSpec,
        *,
        graph_hidden_dim: Count = 512,
        message_passing_step: Count = 3,
        statistics_prior_knowledge: bool = True,
        prior_labels: Literal["annotated", "predicted"] = "annotated",
        mlp_lr_factor: NonNegative = 0.1,
    ):
        super().__init__()
        width = graph_hidden_dim
        self.spec = spec
        self.prior_labels = prior_labels
        self.mlp_lr_factor = mlp_lr_factor
        self.objects = None
        if not spec.labels_given:
            self.objects = ObjectGraph(spec, width, message_passing_step, statistics_prior_knowledge)
        self.end_input = nn.Linear(spec.feature_dim, width)
        self.union_input = nn.Linear(spec.feature_dim, width)
        self.relations = RelationGraph(width, message_passing_step)
        self.classifier = xavier_linear((2 + spec.num_predicates) * width, spec.num_predicates)
        self.register_buffer("prior", predicate_shares(spec.stats) if statistics_prior_knowledge else None)
        self.unused_weights = ("objects.",) if spec.labels_given else ()

    def lr_factor(self, parameter_name: str) -> float:
        is_box_mlp = parameter_name.startswith(("object_features.mlp.", "union_features.mlp."))
        return self.mlp_lr_factor if is_box_mlp else 1.0

    def recount(self, stats: DatasetStats) -> None:
        if self.prior is None:
            return
        self.prior.copy_(predicate_shares(stats))
        if self.objects is not None:
            self.objects.prior.copy_(stats.co_occurrence())

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        visual = scene.object_features
        object_logits, labels = self.spec.classify_objects(objects, self.objects, visual, objects.segments)

        nodes = self.end_input(visual)
        unions = self.union_input(scene.union_features)[:, None]
        ends = torch.stack([pairs.of_subject(nodes), pairs.of_object(nodes)], 1)
        if self.prior is None:
            prior = unions.new_full((len(pairs), self.spec.num_predicates), 1 / self.spec.num_predicates)
        else:
            classes = labels
            if objects.targets is not None and self.prior_labels == "annotated":
                classes = objects.targets
            class_pairs = pairs.of_subject(classes) * self.spec.num_classes + pairs.of_object(classes)
            prior = F.embedding(class_pairs, self.prior)
        logits, features = self._classify_in_chunks(ends, unions, prior)
        return HeadOutput(logits, features, object_logits, labels)

    def _classify_in_chunks(self, ends: Tensor, unions: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """`_classify` a few pairs at a time. With several chunks, the backward pass computes each again."""
        size = max(1, _CHUNK_VALUES // self.classifier.in_features)
        chunks = zip(ends.split(size), unions.split(size), prior.split(size), strict=True)
        results = [recomputed_if(len(ends) > size, self._classify, *chunk) for chunk in chunks]
        logits, features = zip(*results, strict=True)
        return torch.cat(logits), torch.cat(features)

    def _classify(self, ends: Tensor, union: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """[P, R] logits, and the [P, width] mean of the nodes as a pair feature of a manageable width."""
        nodes = self.relations(ends, union, prior)
        return self.classifier(nodes.flatten(1)), nodes.mean(1)
