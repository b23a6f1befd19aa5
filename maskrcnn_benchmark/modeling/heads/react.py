"""REACT++ (Neau and Falomir, 2026): pairs made from object features and a scene map, matched with prototypes."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_mean
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Count, Share
from maskrcnn_benchmark.debias.losses.base import class_sums
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers.attention import Attention
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Segments
from maskrcnn_benchmark.structures.outputs import HeadOutput

_HEADS = 4
_SCENE_SIDE = 4
_MAX_SCALE = 100.0
_NEAREST_PROTOTYPES = 2  # that push a prototype away
_NEAREST_RIVALS = 10  # that push a pair away


class RMSNorm(nn.Module):
    """Scales each row to a root mean square of 1. It works in float32, also under mixed precision."""

    def __init__(self, width: int):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, rows: Tensor) -> Tensor:
        rows = rows.float()
        return self.weight * rows * (rows.square().mean(1, keepdim=True) + 1e-6).rsqrt()


class GatedUnit(nn.Module):
    """SwiGLU: W3(SiLU(W1 x) * W2 x)."""

    def __init__(self, width_in: int, hidden: int, width_out: int, dropout: float):
        super().__init__()
        self.gate = nn.Linear(width_in, hidden, bias=False)
        self.value = nn.Linear(width_in, hidden, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden, width_out, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        return self.output(self.dropout(F.silu(self.gate(rows)) * self.value(rows)))


class Refinement(nn.Module):
    """RMS(x + GLU(x))."""

    def __init__(self, width: int, dropout: float):
        super().__init__()
        hidden = 8 * math.ceil(width * 4 // 3 / 8)
        self.unit = GatedUnit(width, hidden, width, dropout)
        self.norm = RMSNorm(width)

    def forward(self, rows: Tensor) -> Tensor:
        return self.norm(rows + self.unit(rows))


class SceneEncoder(nn.Module):
    """A map of each image to 16 tokens, through one pre-norm Transformer layer."""

    def __init__(self, channels: int, width: int):
        super().__init__()
        self.project = nn.Linear(channels, width, bias=False)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, _HEADS, dropout=0)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, scene_map: Tensor) -> tuple[Tensor, Segments]:
        """[B, channels, 4, 4] to [B * 16, width], and the image of each token."""
        segments = Segments.of([_SCENE_SIDE**2] * len(scene_map), scene_map.device)
        cells = scene_map.permute(0, 2, 3, 1).flatten(0, 2)
        tokens = self.project(F.layer_norm(cells, cells.shape[1:]))
        normalised = self.attention_norm(tokens)
        tokens = tokens + self.attention(normalised, segments, normalised, segments)
        return tokens + self.feed_forward(tokens), segments


class Prototypes(nn.Module):
    """A vector for each predicate: a parameter until it has been a target, and then a running mean of its pairs."""

    means: Tensor  # [R, width]
    counts: Tensor  # [R] the steps in which each was a target

    def __init__(self, num_predicates: int, width: int, momentum: float):
        super().__init__()
        self.momentum = momentum
        self.initial = nn.Parameter(torch.randn(num_predicates, width) / width**0.5)
        self.register_buffer("means", torch.zeros(num_predicates, width))
        self.register_buffer("counts", torch.zeros(num_predicates, dtype=torch.int64))

    def forward(self) -> Tensor:
        """[R, width]"""
        is_seen = F.pad(self.counts[1:] > 0, (1, 0))  # the background keeps its parameter
        return torch.where(is_seen[:, None], self.means, F.normalize(self.initial, dim=1))

    @torch.no_grad()
    def update(self, features: Tensor, predicates: Tensor) -> None:
        """Take in the [P, width] features of one step's related pairs, of all processes."""
        sums, sizes = class_sums(features, predicates.clamp(min=0), len(self.means))
        sizes[0].zero_()
        batch_means = sums / sizes.clamp(min=1)
        moved = torch.where(self.counts[:, None] > 0, self.means.lerp(batch_means, 1 - self.momentum), batch_means)
        self.means.copy_(torch.where(sizes > 0, F.normalize(moved, dim=1), self.means))
        self.counts += sizes[:, 0] > 0


@HEADS.register("REACTPlusPlusPredictor", title="REACT++", subtree="REACT")
class ReactPlusPlus(RelationHead):
    """A predicate's logit is the scaled cosine between the pair and its prototype. The detector's labels are final.

    Args:
        hidden_dim: The width of the pair features and the prototypes. It must be a multiple of 4.
        scene_dim: The width of the 16 tokens that describe the whole image. It must be a multiple of 4.
        dropout_rate: The dropout rate of the gated units, and of the attention to the classes and to the image.
        momentum: The share of a prototype that a step keeps. The rest is the mean of that step's pairs with its
            predicate.

    Details:
        - The head brings three losses on the prototypes. The published main loss is `LOSS.NAME react`.
        - In the authors' code, the box geometry adds a constant that a softmax cancels, and the predicates' word
          vectors are never read. We leave both out.
        - A perception without feature maps has no map of the scene. The head then gets a map in which each object's
          feature is painted into its box.
        - The running means of the prototypes cover all processes. The authors' code lets them drift apart on each GPU.
        - It adds no FREQ under `sum` fusion.
        - Its outputs, losses and gradients match the authors' code to 1e-4, on synthetic weights, at a narrow width, in
          PredCls and SGCls. Checkpoints of that code do not load.
    """

    scores_each_pair_alone = True
    uses_frequency = False
    keeps_detected_labels = True
    output_layers = ("project.", "prototypes.", "log_scale")
    reads_unions = False
    reads_scene = True
    refines_labels = False

    def __init__(
        self,
        spec: HeadSpec,
        *,
        hidden_dim: Count = 512,
        scene_dim: Count = 256,
        dropout_rate: Share = 0.2,
        momentum: Share = 0.999,
    ):
        super().__init__()
        if hidden_dim % _HEADS or scene_dim % _HEADS:
            raise InputError(f"REACT.HIDDEN_DIM and REACT.SCENE_DIM must be multiples of {_HEADS}")
        width = hidden_dim
        self.class_vectors = spec.label_embedding().requires_grad_(False)
        self.class_table = GatedUnit(spec.embed_dim, 2 * spec.embed_dim, width, dropout_rate)
        self.roles = nn.Sequential(nn.Linear(spec.feature_dim, 2 * width, bias=False), RMSNorm(2 * width))
        self.class_attention = nn.ModuleList(Attention(width, _HEADS, dropout_rate, bias=False) for _ in range(2))
        self.role_norm = RMSNorm(width)
        self.role_refinement = nn.ModuleList(Refinement(width, dropout_rate) for _ in range(2))
        self.pair_refinement = Refinement(width, dropout_rate)

        self.scene_encoder = SceneEncoder(spec.scene_dim, scene_dim)
        self.scene_input = nn.Linear(scene_dim, width, bias=False)
        self.scene_attention = Attention(width, _HEADS, dropout_rate, bias=False)
        self.scene_gate = nn.Sequential(RMSNorm(width), nn.Linear(width, width, bias=False), nn.Sigmoid())

        self.project = nn.Sequential(
            nn.Linear(width, 2 * width, bias=False),
            RMSNorm(2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, width, bias=False),
        )
        self.prototypes = Prototypes(spec.num_predicates, width, momentum)
        self.log_scale = nn.Parameter(torch.full((), math.log(1 / 0.07)))

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        as_subject, as_object = self._role_vectors(scene)
        subjects, others = pairs.of_subject(as_subject), pairs.of_object(as_object)
        joint = self.pair_refinement(subjects * others + subjects - others)  # [P, hidden]

        tokens, token_segments = self.scene_encoder(scene.scene_map(_SCENE_SIDE))
        context = self.scene_attention(joint, pairs.segments, self.scene_input(tokens), token_segments)
        joint = joint + self.scene_gate(joint + context) * context

        units = F.normalize(self.project(joint).float(), dim=1)
        prototypes = F.normalize(self.project(self.prototypes()).float(), dim=1)  # [R, hidden]
        logits = self.log_scale.exp().clamp(max=_MAX_SCALE) * (units @ prototypes.T)

        losses = {}
        if self.training:
            assert pairs.targets is not None
            losses = _prototype_losses(units, prototypes, pairs.targets)
            if self.prototypes.initial.requires_grad:
                self.prototypes.update(units, pairs.targets)
        embeddings = self.class_vectors(objects.labels)
        return HeadOutput(logits, joint, objects.logits, objects.labels, embeddings, losses)

    def _role_vectors(self, scene: Scene) -> list[Tensor]:
        """Each object as a subject and as an object: [N, hidden] twice. It attends to the table of all classes."""
        labels = scene.objects.labels
        table = self.class_table(self.class_vectors.weight)  # [C, hidden]
        own_rows = self.class_table(self.class_vectors(labels))  # with a dropout draw of their own
        all_objects = Segments.of([len(labels)], labels.device)
        all_classes = Segments.of([len(table)], labels.device)
        halves = self.roles(scene.object_features).chunk(2, dim=1)

        vectors = []
        for half, attention, refinement in zip(halves, self.class_attention, self.role_refinement, strict=True):
            attended = self.role_norm(half + attention(half, all_objects, table, all_classes))
            vectors.append(refinement(attended) + own_rows)
        return vectors


def _prototype_losses(units: Tensor, prototypes: Tensor, predicates: Tensor) -> dict[str, Tensor]:
    """Spread the [R, hidden] prototypes, and draw each of the [P, hidden] pairs to its own. All have unit length."""
    count = len(prototypes)
    columns = torch.arange(count, device=units.device)
    with torch.autocast(units.device.type, enabled=False):
        cosines = prototypes @ prototypes.T
        between = _squared_distances(prototypes, prototypes.detach())  # [R, R]
        from_pairs = _squared_distances(units, prototypes.detach())  # [P, R]

    to_others = between.masked_fill(columns[:, None] == columns, torch.inf)
    nearest = to_others.topk(min(_NEAREST_PROTOTYPES, count - 1), largest=False).values.sum(1)

    is_own = predicates.clamp(min=0)[:, None] == columns
    to_rivals = from_pairs.masked_fill(is_own, torch.inf)
    rivals = to_rivals.topk(min(_NEAREST_RIVALS, count - 1), largest=False).values.mean(1)
    pair_errors = F.softplus(0.4 + (from_pairs * is_own).sum(1) - rivals) * (predicates >= 0)
    return {
        "prototype_angles": cosines.norm(dim=1).sum() / count**2,
        "prototype_distances": 0.1 * F.softplus(1.5 - nearest).mean(),
        "pair_distances": 0.5 * global_mean(pair_errors),
    }


def _squared_distances(rows: Tensor, others: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True) + others.square().sum(1) - 2 * rows @ others.T
