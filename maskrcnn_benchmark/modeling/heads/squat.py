"""SQUAT (Jung et al., Devil's on the Edges: Selective Quad Attention for Scene Graph Generation, CVPR 2023)."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.distributed import global_ratio
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import Between, Count, NonNegative, Share
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.graph_inputs import GraphInputs, detector_labels
from maskrcnn_benchmark.modeling.layers.attention import Attention
from maskrcnn_benchmark.modeling.layers.linear import xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Segments
from maskrcnn_benchmark.structures.outputs import HeadOutput

_SELECTORS = ("query", "edge_key", "node_key")  # the last changes no logit, but its loss trains the edges
_MATCH_IOU = 0.5


class Selector(nn.Module):
    """Scores each pair from its own feature and from the mean over its image."""

    def __init__(self, width: int, hidden: int):
        super().__init__()
        self.encode = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU())
        half, quarter = max(hidden // 2, 1), max(hidden // 4, 1)
        self.score = nn.Sequential(
            nn.Linear(hidden, half), nn.GELU(), nn.Linear(half, quarter), nn.GELU(), nn.Linear(quarter, 1)
        )

    def forward(self, edges: Tensor, segments: Segments) -> Tensor:
        """[P, width] to [P] logits."""
        local, shared = self.encode(edges).tensor_split(2, dim=1)
        return self.score(torch.cat([local, _image_means(shared, segments)[segments.image]], 1))[:, 0].float()


def _image_means(rows: Tensor, segments: Segments) -> Tensor:
    """[K, width] to [B, width]; zeros for an image without rows."""
    counts = to_device(np.array(segments.counts).clip(min=1), rows.device)
    return group_sum(rows, segments.image, len(counts)) / counts[:, None]


@dataclass(frozen=True)
class Selection:
    rows: Tensor  # [K] of the pairs
    segments: Segments  # the image of each

    @classmethod
    def of_best(cls, scores: Tensor, segments: Segments, share: float) -> "Selection":
        """The `share` of each image's pairs, rounded down, that has the highest of the [P] scores."""
        chosen = Segments.of([int(share * count) for count in segments.counts], scores.device)
        order = segments.pad(scores.detach(), -torch.inf).argsort(dim=1, descending=True, stable=True)  # [B, L]
        first_rows = to_device(np.cumsum([0, *segments.counts]), scores.device)
        return cls(first_rows[chosen.image] + order[chosen.image, chosen.slot], chosen)


class QuadLayer(nn.Module):
    """The selected pairs attend to each other, then to the key pairs and to the objects."""

    def __init__(self, width: int, heads: int, inner_dim: int, dropout: float):
        super().__init__()
        self.among_queries = Attention(width, heads, dropout)
        self.among_nodes = Attention(width, heads, dropout)
        self.to_edges = Attention(width, heads, dropout)
        self.to_nodes = Attention(width, heads, dropout)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, inner_dim), nn.ReLU(), nn.Dropout(dropout), nn.Linear(inner_dim, width)
        )
        self.query_norm = nn.LayerNorm(width)
        self.node_norm = nn.LayerNorm(width)
        self.cross_norm = nn.LayerNorm(width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, edges: Tensor, nodes: Tensor, node_segments: Segments, queries: Selection, keys: Selection
    ) -> Tensor:
        """[P, width] the edges, with new rows for the `queries`."""
        segments = queries.segments
        chosen = edges.index_select(0, queries.rows)
        chosen = self.query_norm(chosen + self.dropout(self.among_queries(chosen, segments, chosen, segments)))
        nodes = self.node_norm(nodes + self.dropout(self.among_nodes(nodes, node_segments, nodes, node_segments)))

        key_edges = edges.index_copy(0, queries.rows, chosen.to(edges.dtype)).index_select(0, keys.rows)
        from_edges = self.to_edges(chosen, segments, key_edges, keys.segments)
        from_nodes = self.to_nodes(chosen, segments, nodes, node_segments)
        chosen = self.cross_norm(chosen + self.dropout(from_edges) + self.dropout(from_nodes))
        chosen = self.feed_forward_norm(chosen + self.dropout(self.feed_forward(chosen)))
        return edges.index_copy(0, queries.rows, chosen.to(edges.dtype))


@HEADS.register("SquatPredictor", title="SQUAT", subtree="SQUAT")
class Squat(RelationHead):
    """Selects the most promising pairs of an image, and refines them by attention to other pairs and to the objects.

    Args:
        num_layers: Attention layers that refine the selected pairs.
        num_head: Attention heads in a layer. It must divide CONTEXT_POOLING_DIM.
        inner_dim: The hidden width of a layer's feed-forward network.
        selector_dim: The hidden width of the selectors, which rank the pairs.
        dropout_rate: The dropout rate in the attention layers.
        rho: The share of an image's pairs that are refined, in training and validation.
        beta: The share of an image's pairs that those attend to, in training and validation.
        test_rho: What replaces `rho` in a test.
        test_beta: What replaces `beta` in a test.
        selector_weight: A factor on the mean of the selectors' losses.
        pretrain_iters: For this many first steps, only the selectors train.
        edge_features: `obj_pair` makes a pair's feature from its two objects and their boxes. `fusion` adds the union
            feature.

    Details:
        - Each layer of the authors' code also computes new object features, and then discards them. We leave that half
          out. Its selector stays, because the selector's loss trains the pair features.
        - The published figures were tested with other shares than those of training. The configs in configs/paper/squat
          set them as `TEST_RHO` and `TEST_BETA`.
        - The authors' code computes its losses in a test too. Here a test needs no annotations.
        - By default it reads no union feature, like the authors' code.
        - In SGCls and SGDet it reports the detector's object labels.
        - Its outputs, losses and gradients match the authors' code to 1e-4, on synthetic weights, at a narrow width, in
          PredCls and SGCls. Checkpoints of that code do not load.
    """

    max_pairs = 65_536  # they attend to each other
    embeds_labels = False
    refines_labels = False
    classifier_is_linear = True
    inference_options = ("test_rho", "test_beta")

    def __init__(
        self,
        spec: HeadSpec,
        *,
        num_layers: Count = 3,
        num_head: Count = 8,
        inner_dim: Count = 1024,
        selector_dim: Count = 512,
        dropout_rate: Share = 0.1,
        rho: Share = 0.7,
        beta: Share = 0.7,
        test_rho: Share = 0.7,
        test_beta: Share = 0.7,
        selector_weight: NonNegative = 1.0,
        pretrain_iters: Annotated[int, Between(0)] = 2000,
        edge_features: Literal["obj_pair", "fusion"] = "obj_pair",
    ):
        super().__init__()
        width = spec.pooling_dim
        if width % num_head:
            raise InputError(f"SQUAT.NUM_HEAD {num_head} must divide CONTEXT_POOLING_DIM {width}")
        self.task = spec.task
        self.training_shares = (rho, beta)
        self.test_shares = (test_rho, test_beta)
        self.selector_weight = selector_weight
        self.pretrain_iters = pretrain_iters
        self.reads_unions = edge_features == "fusion"

        self.graph_inputs = GraphInputs(spec, with_unions=self.reads_unions)
        _initialise(self.graph_inputs)
        self.selectors = nn.ModuleDict({name: Selector(width, selector_dim) for name in _SELECTORS})
        layer = QuadLayer(width, num_head, inner_dim, dropout_rate)
        self.layers = nn.ModuleList(deepcopy(layer) for _ in range(num_layers))  # all start alike, as published
        self.classifier = xavier_linear(width, spec.num_predicates)

    def forward(self, scene: Scene) -> HeadOutput:
        objects, segments = scene.objects, scene.pairs.segments
        is_pretraining = self.training and scene.step <= self.pretrain_iters
        trains_all = torch.is_grad_enabled() and not is_pretraining
        labels, _ = detector_labels(objects, self.task)
        with torch.set_grad_enabled(trains_all):
            nodes, edges = self.graph_inputs(scene, labels)

        needed = _SELECTORS if self.training else _SELECTORS[:2]
        scores = {name: self.selectors[name](edges, segments) for name in needed}
        losses = self._selector_losses(scores, scene) if self.training else {}
        rho, beta = self.test_shares if self.uses_test_options and not self.training else self.training_shares
        queries = Selection.of_best(scores["query"], segments, rho)
        keys = Selection.of_best(scores["edge_key"], segments, beta)

        with torch.set_grad_enabled(trains_all):
            for layer in self.layers:
                edges = layer(edges, nodes, objects.segments, queries, keys)
            logits = self.classifier(edges)
            if is_pretraining:  # adding the priors here keeps them from training too
                logits = logits + scene.priors(labels, None).total
        return HeadOutput(logits, edges, objects.logits, labels, losses=losses, includes_priors=is_pretraining)

    def _selector_losses(self, scores: dict[str, Tensor], scene: Scene) -> dict[str, Tensor]:
        """Binary cross-entropy, averaged within each image that has pairs and then over those images."""
        segments = scene.pairs.segments
        is_related = related_either_way(scene).float()
        num_images = sum(count > 0 for count in segments.counts)
        losses = {}
        for name, logits in scores.items():
            errors = F.binary_cross_entropy_with_logits(logits, is_related, reduction="none")
            loss = global_ratio(_image_means(errors[:, None], segments).sum(), num_images)
            losses[f"{name}_selector"] = self.selector_weight / len(_SELECTORS) * loss
        return losses


def related_either_way(scene: Scene) -> Tensor:
    """[P] whether a pair's two boxes match the ends of an annotated relation, in any order and whatever their class."""
    assert scene.annotations is not None
    objects, pairs, samples = scene.objects, scene.pairs, scene.annotations.samples
    most = max(len(sample.boxes) for sample in samples)
    true_boxes = np.zeros((len(samples), most, 4), np.float32)
    links = np.zeros((len(samples), most, most), np.float32)
    for image, sample in enumerate(samples):
        true_boxes[image, : len(sample.boxes)] = sample.boxes
        subjects, true_objects, _ = sample.relations.T
        links[image, subjects, true_objects] = links[image, true_objects, subjects] = 1

    device = objects.boxes.device
    overlap = box_ops.iou(objects.segments.pad(objects.boxes)[:, :, None], to_device(true_boxes, device)[:, None])
    matches = (overlap > _MATCH_IOU).float()  # [B, L, true boxes]
    linked = matches @ to_device(links, device) @ matches.transpose(1, 2)  # [B, L, L]
    subject_slots, object_slots = pairs.within_images(objects).T
    return linked[pairs.segments.image, subject_slots, object_slots] > 0


def _initialise(inputs: GraphInputs) -> None:
    """As the release: Xavier-normal for the geometry, Kaiming-uniform for the other maps, and no bias."""
    for name, layer in inputs.named_modules():
        if isinstance(layer, nn.Linear):
            if name.startswith("spatial."):
                nn.init.xavier_normal_(layer.weight)
            else:
                nn.init.kaiming_uniform_(layer.weight, a=1)
            nn.init.zeros_(layer.bias)
