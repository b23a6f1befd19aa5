"""torchvision's box operators, for boxes whose far corner is inside them."""

import numpy as np
import torch
from torch import Tensor
from torchvision import ops
from torchvision.models.detection import _utils as detection

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.structures import boxes as box_ops

BACKGROUND = detection.Matcher.BELOW_LOW_THRESHOLD
UNDECIDED = detection.Matcher.BETWEEN_THRESHOLDS
_FAR = 1 << 16  # more than any side of a network's input


def _move_far_corner(boxes: Tensor, by: int) -> Tensor:
    return torch.cat([boxes[..., :2], boxes[..., 2:] + by], -1)


class BoxCoder:
    def __init__(self, weights: tuple[float, ...]):
        self._coder = detection.BoxCoder(weights)

    def encode(self, targets: Tensor, references: Tensor) -> Tensor:
        """[K, 4] deltas that take each reference to its target."""
        return self._coder.encode_single(_move_far_corner(targets, 1), _move_far_corner(references, 1))

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        """[K, n * 4] deltas to [K, n, 4] boxes."""
        decoded = self._coder.decode_single(deltas.float(), _move_far_corner(references, 1))
        return _move_far_corner(decoded.unflatten(1, (-1, 4)), -1)


def clip(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """`image_sizes` is [..., 2], and broadcasts against the boxes."""
    return torch.minimum(boxes.clamp(min=0), torch.cat([image_sizes, image_sizes], -1) - 1)


def nms(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float) -> Tensor:
    """[K] whether each box survives. Boxes suppress each other only within a group, such as an image's class."""
    boxes = _move_far_corner(boxes, 1)
    kept = (
        _nms_by_group(boxes, scores, groups, threshold)
        if boxes.is_cpu
        else nms_at_once(boxes, scores, groups, threshold)
    )
    return torch.zeros_like(groups, dtype=torch.bool).index_fill_(0, kept, True)


def _nms_by_group(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float) -> Tensor:
    """A CPU is best served by never comparing boxes of different groups."""
    members = groups.argsort(stable=True).split(groups.unique(return_counts=True)[1].tolist())
    return torch.cat([groups[:0], *(rows[ops.nms(boxes[rows], scores[rows], threshold)] for rows in members)])


def nms_at_once(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, most: int = 65_536) -> Tensor:
    """A GPU is best served by one call, with the groups shifted apart; in float32 that would round the corners.

    The call needs a bit for each pair of boxes, so more than `most` are divided.
    """
    if len(boxes) > most and (low := groups.min()) < (high := groups.max()):
        is_low = groups <= (low + high) // 2
        halves = (half.nonzero()[:, 0] for half in (is_low, ~is_low))
        return torch.cat(
            [rows[nms_at_once(boxes[rows], scores[rows], groups[rows], threshold, most)] for rows in halves]
        )
    return ops.nms(boxes.double() + groups[:, None] * _FAR, scores.double(), threshold)


def match(truth: Tensor, boxes: Tensor, foreground: float, background: float, keep_best: bool = False) -> Tensor:
    """[K] each box's row of `truth`, or BACKGROUND, or UNDECIDED. `keep_best` matches each true box's best box."""
    if not len(truth) or not len(boxes):
        return torch.full((len(boxes),), BACKGROUND, device=boxes.device)
    return detection.Matcher(foreground, background, keep_best)(box_ops.iou(truth[:, None], boxes[None]))


def sample_matches(
    matches: Tensor, budget: int, positive_share: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Rows of foreground and of background boxes to train on."""
    on_host = matches.cpu().numpy()
    positive = rng.permutation(np.flatnonzero(on_host >= 0))[: int(budget * positive_share)]
    negative = np.flatnonzero(on_host == BACKGROUND)
    negative = rng.choice(negative, min(len(negative), budget - len(positive)), replace=False)
    return to_device(positive, matches.device), to_device(negative, matches.device)
