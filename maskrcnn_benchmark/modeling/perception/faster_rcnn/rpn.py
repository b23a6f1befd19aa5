"""The region proposal network (Ren et al., 2015)."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.distributed import global_ratio
from maskrcnn_benchmark.modeling.perception.faster_rcnn import box_operators
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.modeling.perception.spec import ProposalLimits, RPNSpec
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Segments


@dataclass(frozen=True)
class AnchorOutput:
    """What the network says of one image's K anchors, which are by level, row, column and aspect ratio."""

    level_sizes: list[int]
    anchors: Tensor  # [K, 4]
    logits: Tensor  # [K]
    deltas: Tensor  # [K, 4]


@dataclass(frozen=True)
class Proposals:
    """Flat over the batch, with each image's best first."""

    segments: Segments
    boxes: Tensor  # [K, 4]
    scores: Tensor  # [K]


@dataclass(frozen=True)
class _Candidates:
    """The best anchors of each image before NMS, padded to the same number K."""

    boxes: Tensor  # [B, K, 4] regressed and clipped
    scores: Tensor  # [B, K]
    levels: Tensor  # [B, K] counted from 1; 0 is padding
    usable: Tensor  # [B, K] neither padding nor too small

    def take(self, images: Tensor, columns: Tensor) -> "_Candidates":
        """`images` is [b], and `columns` [b, k]."""
        index = images[:, None], columns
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

    def forward(self, pyramid: Pyramid) -> list[AnchorOutput]:
        """One output for each image. Every second cell of the last map makes one more level."""
        num_images, _, _ = pyramid.shape
        by_shape = defaultdict(list)
        for image in range(num_images):
            maps = pyramid.maps(image)
            # As in the backbone, a CPU gains nothing from a batch, and alone an image gives the same bits every time.
            key = image if maps[0].is_cpu else tuple(level.shape for level in maps)
            by_shape[key].append((image, [*maps, maps[-1][..., ::2, ::2]]))

        outputs: dict[int, AnchorOutput] = {}
        for group in by_shape.values():
            images, maps_of_images = zip(*group, strict=True)
            levels = [torch.cat(maps) if len(maps) > 1 else maps[0] for maps in zip(*maps_of_images, strict=True)]
            outputs.update(zip(images, self._of_equal_images(levels), strict=True))
        return [outputs[image] for image in range(num_images)]

    def _of_equal_images(self, levels: list[Tensor]) -> list[AnchorOutput]:
        """Each level is [b, channels, H, W]."""
        anchors, logits, deltas = [], [], []
        for level, features in enumerate(levels):
            hidden = self.conv(features).relu_()
            anchors.append(self._grid(level, *features.shape[2:]))
            logits.append(self.objectness(hidden).permute(0, 2, 3, 1).flatten(1))
            deltas.append(self.regressor(hidden).permute(0, 2, 3, 1).reshape(len(features), -1, 4))
        level_sizes = [len(grid) for grid in anchors]
        all_anchors = torch.cat(anchors)
        of_images = zip(torch.cat(logits, 1).float(), torch.cat(deltas, 1).float(), strict=True)
        return [AnchorOutput(level_sizes, all_anchors, *of_image) for of_image in of_images]

    @torch.no_grad()
    def propose(self, outputs: Sequence[AnchorOutput], image_sizes: Tensor, for_training: bool) -> Proposals:
        """The best boxes that survive NMS. `image_sizes` is [B, 2]."""
        limits = self.spec.train_limits if for_training else self.spec.test_limits
        candidates = self._candidates(outputs, image_sizes, limits.before_nms)
        order = candidates.scores.where(candidates.usable, -1).argsort(dim=1, descending=True, stable=True)

        # A box's fate depends only on better boxes, so NMS need look no further than it takes to fill the quota.
        kept = torch.zeros_like(candidates.usable)  # [B, K] in the order of the scores
        short = np.arange(len(outputs))  # the images whose quota is not filled
        depth = 3 * limits.in_all
        while True:
            images = to_device(short, order.device)
            kept[images, :depth] = self._survivors(candidates.take(images, order[images, :depth]), limits)
            counts = kept.sum(1).tolist()
            short = np.flatnonzero(np.array(counts) < limits.in_all)
            if depth >= order.shape[1] or not len(short):
                break
            depth *= 3
        images, places = kept.nonzero(as_tuple=True)
        rows = images, order[images, places]
        return Proposals(Segments.of(counts, order.device), candidates.boxes[rows], candidates.scores[rows])

    def losses(
        self,
        outputs: Sequence[AnchorOutput],
        truths: Sequence[Tensor],
        sizes: Sequence[tuple[int, int]],
        generators: Sequence[np.random.Generator],
    ) -> dict[str, Tensor]:
        """The losses on a sample of the anchors. Each argument has an entry for each image."""
        rule = self.spec.matching
        matches = [self._match(*of_image) for of_image in zip(outputs, truths, sizes, strict=True)]
        drawn = box_operators.sample_matches(matches, rule.budget, rule.positive_share, generators)
        objectness, regression = [], []
        for output, truth, matched, (positive, negative) in zip(outputs, truths, matches, drawn, strict=True):
            objectness.append(F.softplus(-output.logits[positive]).sum() + F.softplus(output.logits[negative]).sum())
            wanted = self.coder.encode(truth[matched[positive]], output.anchors[positive])
            regression.append(F.smooth_l1_loss(output.deltas[positive], wanted, beta=1 / 9, reduction="sum"))
        num_anchors = sum(len(positive) + len(negative) for positive, negative in drawn)
        return {
            "objectness": global_ratio(torch.stack(objectness).sum(), num_anchors),
            "proposal_boxes": global_ratio(torch.stack(regression).sum(), num_anchors),
        }

    def _match(self, output: AnchorOutput, truth: Tensor, size: tuple[int, int]) -> Tensor:
        """[K] each anchor's row of `truth`. One that reaches too far beyond the image is not trained on."""
        rule, slack = self.spec.matching, self.spec.straddle
        matches = box_operators.match(truth, output.anchors, rule.foreground_iou, rule.background_iou, keep_best=True)
        if slack < 0:
            return matches
        x1, y1, x2, y2 = output.anchors.unbind(1)
        width, height = size
        inside = (x1 >= -slack) & (y1 >= -slack) & (x2 < width + slack) & (y2 < height + slack)
        return matches.masked_fill(~inside, box_operators.UNDECIDED)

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
    best = [scores.topk(min(count, len(scores))) for scores in output.logits.sigmoid().split(output.level_sizes)]
    counts = [len(level.values) for level in best]
    first_rows = np.cumsum([0, *output.level_sizes[:-1]])
    device = output.logits.device
    rows = torch.cat([level.indices for level in best]) + to_device(np.repeat(first_rows, counts), device)
    levels = to_device(np.repeat(np.arange(1, len(best) + 1), counts), device)
    return torch.cat([level.values for level in best]), levels, output.anchors[rows], output.deltas[rows]
