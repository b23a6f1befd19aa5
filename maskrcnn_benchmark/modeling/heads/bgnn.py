"""BGNN (Li et al., Bipartite Graph Network with Adaptive Message Passing, CVPR 2021), as PySGG builds it.

Each stage estimates how likely every pair is to be related, then passes messages, gated by that confidence, from the
same starting features. A stage hands the next only its pair features, detached, for the next estimate.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum, world_size
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.focal import focused
from maskrcnn_benchmark.common.registry import Between, Count, NonNegative, Setup, Share
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.graph_inputs import GraphInputs, detector_labels
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.bipartite import BipartiteStep
from maskrcnn_benchmark.modeling.layers.labels import expected_embedding
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, idle, two_layers, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput

_MIN_GATE = 1e-4
_MIN_OBJECT_SCORE = 0.03
_POSITION_DIM = 128


class ConfidenceEstimator(nn.Module):
    """Estimates whether each pair is related, from its feature and the labels and positions of its objects."""

    def __init__(self, spec: HeadSpec, width_in: int, width: int):
        super().__init__()
        self.embedding = spec.label_embedding()
        self.position = two_layers(geometry.BOX_CODE_DIM, _POSITION_DIM, _POSITION_DIM)
        self.of_objects = PairLinear(_POSITION_DIM + spec.embed_dim, width)
        self.of_edge = nn.Linear(width_in, width)
        self.mix = nn.Sequential(nn.LayerNorm(2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.by_class = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, spec.num_predicates - 1))
        self.overall = nn.Linear(spec.num_predicates - 1, 1)

    def forward(self, edges: Tensor, scene: Scene) -> tuple[Tensor, Tensor]:
        """Two kinds of logits: [P, R - 1] for each foreground predicate, and [P, 1] for any."""
        objects = scene.objects
        embeddings = expected_embedding(objects.logits, self.embedding)
        descriptions = torch.cat([self.position(geometry.box_code(objects)), embeddings], 1).relu()
        from_edge = self.of_edge(edges.detach().relu())
        from_objects = self.of_objects.of_pairs(descriptions, descriptions, scene.pairs)
        by_class = self.by_class(self.mix(torch.cat([from_edge, from_objects], 1)))
        return by_class.float(), self.overall(by_class).float()


def _binary_focal(logits: Tensor, targets: Tensor, alpha: float, gamma: float) -> Tensor:
    """[P] binary focal losses, summed over the columns."""
    errors = F.binary_cross_entropy_with_logits(logits, targets.float(), reduction="none")
    return alpha * focused(errors, gamma).sum(1)


def confidence_loss(by_class: Tensor, overall: Tensor, predicates: Tensor, alpha: float, gamma: float) -> Tensor:
    """The focal losses of an estimator's two outputs, divided by the number of related pairs plus 1.

    A pair that resampling ignores still counts as related, but gets no loss on its predicate.
    """
    is_related = predicates[:, None] != 0  # [P, 1]
    is_supervised = predicates >= 0
    one_hot = predicates[:, None] == torch.arange(1, by_class.shape[1] + 1, device=predicates.device)  # [P, R - 1]
    num_related, num_pairs = global_sum(torch.stack([is_related.sum(), torch.ones_like(is_related).sum()]))

    class_loss = (_binary_focal(by_class, one_hot, alpha, gamma) * is_supervised).sum() / num_pairs.clamp(min=1)
    overall_loss = _binary_focal(overall, is_related, alpha, gamma).sum()
    # DDP averages the processes' gradients, and this is one process's part of a sum.
    return world_size() * (0.8 * overall_loss + 0.2 * class_loss) / (num_related + 1)


@HEADS.register("BGNNPredictor", title="BGNN", subtree="BGNN_MODULE")
class BGNN(RelationHead):
    """Passes messages between objects and pairs, gated by the estimated confidence that a pair is related.

    Args:
        graph_hidden_dim: The width of the object and pair features in the graph.
        graph_iteration_num: Steps of message passing in each stage.
        iterate_mp_pair_refine: The number of stages. Each estimates the confidences anew, and then passes messages.
        relation_confidence_aware: Gate the messages by confidence. Otherwise there is one stage, in which every pair
            sends.
        learnable_scaling_weight: The alpha and beta of the gate, clip(alpha x (confidence - beta), 0, 1). Alpha is
            learned from this start, and beta is fixed.
        focal_loss_alpha: A factor on the focal loss of the confidence estimators.
        focal_loss_gamma: The exponent of that focal loss. A larger one gives easy pairs less weight.
        pretrain_estimator: Pass no messages for the first `pretrain_iters` steps, while the confidence estimators
            learn.
        pretrain_iters: The number of those steps.
        classify_objects: Classify the objects from their features in the graph, with a loss. Otherwise the detector's
            labels stand. It has no effect in PredCls.
        blend_objects: Give the object classifier a learned blend of an object's features before and after the graph. It
            needs `classify_objects`.
        rho: Where that blend starts: the feature after the graph has a share of sigmoid(rho).

    Details:
        - The paper's alpha and beta are (2.2, 0.025), and those of PySGG's configs are (3.12, 0.06).
        - PySGG has no `RHO`. The blend is our reading of the paper.
        - Its outputs match PySGG's on synthetic weights, at full width and in all three tasks. PySGG's checkpoints
          load.
    """

    classifier_is_linear = True
    beta: Tensor  # [1] the confidence at which the gate opens
    num_batches_tracked: Tensor  # training steps so far

    def __init__(
        self,
        spec: HeadSpec,
        *,
        graph_hidden_dim: Count = 512,
        graph_iteration_num: Count = 3,
        iterate_mp_pair_refine: Count = 3,
        relation_confidence_aware: bool = True,
        learnable_scaling_weight: tuple[float, ...] = (2.5, 0.03),
        focal_loss_alpha: Share = 0.2,
        focal_loss_gamma: NonNegative = 2.0,
        pretrain_estimator: bool = True,
        pretrain_iters: Annotated[int, Between(0)] = 2000,
        classify_objects: bool = False,
        blend_objects: bool = False,
        rho: float = -5.0,
    ):
        super().__init__()
        width = graph_hidden_dim
        num_stages = iterate_mp_pair_refine if relation_confidence_aware else 0
        self.task = spec.task
        self.focal_alpha = focal_loss_alpha
        self.focal_gamma = focal_loss_gamma
        self.pretrain_iters = pretrain_iters if pretrain_estimator and num_stages > 0 else 0
        self.refines_labels = classify_objects and not spec.labels_given

        self.graph_inputs = GraphInputs(spec)
        self.node_input = nn.Linear(spec.pooling_dim, width)
        self.edge_input = nn.Linear(spec.pooling_dim, width)
        self.estimators = nn.ModuleList()
        for stage in range(num_stages):
            width_in = spec.pooling_dim if stage == 0 else width
            self.estimators.append(ConfidenceEstimator(spec, width_in, width))
        last = graph_iteration_num - 1
        self.steps = nn.ModuleList()
        for step in range(graph_iteration_num):
            self.steps.append(BipartiteStep(width, updates_nodes=step < last or self.refines_labels))

        # The gate scales messages to nodes, so alpha gets a gradient only if some step updates them.
        gate_matters = num_stages > 0 and (last > 0 or self.refines_labels)
        self.alpha = nn.Parameter(torch.tensor(learnable_scaling_weight[:1]), requires_grad=gate_matters)
        self.register_buffer("beta", torch.tensor(learnable_scaling_weight[1:]))

        self.classifier = xavier_linear(width, spec.num_predicates)
        self.object_classifier = xavier_linear(width, spec.num_classes) if self.refines_labels else None
        self.rho = nn.Parameter(torch.tensor(rho)) if self.refines_labels and blend_objects else None
        self.prior_embedding = spec.label_embedding() if spec.soft_labels else None
        self.register_buffer("num_batches_tracked", torch.tensor(0))

        self.unused_weights = ("object_classifier.", "rho", f"steps.{last}.to_", f"steps.{last}.node_update.")

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if len(options["learnable_scaling_weight"]) != 2:
            raise InputError("BGNN_MODULE.LEARNABLE_SCALING_WEIGHT needs two values, alpha and beta")
        if options["blend_objects"] and not options["classify_objects"]:
            raise InputError("BGNN_MODULE.BLEND_OBJECTS needs BGNN_MODULE.CLASSIFY_OBJECTS True")

    def forward(self, scene: Scene) -> HeadOutput:
        objects = scene.objects
        targets = scene.pairs.targets
        labels, scores = detector_labels(objects, self.task)
        nodes, edges = self.graph_inputs(scene, labels)
        first_nodes = self.node_input(nodes).relu().float()  # [N, width]
        first_edges = self.edge_input(edges).relu().float()  # [P, width]
        if self.training:
            self.num_batches_tracked += 1
        is_pretraining = self.pretrain_iters > 0 and int(self.num_batches_tracked) <= self.pretrain_iters

        losses = {}
        if not self.estimators:
            open_gate = torch.ones_like(first_edges[:, :1])
            nodes, edges = self._pass_messages(first_nodes, first_edges, scene, scores, open_gate)
        for stage, estimator in enumerate(self.estimators, 1):
            by_class, overall = estimator(edges, scene)
            if targets is not None:
                loss = confidence_loss(by_class, overall, targets, self.focal_alpha, self.focal_gamma)
                losses[f"confidence_{stage}"] = loss
            if is_pretraining:
                nodes, edges = first_nodes, first_edges
                continue
            # An earlier stage only feeds the next estimator, which detaches its input.
            is_last = stage == len(self.estimators)
            with torch.set_grad_enabled(torch.is_grad_enabled() and is_last):
                nodes, edges = self._pass_messages(first_nodes, first_edges, scene, scores, self._gate(overall))

        logits = self.classifier(edges)
        if is_pretraining and self.training:
            logits = logits + idle(self)
        object_logits = objects.logits
        if self.object_classifier is not None:
            if self.rho is not None:
                nodes = first_nodes.lerp(nodes, self.rho.sigmoid())
            object_logits = self.object_classifier(nodes)
        embeddings = None if self.prior_embedding is None else expected_embedding(objects.logits, self.prior_embedding)
        return HeadOutput(logits, edges, object_logits, labels, embeddings, losses)

    def _gate(self, confidence_logits: Tensor) -> Tensor:
        """[P, 1] the share of its messages that each pair sends."""
        gate = (self.alpha * (confidence_logits.sigmoid() - self.beta)).clamp(0, 1)
        return gate * (gate > _MIN_GATE)

    def _pass_messages(
        self, nodes: Tensor, edges: Tensor, scene: Scene, scores: Tensor, gate: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run all steps, given the objects' [N] scores and the pairs' [P, 1] gate.

        A pair with a doubtful object keeps its feature. So do the pairs of an image in which none sends, as when
        PySGG tests it alone.
        """
        pairs = scene.pairs
        image_sends = (pairs.segments.pad(gate) > 0).any(1)  # [B, 1]
        is_confident = torch.minimum(pairs.of_subject(scores), pairs.of_object(scores)) > _MIN_OBJECT_SCORE
        is_updated = image_sends[pairs.segments.image] & is_confident[:, None]
        for step in self.steps:
            nodes, edges = step(nodes, edges, pairs, gate, is_updated)
        return nodes, edges
