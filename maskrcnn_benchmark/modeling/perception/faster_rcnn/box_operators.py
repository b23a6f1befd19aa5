"""torchvision's box operators, for boxes whose far corner is inside them.

torchvision takes seconds to import, so it is imported where it is used.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.devices import by_image, to_device
from maskrcnn_benchmark.structures import boxes as box_ops

BACKGROUND = -1
UNDECIDED = -2
_FAR = 1 << 16  # more than any side of a network's input


def _move_far_corner(boxes: Tensor, by: int) -> Tensor:
    """Add `by` to x2 and y2: 1 gives torchvision's convention, and -1 comes back from it."""
    return torch.cat([boxes[..., :2], boxes[..., 2:] + by], -1)


class BoxCoder:
    """Converts between boxes and their regression deltas from reference boxes."""

    def __init__(self, weights: tuple[float, ...]):
        from torchvision.models.detection import _utils as detection

        self._coder = detection.BoxCoder(weights)

    def encode(self, targets: Tensor, references: Tensor) -> Tensor:
        """[K, 4] deltas that take each reference to its target."""
        return self._coder.encode_single(_move_far_corner(targets, 1), _move_far_corner(references, 1))

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        """Apply [K, classes * 4] deltas to the [K, 4] references, to give [K, classes, 4] boxes."""
        decoded = self._coder.decode_single(deltas.float(), _move_far_corner(references, 1))
        return _move_far_corner(decoded.unflatten(1, (-1, 4)), -1)


def clip(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """Clip [..., 4] boxes to their images. `image_sizes` is [..., 2], and broadcasts against the boxes."""
    return torch.minimum(boxes.clamp(min=0), torch.cat([image_sizes, image_sizes], -1) - 1)


def nms(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float) -> Tensor:
    """[K] whether each box survives. Boxes suppress each other only within a group, such as an image's class."""
    boxes = _move_far_corner(boxes, 1)
    if boxes.is_cpu:
        kept = _nms_by_group(boxes, scores, groups, threshold)
    else:
        kept = nms_at_once(boxes, scores, groups, threshold)
    return torch.zeros_like(groups, dtype=torch.bool).index_fill_(0, kept, True)


def _nms_by_group(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float) -> Tensor:
    """The rows that survive, with one call for each group. A CPU is best served by never comparing across groups."""
    from torchvision import ops

    _, sizes = groups.unique(return_counts=True)
    kept = [groups.new_empty(0)]  # torch.cat needs a tensor, even if there are no boxes
    for rows in groups.argsort(stable=True).split(sizes.tolist()):
        kept.append(rows[ops.nms(boxes[rows], scores[rows], threshold)])
    return torch.cat(kept)


def nms_at_once(boxes: Tensor, scores: Tensor, groups: Tensor, threshold: float, most: int = 10_000) -> Tensor:
    """The rows that survive, with the groups shifted apart so that one call does many. That serves a GPU best.

    A call compares every two of its boxes, so it takes whole groups of at most `most` boxes in all.
    """
    from torchvision import ops

    shifted = boxes.double() + groups[:, None] * _FAR  # float32 would round the corners
    scores = scores.double()
    if len(boxes) <= most:
        return ops.nms(shifted, scores, threshold)
    call_sizes = [0]
    for size in np.unique(groups.cpu().numpy(), return_counts=True)[1].tolist():
        if call_sizes[-1] and call_sizes[-1] + size > most:
            call_sizes.append(0)
        call_sizes[-1] += size
    calls = groups.argsort(stable=True).split(call_sizes)
    return torch.cat([rows[ops.nms(shifted[rows], scores[rows], threshold)] for rows in calls])


def match(truth: Tensor, boxes: Tensor, foreground: float, background: float, keep_best: bool = False) -> Tensor:
    """[K] each box's row of `truth`, or BACKGROUND, or UNDECIDED. torchvision's Matcher would wait for the device.

    A box matches from an IoU of `foreground`, and is background below `background`. With `keep_best`, the best boxes of
    each true box match whatever their IoU.
    """
    if not len(truth) or not len(boxes):
        return torch.full((len(boxes),), BACKGROUND, device=boxes.device)
    overlaps = box_ops.iou(truth[:, None], boxes[None])  # [true boxes, K]
    best, rows = overlaps.max(0)
    is_match = best >= foreground
    if keep_best:
        is_match |= (overlaps == overlaps.amax(1, keepdim=True)).any(0)
    return torch.where(is_match, rows, torch.where(best < background, BACKGROUND, UNDECIDED))


def sample_matches(
    matches: Sequence[Tensor], budget: int, positive_share: float, generators: Sequence[np.random.Generator]
) -> list[tuple[Tensor, Tensor]]:
    """For each image's `matches`, draw the rows to train on: foreground, and background for the rest of the budget."""
    kinds = torch.cat(list(matches)).clamp(max=0).to(torch.int8)  # one small copy, so one wait for all images
    drawn = []
    for on_host, rng in zip(by_image(kinds, [len(rows) for rows in matches]), generators, strict=True):
        positive = rng.permutation(np.flatnonzero(on_host == 0))[: int(budget * positive_share)]
        negative = np.flatnonzero(on_host == BACKGROUND)
        negative = rng.choice(negative, min(len(negative), budget - len(positive)), replace=False)
        drawn.append((to_device(positive, kinds.device), to_device(negative, kinds.device)))
    return drawn
