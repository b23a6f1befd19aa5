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
from maskrcnn_benchmark.modeling.heads.shared.graph_inputs import GraphInputs, detector_verdict
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.bipartite import BipartiteStep
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, idle, xavier_linear
from maskrcnn_benchmark.modeling.relation.layout_features import expected_embedding
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput

_MIN_GATE = 1e-4
_MIN_OBJECT_SCORE = 0.03
_POSITION_DIM = 128


class ConfidenceEstimator(nn.Module):
    def __init__(self, spec: HeadSpec, width_in: int, width: int):
        super().__init__()
        self.embedding = spec.label_embedding()
        self.position = nn.Sequential(
            nn.Linear(geometry.BOX_CODE_DIM, _POSITION_DIM), nn.ReLU(), nn.Linear(_POSITION_DIM, _POSITION_DIM)
        )
        self.of_objects, self.of_edge = PairLinear(_POSITION_DIM + spec.embed_dim, width), nn.Linear(width_in, width)
        self.mix = nn.Sequential(nn.LayerNorm(2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.by_class = nn.Sequential(nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, spec.num_predicates - 1))
        self.overall = nn.Linear(spec.num_predicates - 1, 1)

    def forward(self, edges: Tensor, scene: Scene) -> tuple[Tensor, Tensor]:
        """Logits: [P, R - 1] for each foreground predicate, and [P, 1] for any."""
        objects = scene.objects
        label = expected_embedding(objects.logits, self.embedding)
        own = torch.cat([self.position(geometry.box_code(objects)), label], 1).relu()
        parts = [self.of_edge(edges.detach().relu()), self.of_objects.of_pairs(own, own, scene.pairs)]
        by_class = self.by_class(self.mix(torch.cat(parts, 1)))
        return by_class.float(), self.overall(by_class).float()


def confidence_loss(by_class: Tensor, overall: Tensor, predicates: Tensor, alpha: float, gamma: float) -> Tensor:
    """Focal losses over the number of related pairs, plus 1. A pair that resampling ignores is still related."""

    def focal(logits: Tensor, truth: Tensor) -> Tensor:
        errors = F.binary_cross_entropy_with_logits(logits, truth.float(), reduction="none")
        return alpha * focused(errors, gamma).sum(1)

    related = predicates[:, None] != 0
    one_hot = predicates[:, None] == torch.arange(1, by_class.shape[1] + 1, device=predicates.device)
    num_related, num_pairs = global_sum(torch.stack([related.sum(), torch.ones_like(related).sum()]))
    per_class = (focal(by_class, one_hot) * (predicates >= 0)).sum() / num_pairs.clamp(min=1)
    return world_size() * (0.8 * focal(overall, related).sum() + 0.2 * per_class) / (num_related + 1)


@HEADS.register("BGNNPredictor", title="BGNN", subtree="BGNN_MODULE")
class BGNN(RelationHead):
    """`learnable_scaling_weight` is (alpha, beta) of the gate clip(alpha * (confidence - beta), 0, 1).

    For the first `pretrain_iters` steps no messages are passed, while the estimators learn. `classify_objects` adds an
    object classifier and its loss; with `blend_objects` it reads sigmoid(rho) of the graph's node feature and the rest
    from the node's input. alpha and rho are learned.
    """

    classifier_is_linear = True
    beta: Tensor
    num_batches_tracked: Tensor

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
        width, stages = graph_hidden_dim, iterate_mp_pair_refine if relation_confidence_aware else 0
        self.task, self.focal = spec.task, (focal_loss_alpha, focal_loss_gamma)
        self.pretrain_iters = pretrain_iters if pretrain_estimator and stages else 0
        self.refines_labels = classify_objects and not spec.labels_given
        self.graph_inputs = GraphInputs(spec)
        self.node_input, self.edge_input = nn.Linear(spec.pooling_dim, width), nn.Linear(spec.pooling_dim, width)
        self.estimators = nn.ModuleList(
            ConfidenceEstimator(spec, width if stage else spec.pooling_dim, width) for stage in range(stages)
        )
        last = graph_iteration_num - 1
        self.steps = nn.ModuleList(BipartiteStep(width, step < last or self.refines_labels) for step in range(last + 1))
        gate_matters = stages > 0 and (last > 0 or self.refines_labels)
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
        labels, scores = detector_verdict(objects, self.task)
        nodes, edges = self.graph_inputs(scene, labels)
        start = self.node_input(nodes).relu().float(), self.edge_input(edges).relu().float()
        self.num_batches_tracked += self.training
        bypassed = self.pretrain_iters > 0 and int(self.num_batches_tracked) <= self.pretrain_iters

        losses = {}
        if not self.estimators:
            nodes, edges = self._pass_messages(*start, scene, scores, torch.ones_like(start[1][:, :1]))
        for stage, estimator in enumerate(self.estimators, 1):
            by_class, overall = estimator(edges, scene)
            if scene.pairs.targets is not None:
                losses[f"confidence_{stage}"] = confidence_loss(by_class, overall, scene.pairs.targets, *self.focal)
            gate = (self.alpha * (overall.sigmoid() - self.beta)).clamp(0, 1)
            with torch.set_grad_enabled(torch.is_grad_enabled() and stage == len(self.estimators)):
                nodes, edges = (
                    start if bypassed else self._pass_messages(*start, scene, scores, gate * (gate > _MIN_GATE))
                )

        logits = self.classifier(edges)
        if bypassed and self.training:
            logits = logits + idle(self)
        object_logits = objects.logits
        if self.object_classifier is not None:
            object_logits = self.object_classifier(
                nodes if self.rho is None else start[0].lerp(nodes, self.rho.sigmoid())
            )
        embeddings = None if self.prior_embedding is None else expected_embedding(objects.logits, self.prior_embedding)
        return HeadOutput(logits, edges, object_logits, labels, embeddings, losses)

    def _pass_messages(
        self, nodes: Tensor, edges: Tensor, scene: Scene, scores: Tensor, gate: Tensor
    ) -> tuple[Tensor, Tensor]:
        """An image in which no pair sends keeps its pair features, as when PySGG tests it alone."""
        pairs = scene.pairs
        sends = (pairs.segments.pad(gate) > 0).any(1)[pairs.segments.image]
        updated = (
            sends & (torch.minimum(pairs.of_subject(scores), pairs.of_object(scores)) > _MIN_OBJECT_SCORE)[:, None]
        )
        for step in self.steps:
            nodes, edges = step(nodes, edges, pairs, gate, updated)
        return nodes, edges
