"""torchvision's box operators, for boxes whose far corner is inside them."""

import numpy as np
import torch
from torch import Tensor
from torchvision import ops
from torchvision.models.detection import _utils as detection

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.graph import to_device

BACKGROUND = detection.Matcher.BELOW_LOW_THRESHOLD
UNDECIDED = detection.Matcher.BETWEEN_THRESHOLDS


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


def nms(boxes: Tensor, scores: Tensor, threshold: float, groups: Tensor | None = None) -> Tensor:
    """The rows that survive, in input order. Boxes suppress each other only within a group."""
    boxes = _move_far_corner(boxes, 1)
    if groups is None:
        return ops.nms(boxes, scores, threshold).sort().values
    # Groups are kept apart by shifting their boxes, which in float32 would round the corners.
    with boxes.device:  # torchvision makes a constant on the default device
        return ops.batched_nms(boxes.double(), scores.double(), groups, threshold).sort().values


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
