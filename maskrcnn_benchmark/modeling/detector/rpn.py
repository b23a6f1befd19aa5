"""The region proposal network (Ren et al., 2015)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from maskrcnn_benchmark.modeling.detector import box_operators
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.graph import Segments


@dataclass(frozen=True)
class ProposalLimits:
    before_nms: int  # per level
    after_nms: int  # per level
    in_all: int


@dataclass(frozen=True)
class MatchingRule:
    """Which boxes train as foreground and as background."""

    foreground_iou: float
    background_iou: float
    budget: int
    positive_share: float


@dataclass(frozen=True)
class AnchorOutput:
    """One entry per level; rows run over row, column and ratio."""

    anchors: list[Tensor]  # [A, 4]
    logits: list[Tensor]  # [A]
    deltas: list[Tensor]  # [A, 4]


@dataclass(frozen=True)
class Proposals:
    """Flat over the batch; each image's best first."""

    segments: Segments
    boxes: Tensor  # [K, 4]
    scores: Tensor  # [K]


def _best_of_each_level(output: AnchorOutput, count: int) -> tuple[Tensor, ...]:
    """Scores, levels counted from 1, anchors and deltas."""
    parts = []
    for level, logits in enumerate(output.logits):
        scores, rows = logits.sigmoid().topk(min(count, len(logits)))
        parts.append(
            (scores, torch.full_like(rows, level + 1), output.anchors[level][rows], output.deltas[level][rows])
        )
    return tuple(torch.cat(column) for column in zip(*parts, strict=True))


def cell_anchors(strides: Sequence[int], sizes: Sequence[int], ratios: Sequence[float]) -> np.ndarray:
    """[levels, ratios, 4]. Sides are rounded at the size of the stride, and only then scaled."""
    stride, size = np.array(strides)[:, None], np.array(sizes)[:, None]
    width = np.round(np.sqrt(stride**2 / np.array(ratios)))
    half = (np.dstack([width, np.round(width * ratios)]) * (size / stride)[..., None] - 1) / 2
    return ((stride[..., None] - 1) / 2 + np.dstack([-half, half])).astype(np.float32)


class RegionProposalNetwork(nn.Module):
    def __init__(
        self,
        channels: int,
        hidden_channels: int,
        strides: Sequence[int],
        anchors: np.ndarray,
        train_limits: ProposalLimits,
        test_limits: ProposalLimits,
        nms_threshold: float,
        min_size: int,
        matching: MatchingRule,
        straddle: int,
    ):
        """Anchors that pass the image's edge by more than `straddle` do not train; a negative value keeps all."""
        super().__init__()
        self.conv = nn.Conv2d(channels, hidden_channels, 3, padding=1)
        self.objectness = nn.Conv2d(hidden_channels, anchors.shape[1], 1)
        self.regressor = nn.Conv2d(hidden_channels, anchors.shape[1] * 4, 1)
        for name, parameter in self.named_parameters():
            nn.init.zeros_(parameter) if name.endswith("bias") else nn.init.normal_(parameter, std=0.01)
        self.cell_anchors = nn.Module()  # saved with the weights, which were trained for exactly these
        for level, own in enumerate(anchors):
            self.cell_anchors.register_buffer(str(level), torch.tensor(own))
        self.strides = tuple(strides)
        self.train_limits, self.test_limits = train_limits, test_limits
        self.nms_threshold, self.min_size = nms_threshold, min_size
        self.matching, self.straddle = matching, straddle
        self.coder = box_operators.BoxCoder((1.0, 1.0, 1.0, 1.0))

    def forward(self, maps: list[Tensor]) -> AnchorOutput:
        """`maps` are one image's levels, each [1, C, H, W]; one more is made from every second cell of the last."""
        maps = [*maps, maps[-1][..., ::2, ::2]]
        hidden = [self.conv(level).relu_() for level in maps]
        return AnchorOutput(
            anchors=[self._grid(level, *features.shape[2:]) for level, features in enumerate(maps)],
            logits=[self.objectness(level).permute(0, 2, 3, 1).flatten().float() for level in hidden],
            deltas=[self.regressor(level).permute(0, 2, 3, 1).reshape(-1, 4).float() for level in hidden],
        )

    @torch.no_grad()
    def propose(self, outputs: Sequence[AnchorOutput], image_sizes: Tensor) -> Proposals:
        """`image_sizes` is [B, 2]."""
        limits = self.train_limits if self.training else self.test_limits
        columns = zip(*(_best_of_each_level(output, limits.before_nms) for output in outputs), strict=True)
        scores, levels, anchors, deltas = (pad_sequence(list(column), batch_first=True) for column in columns)
        boxes = self.coder.decode(deltas.flatten(0, 1), anchors.flatten(0, 1)).view_as(anchors)
        boxes = box_operators.clip(boxes, image_sizes[:, None])
        usable = levels > 0  # not padding
        if self.min_size > 0:
            usable &= (box_ops.sides(boxes) >= self.min_size).all(2)
        order = scores.where(usable, -1).argsort(dim=1, descending=True, stable=True)
        images = torch.arange(len(order), device=order.device)[:, None]

        # A box's fate depends only on better boxes, so NMS need look no further than it takes to fill the quota.
        depth = 3 * limits.in_all
        while True:
            best = images, order[:, :depth]
            groups = images * len(self.strides) + levels[best] - 1
            survives = box_operators.nms(
                boxes[best].flatten(0, 1),
                scores[best].where(usable[best], -1).flatten(),
                groups.flatten(),
                self.nms_threshold,
            )
            kept = survives.view_as(groups) & usable[best]
            of_level = levels[best][..., None] == torch.arange(1, len(self.strides) + 1, device=order.device)
            kept &= (((of_level & kept[..., None]).cumsum(1) <= limits.after_nms) & of_level).any(2)
            kept &= kept.cumsum(1) <= limits.in_all
            counts = kept.sum(1).tolist()
            if depth >= order.shape[1] or min(counts) == limits.in_all:
                rows = kept.nonzero(as_tuple=True)
                return Proposals(Segments.of(counts, order.device), boxes[best][rows], scores[best][rows])
            depth *= 3

    def loss_sums(
        self, output: AnchorOutput, truth: Tensor, size: tuple[int, int], rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, int]:
        """Summed objectness and box losses, and the number of anchors sampled."""
        anchors, logits, deltas = (torch.cat(parts) for parts in (output.anchors, output.logits, output.deltas))
        rule = self.matching
        matches = box_operators.match(truth, anchors, rule.foreground_iou, rule.background_iou, keep_best=True)
        if self.straddle >= 0:
            x1, y1, x2, y2 = anchors.unbind(1)
            slack = self.straddle
            inside = (x1 >= -slack) & (y1 >= -slack) & (x2 < size[0] + slack) & (y2 < size[1] + slack)
            matches = matches.masked_fill(~inside, box_operators.UNDECIDED)
        positive, negative = box_operators.sample_matches(matches, rule.budget, rule.positive_share, rng)
        objectness = F.softplus(-logits[positive]).sum() + F.softplus(logits[negative]).sum()
        wanted = self.coder.encode(truth[matches[positive]], anchors[positive])
        regression = F.smooth_l1_loss(deltas[positive], wanted, beta=1 / 9, reduction="sum")
        return objectness, regression, len(positive) + len(negative)

    def _grid(self, level: int, height: int, width: int) -> Tensor:
        cell = self.cell_anchors.get_buffer(str(level))
        rows, columns = (torch.arange(count, device=cell.device) * self.strides[level] for count in (height, width))
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        return (torch.stack([x, y, x, y], 2)[:, :, None] + cell).view(-1, 4)
