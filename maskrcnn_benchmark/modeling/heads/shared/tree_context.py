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
from maskrcnn_benchmark.structures.objects import Objects

ClassPrior = Literal["sum", "mean"]
_PART_DIM = 128


def overlap_code(objects: Objects) -> Tensor:
    """[N, 6] boxes touched, its own included; summed intersection and IoU; their means; its area without the +1."""
    segments = objects.segments
    own, others, real = (
        objects.boxes[:, None],
        segments.pad(objects.boxes)[segments.image],
        segments.mask()[segments.image],
    )
    common = box_ops.intersection(own, others) * real / 1024**2
    touched, sums = (common > 0).sum(1, keepdim=True), torch.stack([common, box_ops.iou(own, others) * real], 2).sum(1)
    area = (box_ops.sides(objects.boxes) - 1).prod(1, keepdim=True) / 1024**2
    return torch.cat([touched, sums, sums / touched.clamp(min=1), area], 1)


class EdgeScorer(nn.Module):
    def __init__(self, spec: HeadSpec, class_prior: ClassPrior):
        super().__init__()
        width = spec.hidden_dim
        self.visual, self.label = xavier_linear(spec.feature_dim, _PART_DIM), xavier_linear(spec.embed_dim, _PART_DIM)
        self.box, self.overlap = NormalisedLinear(geometry.BOX_CODE_DIM, _PART_DIM), NormalisedLinear(6, _PART_DIM)
        self.mix = xavier_linear(4 * _PART_DIM, width)
        self.as_column, self.as_row = xavier_linear(width, width), xavier_linear(width, width)
        self.gate = xavier_linear(3 * width + 1, 1)
        one_way = spec.stats.frequency_logits().sum(2) / (spec.num_predicates if class_prior == "mean" else 1)
        self.class_prior = nn.Parameter((one_way + one_way.T).view(1, -1))

    def forward(self, objects: Objects, visual: Tensor, label: Tensor) -> Tensor:
        """[B, L, L] logits."""
        parts = [self.visual(visual.detach()), self.label(label.detach())]
        parts += [self.box(geometry.box_code(objects)).relu(), self.overlap(overlap_code(objects)).relu()]
        mixed, pad = self.mix(torch.cat(parts, 1)).relu(), objects.segments.pad
        column, row = pad(self.as_column(mixed).relu()).float(), pad(self.as_row(mixed).relu()).float()
        with torch.autocast(
            row.device.type, enabled=False
        ):  # the prior is in the hundreds, and its ties shape the tree
            classes = pad(objects.logits.softmax(1))
            prior = classes @ self.class_prior.view(classes.shape[2], -1) @ classes.mT
            # The gate is linear in (row * column, column, row, prior), so no [L, L, width] tensor is needed.
            of_product, of_column, of_row, of_prior = self.gate.weight[0].split(row.shape[2])
            gate = (row * of_product) @ column.mT + (column @ of_column)[:, None] + (row @ of_row)[..., None]
            return prior * (gate + of_prior * prior + self.gate.bias).sigmoid()


class TreeContext(TwoStageContext):
    def __init__(self, spec: HeadSpec, class_prior: ClassPrior):
        super().__init__(spec)
        self.scorer = EdgeScorer(spec, class_prior)
        self.encoder = TreeEncoder(self.inputs.width, spec.hidden_dim, spec.object_layers)
        self.decoder = None if spec.labels_given else TreeDecoder(spec, self.decoder_width)
        self.edge_encoder = TreeEncoder(self.edge_input_width + spec.hidden_dim, spec.hidden_dim, spec.edge_layers)

    def arrange(self, scene: Scene, inputs: Tensor) -> tuple[Forest, dict[str, Tensor]]:
        segments, related = scene.objects.segments, scene.pairs.related
        visual, label, _ = inputs.split(self.inputs.widths, dim=1)
        logits = self.scorer(scene.objects, visual, label)
        losses = {}
        if related is not None:
            rows, columns = torch.cat([related, related.flip(1)]).unbind(1)
            cells = (segments.image[rows], segments.slot[rows], segments.slot[columns])
            truth = torch.zeros_like(logits).index_put_(cells, logits.new_ones(()))
            real = segments.mask()[:, :, None] & segments.mask()[:, None]
            errors = F.binary_cross_entropy_with_logits(logits, truth, real.float(), reduction="none")
            per_image = errors.sum((1, 2)) / real.sum((1, 2)).clamp(min=1)
            losses["tree"] = global_ratio(per_image.sum(), sum(count > 0 for count in segments.counts))
        return Forest.of(logits, segments), losses
