"""VCTree's context: tree LSTMs over a tree that is grown from learned pair scores."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_ratio
from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.context import TwoStageContext
from maskrcnn_benchmark.modeling.heads.shared.tree_lstm import TreeDecoder, TreeEncoder
from maskrcnn_benchmark.modeling.heads.shared.trees import Forest
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.linear import xavier_linear
from maskrcnn_benchmark.modeling.layers.normalisation import NormalisedLinear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Segments

ClassPrior = Literal["sum", "mean"]
_PART_DIM = 128
_AREA_UNIT = 1024**2


def overlap_code(objects: Objects) -> Tensor:
    """[N, 6] how each box overlaps the boxes of its image, itself included.

    The columns: how many it touches, the summed intersection and IoU, their means, and its area without the +1.
    """
    segments = objects.segments
    boxes = objects.boxes[:, None]  # [N, 1, 4]
    others = segments.pad(objects.boxes)[segments.image]  # [N, L, 4]
    is_real = segments.mask()[segments.image]  # [N, L]
    intersections = box_ops.intersection(boxes, others) * is_real / _AREA_UNIT
    ious = box_ops.iou(boxes, others) * is_real

    num_touched = (intersections > 0).sum(1, keepdim=True)
    sums = torch.stack([intersections, ious], 2).sum(1)
    means = sums / num_touched.clamp(min=1)
    area = (box_ops.sides(objects.boxes) - 1).prod(1, keepdim=True) / _AREA_UNIT
    return torch.cat([num_touched, sums, means, area], 1)


class EdgeScorer(nn.Module):
    """Scores every two objects of an image as an edge of the tree: a prior on their classes, times a learned gate."""

    def __init__(self, spec: HeadSpec, class_prior: ClassPrior):
        super().__init__()
        width = spec.hidden_dim
        self.visual = xavier_linear(spec.feature_dim, _PART_DIM)
        self.label = xavier_linear(spec.embed_dim, _PART_DIM)
        self.box = NormalisedLinear(geometry.BOX_CODE_DIM, _PART_DIM)
        self.overlap = NormalisedLinear(6, _PART_DIM)
        self.mix = xavier_linear(4 * _PART_DIM, width)
        self.as_column = xavier_linear(width, width)
        self.as_row = xavier_linear(width, width)
        self.gate = nn.Linear(3 * width + 1, 1)
        rows, logits = spec.stats.frequency_table()
        one_way = logits.sum(1)[rows]  # [C, C]
        if class_prior == "mean":
            one_way = one_way / spec.num_predicates
        self.class_prior = nn.Parameter((one_way + one_way.T).view(1, -1))

    def forward(self, objects: Objects, visual: Tensor, label: Tensor) -> Tensor:
        """[B, L, L] logits, from [N, D] object features and [N, E] label embeddings."""
        segments = objects.segments
        parts = [
            self.visual(visual.detach()),
            self.label(label.detach()),
            self.box(geometry.box_code(objects)).relu(),
            self.overlap(overlap_code(objects)).relu(),
        ]
        mixed = self.mix(torch.cat(parts, 1)).relu()
        column = segments.pad(self.as_column(mixed).relu()).float()  # [B, L, hidden]
        row = segments.pad(self.as_row(mixed).relu()).float()

        # In float32, because the prior can be in the hundreds, and its ties shape the tree.
        with torch.autocast(row.device.type, enabled=False):
            classes = segments.pad(objects.logits.softmax(1))  # [B, L, C]
            prior = classes @ self.class_prior.view(classes.shape[2], -1) @ classes.mT
            # The gate is linear in (row * column, column, row, prior), so no [L, L, hidden] tensor is needed.
            product_weight, column_weight, row_weight, prior_weight = self.gate.weight[0].split(row.shape[2])
            gate = (row * product_weight) @ column.mT
            gate = gate + (column @ column_weight)[:, None]
            gate = gate + (row @ row_weight)[..., None]
            gate = gate + prior_weight * prior + self.gate.bias
            return prior * gate.sigmoid()


def edge_loss(logits: Tensor, related: Tensor, segments: Segments) -> Tensor:
    """Binary cross-entropy of the [B, L, L] edge logits, averaged within each image and then over the images.

    An edge is true, both ways, if its objects are one of the [K, 2] `related` pairs.
    """
    rows, columns = torch.cat([related, related.flip(1)]).unbind(1)
    true_cells = (segments.image[rows], segments.slot[rows], segments.slot[columns])
    targets = torch.zeros_like(logits).index_put_(true_cells, logits.new_ones(()))
    is_real = segments.mask()[:, :, None] & segments.mask()[:, None]
    errors = F.binary_cross_entropy_with_logits(logits, targets, is_real.float(), reduction="none")
    per_image = errors.sum((1, 2)) / is_real.sum((1, 2)).clamp(min=1)
    images_with_objects = len(segments.counts) - segments.counts.count(0)
    return global_ratio(per_image.sum(), images_with_objects)


class TreeContext(TwoStageContext):
    """Two bidirectional tree LSTMs, with a label decoder between them."""

    def __init__(self, spec: HeadSpec, class_prior: ClassPrior):
        super().__init__(spec)
        self.scorer = EdgeScorer(spec, class_prior)
        self.encoder = TreeEncoder(self.inputs.width, spec.hidden_dim, spec.object_layers)
        self.decoder = None if spec.labels_given else TreeDecoder(spec, self.decoder_width)
        self.edge_encoder = TreeEncoder(self.edge_input_width + spec.hidden_dim, spec.hidden_dim, spec.edge_layers)

    def arrange(self, scene: Scene, inputs: Tensor) -> tuple[Forest, dict[str, Tensor]]:
        segments = scene.objects.segments
        visual, label, _ = inputs.split(self.inputs.widths, dim=1)
        logits = self.scorer(scene.objects, visual, label)
        losses = {}
        if scene.pairs.related is not None:
            losses["tree"] = edge_loss(logits, scene.pairs.related, segments)
        return Forest.of(logits, segments), losses
