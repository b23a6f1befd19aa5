"""GPS-Net (Lin et al., Graph Property Sensing Network for Scene Graph Generation, CVPR 2020)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_mean
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.focal import focused
from maskrcnn_benchmark.common.grouped import group_log_softmax, group_sum
from maskrcnn_benchmark.common.registry import Count, NonNegative, Setup
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.graph_inputs import FrequencyLabels, GraphHead
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.outputs import HeadOutput


def directed_messages(scores: Tensor, values: Tensor, pairs: Pairs) -> Tensor:
    """[N, 2 * D] sums of the neighbours' [N, D] values: over the pairs going out, and then over those coming in.

    A pair's weight is the softmax of the [P] scores over the pairs of its subject.
    """
    count = len(values)
    attention = group_log_softmax(scores, pairs.subjects, count).exp()[:, None]
    outgoing = group_sum(attention * pairs.of_object(values), pairs.subjects, count)
    incoming = group_sum(attention * pairs.of_subject(values), pairs.objects, count)
    return torch.cat([outgoing, incoming], 1)


def node_priority_losses(logits: Tensor, objects: Objects, related: Tensor, mu: float) -> Tensor:
    """[N] focal losses on the objects, given the [K, 2] related pairs.

    The more of its image's relations an object is in, the closer its loss comes to cross-entropy.
    """
    assert objects.targets is not None
    images = objects.segments.image
    ones = logits.new_ones(len(related))
    object_relations = group_sum(ones.repeat_interleave(2), related.flatten(), len(objects))  # [N]
    image_relations = group_sum(ones, images[related[:, 0]], len(objects.segments.counts))  # [B]
    priority = (object_relations / image_relations[images].clamp(min=1)).clamp(1e-6, 1)
    gamma = (-((1 - priority) ** mu) * priority.log()).clamp(max=2)
    return focused(F.cross_entropy(logits.float(), objects.targets, reduction="none"), gamma)


@HEADS.register("GPSNetPredictor", title="GPS-Net", subtree="GPSNET_MODULE")
class GPSNet(GraphHead):
    """Updates each object from its neighbours, with an attention that knows the direction of each pair.

    Args:
        graph_hidden_dim: The width of the attention and of the messages.
        graph_iteration_num: Steps of message passing.
        node_priority: The mu of the paper's object loss, which is 4 there and 5 in its code. 0 keeps cross-entropy. It
            needs `classify_objects`.
        softened_prior: In place of FREQ, add the log-softmax of its probabilities, gated by the pair.

    Details:
        - By default it is PySGG's version, which has only the message passing. `NODE_PRIORITY` adds the paper's object
          loss, and `SOFTENED_PRIOR` adds the paper's prior.
        - Its outputs, losses and gradients match PySGG's code to 2e-5, on synthetic weights, at a narrow width, in
          PredCls and SGCls. Checkpoints of that code do not load.
        - With `CLASSIFY_OBJECTS`, it looks FREQ up by its own object labels by default, as PySGG does. The comparison
          with PySGG does not cover that option.
    """

    output_layers = ("joint.", "classifier.")

    def __init__(
        self,
        spec: HeadSpec,
        *,
        graph_hidden_dim: Count = 512,
        graph_iteration_num: Count = 2,
        classify_objects: bool = False,
        frequency_labels: FrequencyLabels = "refined",
        node_priority: NonNegative = 0.0,
        softened_prior: bool = False,
    ):
        width = spec.pooling_dim
        hidden = graph_hidden_dim
        super().__init__(spec, classify_objects, width, frequency_labels)
        self.node_priority = node_priority if self.refines_labels else 0
        if self.node_priority:
            self.refines_labels = False  # `forward` returns an object loss in place of the usual one

        # The attention of a pair.
        self.as_subject = nn.Linear(width, hidden)
        self.as_object = nn.Linear(width, hidden)
        self.as_edge = nn.Linear(width, hidden)
        self.score = nn.Linear(hidden, 32)

        # The message to a node, and the node's update.
        half = max(1, width // 2)
        quarter = max(2, width // 4)
        self.value = nn.Linear(width, half)
        self.transform = nn.Sequential(
            nn.Linear(2 * half, quarter), nn.LayerNorm(quarter), nn.ReLU(), nn.Linear(quarter, hidden), nn.ReLU()
        )
        self.own = nn.ModuleList(nn.Linear(width, hidden) for _ in range(graph_iteration_num))  # one for each step
        self.update = nn.Linear(hidden, width)

        self.roles = nn.Linear(width, 2 * hidden)
        self.joint = PairLinear(hidden, width)
        self.classifier = xavier_linear(width, spec.num_predicates)
        self.prior_gate = xavier_linear(width, spec.num_predicates) if softened_prior else None

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if options["node_priority"] and not options["classify_objects"]:
            raise InputError("GPSNET_MODULE.NODE_PRIORITY needs GPSNET_MODULE.CLASSIFY_OBJECTS True")
        if options["softened_prior"] and not (setup.has_frequency and setup.fusion == "sum"):
            raise InputError("GPSNET_MODULE.SOFTENED_PRIOR needs PREDICT_USE_BIAS True and PRIOR_FUSION sum")

    def forward(self, scene: Scene) -> HeadOutput:
        pairs = scene.pairs
        labels, nodes, edges = self.inputs(scene)
        nodes = self._pass_messages(nodes, edges, pairs)
        features = edges + self.joint.of_roles(self.roles(nodes).relu(), pairs).relu()  # [P, pooling_dim]
        logits = self.classifier(features)
        object_logits, labels = self.name_objects(nodes, labels, scene)

        if self.prior_gate is not None:
            gate = self.prior_gate(edges).sigmoid()
            softened_prior = scene.priors(labels, None).total.exp().log_softmax(1)
            logits = logits + gate * softened_prior

        losses = {}
        if self.node_priority and pairs.related is not None:
            object_losses = node_priority_losses(object_logits, scene.objects, pairs.related, self.node_priority)
            losses["objects"] = global_mean(object_losses)
        includes_priors = self.prior_gate is not None
        return HeadOutput(logits, features, object_logits, labels, losses=losses, includes_priors=includes_priors)

    def _pass_messages(self, nodes: Tensor, edges: Tensor, pairs: Pairs) -> Tensor:
        """Direction-aware message passing. It updates the [N, pooling_dim] nodes, and leaves the edges as they are."""
        edge_terms = self.as_edge(edges).relu()  # [P, hidden]
        is_subject = group_sum(torch.ones_like(edges[:, :1]), pairs.subjects, len(nodes)) > 0  # [N, 1]
        for project_node in self.own:
            subject_terms = pairs.of_subject(self.as_subject(nodes).relu())
            object_terms = pairs.of_object(self.as_object(nodes).relu())
            scores = self.score(subject_terms * object_terms * edge_terms).relu().mean(1)  # [P]
            messages = self.transform(directed_messages(scores, self.value(nodes), pairs)) * is_subject
            nodes = self.update(messages + project_node(nodes).relu()).relu()
        return nodes
