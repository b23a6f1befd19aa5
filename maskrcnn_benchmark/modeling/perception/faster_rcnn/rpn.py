"""The region proposal network (Ren et al., 2015)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from maskrcnn_benchmark.modeling.perception.faster_rcnn import box_operators
from maskrcnn_benchmark.modeling.perception.spec import ProposalLimits, RPNSpec
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Segments


@dataclass(frozen=True)
class AnchorOutput:
    """What the network says of one image. Each list has one entry for each level, with its K anchors."""

    anchors: list[Tensor]  # [K, 4] by row, column and aspect ratio
    logits: list[Tensor]  # [K]
    deltas: list[Tensor]  # [K, 4]


@dataclass(frozen=True)
class Proposals:
    """Flat over the batch, with each image's best first."""

    segments: Segments
    boxes: Tensor  # [K, 4]
    scores: Tensor  # [K]


@dataclass(frozen=True)
class AnchorLosses:
    """Sums over the sampled anchors of one image."""

    objectness: Tensor
    regression: Tensor
    num_anchors: int


@dataclass(frozen=True)
class _Candidates:
    """The best anchors of each image before NMS, padded to the same number K."""

    boxes: Tensor  # [B, K, 4] regressed and clipped
    scores: Tensor  # [B, K]
    levels: Tensor  # [B, K] counted from 1; 0 is padding
    usable: Tensor  # [B, K] neither padding nor too small

    def take(self, columns: Tensor) -> "_Candidates":
        """`columns` is [B, k]."""
        index = torch.arange(len(columns), device=columns.device)[:, None], columns
        return _Candidates(self.boxes[index], self.scores[index], self.levels[index], self.usable[index])


def cell_anchors(strides: Sequence[int], sizes: Sequence[int], ratios: Sequence[float]) -> np.ndarray:
    """[levels, ratios, 4] the anchors of a level's first cell. Sides are rounded at the stride, and then scaled."""
    stride = np.array(strides)[:, None]
    size = np.array(sizes)[:, None]
    width = np.round(np.sqrt(stride**2 / np.array(ratios)))
    height = np.round(width * ratios)
    half_sides = (np.dstack([width, height]) * (size / stride)[..., None] - 1) / 2
    centre = (stride[..., None] - 1) / 2
    return (centre + np.dstack([-half_sides, half_sides])).astype(np.float32)


class RegionProposalNetwork(nn.Module):
    def __init__(self, channels: int, spec: RPNSpec):
        super().__init__()
        self.spec = spec
        num_ratios = len(spec.aspect_ratios)
        self.conv = nn.Conv2d(channels, spec.hidden_channels, 3, padding=1)
        self.objectness = nn.Conv2d(spec.hidden_channels, num_ratios, 1)
        self.regressor = nn.Conv2d(spec.hidden_channels, num_ratios * 4, 1)
        for layer in (self.conv, self.objectness, self.regressor):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.get_parameter("bias"))
        self.cell_anchors = nn.Module()  # saved with the weights, which were trained for exactly these
        for level, anchors in enumerate(cell_anchors(spec.strides, spec.anchor_sizes, spec.aspect_ratios)):
            self.cell_anchors.register_buffer(str(level), torch.tensor(anchors))
        self.coder = box_operators.BoxCoder((1.0, 1.0, 1.0, 1.0))

    def forward(self, maps: list[Tensor]) -> AnchorOutput:
        """`maps` are one image's levels, each [1, channels, H, W]. Every second cell of the last makes one more."""
        maps = [*maps, maps[-1][..., ::2, ::2]]
        hidden = [self.conv(level).relu_() for level in maps]
        return AnchorOutput(
            anchors=[self._grid(level, *features.shape[2:]) for level, features in enumerate(maps)],
            logits=[self.objectness(level).permute(0, 2, 3, 1).flatten().float() for level in hidden],
            deltas=[self.regressor(level).permute(0, 2, 3, 1).reshape(-1, 4).float() for level in hidden],
        )

    @torch.no_grad()
    def propose(self, outputs: Sequence[AnchorOutput], image_sizes: Tensor, for_training: bool) -> Proposals:
        """The best boxes that survive NMS. `image_sizes` is [B, 2]."""
        limits = self.spec.train_limits if for_training else self.spec.test_limits
        candidates = self._candidates(outputs, image_sizes, limits.before_nms)
        order = candidates.scores.where(candidates.usable, -1).argsort(dim=1, descending=True, stable=True)

        # A box's fate depends only on better boxes, so NMS need look no further than it takes to fill the quota.
        depth = 3 * limits.in_all
        while True:
            best = candidates.take(order[:, :depth])
            kept = self._survivors(best, limits)
            counts = kept.sum(1).tolist()
            if depth >= order.shape[1] or min(counts) == limits.in_all:
                rows = kept.nonzero(as_tuple=True)
                return Proposals(Segments.of(counts, order.device), best.boxes[rows], best.scores[rows])
            depth *= 3

    def loss_sums(
        self, output: AnchorOutput, truth: Tensor, size: tuple[int, int], rng: np.random.Generator
    ) -> AnchorLosses:
        """The losses of one image, whose true boxes are `truth`."""
        anchors, logits, deltas = torch.cat(output.anchors), torch.cat(output.logits), torch.cat(output.deltas)
        rule = self.spec.matching
        matches = box_operators.match(truth, anchors, rule.foreground_iou, rule.background_iou, keep_best=True)
        if self.spec.straddle >= 0:
            x1, y1, x2, y2 = anchors.unbind(1)
            width, height = size
            slack = self.spec.straddle
            inside = (x1 >= -slack) & (y1 >= -slack) & (x2 < width + slack) & (y2 < height + slack)
            matches = matches.masked_fill(~inside, box_operators.UNDECIDED)
        positive, negative = box_operators.sample_matches(matches, rule.budget, rule.positive_share, rng)
        objectness = F.softplus(-logits[positive]).sum() + F.softplus(logits[negative]).sum()
        wanted = self.coder.encode(truth[matches[positive]], anchors[positive])
        regression = F.smooth_l1_loss(deltas[positive], wanted, beta=1 / 9, reduction="sum")
        return AnchorLosses(objectness, regression, len(positive) + len(negative))

    def _candidates(self, outputs: Sequence[AnchorOutput], image_sizes: Tensor, per_level: int) -> _Candidates:
        by_image = [_best_of_each_level(output, per_level) for output in outputs]
        scores, levels, anchors, deltas = (
            pad_sequence(list(column), batch_first=True) for column in zip(*by_image, strict=True)
        )
        boxes = self.coder.decode(deltas.flatten(0, 1), anchors.flatten(0, 1)).view_as(anchors)
        boxes = box_operators.clip(boxes, image_sizes[:, None])
        usable = levels > 0
        if self.spec.min_size > 0:
            usable &= (box_ops.sides(boxes) >= self.spec.min_size).all(2)
        return _Candidates(boxes, scores, levels, usable)

    def _survivors(self, best: _Candidates, limits: ProposalLimits) -> Tensor:
        """[B, K] which of the sorted candidates pass NMS within their level, and then both quotas."""
        num_levels = len(self.spec.strides)
        device = best.boxes.device
        images = torch.arange(len(best.boxes), device=device)[:, None]
        groups = images * num_levels + best.levels - 1
        scores = best.scores.where(best.usable, -1)
        survives = box_operators.nms(
            best.boxes.flatten(0, 1), scores.flatten(), groups.flatten(), self.spec.nms_threshold
        )
        kept = survives.view_as(groups) & best.usable

        is_of_level = best.levels[..., None] == torch.arange(1, num_levels + 1, device=device)  # [B, K, levels]
        kept_in_level = (is_of_level & kept[..., None]).cumsum(1)
        kept &= ((kept_in_level <= limits.after_nms) & is_of_level).any(2)
        return kept & (kept.cumsum(1) <= limits.in_all)

    def _grid(self, level: int, height: int, width: int) -> Tensor:
        """[height * width * ratios, 4] a level's anchors."""
        cell = self.cell_anchors.get_buffer(str(level))
        stride = self.spec.strides[level]
        rows = torch.arange(height, device=cell.device) * stride
        columns = torch.arange(width, device=cell.device) * stride
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        return (torch.stack([x, y, x, y], 2)[:, :, None] + cell).view(-1, 4)


def _best_of_each_level(output: AnchorOutput, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The scores, levels counted from 1, anchors and deltas of each level's `count` best anchors."""
    scores, levels, anchors, deltas = [], [], [], []
    for level, logits in enumerate(output.logits):
        best_scores, rows = logits.sigmoid().topk(min(count, len(logits)))
        scores.append(best_scores)
        levels.append(torch.full_like(rows, level + 1))
        anchors.append(output.anchors[level][rows])
        deltas.append(output.deltas[level][rows])
    return torch.cat(scores), torch.cat(levels), torch.cat(anchors), torch.cat(deltas)
