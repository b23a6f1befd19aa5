"""Each true object gets one query, by the Hungarian method, and the detector learns from that match."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.distributed import global_ratio, world_size
from maskrcnn_benchmark.common.focal import focused
from maskrcnn_benchmark.modeling.perception.per_object.trunk import corners
from maskrcnn_benchmark.structures.batch import Sample

# They weigh the three terms both in the cost and in the loss.
_CLASS_WEIGHT, _BOX_WEIGHT, _GIOU_WEIGHT = 2, 5, 2
_POSITIVE_SHARE, _FOCUS = 0.25, 2  # the focal loss's alpha and gamma
_EPSILON = 1e-8
_LEAST_COST = _CLASS_WEIGHT * (1 - _POSITIVE_SHARE) * math.log(_EPSILON) - _GIOU_WEIGHT  # of a perfect detection


@dataclass(frozen=True)
class Truth:
    """The G true objects of a batch, image after image."""

    columns: Tensor  # [G] their classes, counted from 0
    boxes: Tensor  # [G, 4] centre and size, as shares of the image
    counts: list[int]  # in each image

    @classmethod
    def of(cls, samples: Sequence[Sample], device: torch.device) -> "Truth":
        near, far = np.hsplit(np.concatenate([sample.boxes / np.tile(sample.size, 2) for sample in samples]), 2)
        boxes = np.hstack([(near + far) / 2, far - near]).astype(np.float32)
        columns = np.concatenate([sample.labels for sample in samples]).astype(np.int64) - 1
        return cls(to_device(columns, device), to_device(boxes, device), [len(sample.boxes) for sample in samples])


@dataclass(frozen=True)
class Match:
    """Of the true objects of one image, on the host."""

    queries: np.ndarray  # [G] the query of each, or -1 if there were too few
    costs: np.ndarray  # [G]

    def uncertainty(self, least: float) -> np.ndarray:
        """[G] from `least` for a perfect detection to 1 for a poor one."""
        logits = self.costs - _LEAST_COST + math.log(least / (1 - least))
        return (1 + np.tanh(logits / 2)) / 2  # the sigmoid


@torch.no_grad()
def matches(logits: Tensor, boxes: Tensor, truth: Truth) -> list[Match]:
    """For each image, from its [B, N, C - 1] logits and [B, N, 4] boxes."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and predicting does without it

    chance = logits[:, :, truth.columns].sigmoid()  # [B, N, G]
    if_positive = -_POSITIVE_SHARE * (1 - chance) ** _FOCUS * (chance + _EPSILON).log()
    if_negative = -(1 - _POSITIVE_SHARE) * chance**_FOCUS * (1 - chance + _EPSILON).log()
    distance, overlap = _distance_and_overlap(boxes[:, :, None], truth.boxes)
    costs = _CLASS_WEIGHT * (if_positive - if_negative) + _BOX_WEIGHT * distance - _GIOU_WEIGHT * overlap
    on_host = costs.nan_to_num(0, 0, 0).cpu().numpy()  # if they have overflowed, so will the loss, which says so

    found = []
    for image, of_truth in enumerate(np.split(on_host, np.cumsum(truth.counts)[:-1], axis=2)):
        rows, objects = linear_sum_assignment(of_truth[image])
        match = Match(np.full(truth.counts[image], -1), np.zeros(truth.counts[image]))
        match.queries[objects], match.costs[objects] = rows, of_truth[image, rows, objects]
        found.append(match)
    return found


def detection_losses(logits: Tensor, boxes: Tensor, truth: Truth, found: Sequence[Match]) -> dict[str, Tensor]:
    """With their weights, and for each true object of all processes."""
    images = np.repeat(np.arange(len(found)), truth.counts)
    queries = np.concatenate([match.queries for match in found])
    [rows] = np.nonzero(queries >= 0)
    images_at, queries_at, rows_at = to_device(np.stack([images[rows], queries[rows], rows]), logits.device)

    targets = torch.zeros_like(logits).index_put((images_at, queries_at, truth.columns[rows_at]), logits.new_ones(()))
    errors = focused(F.binary_cross_entropy_with_logits(logits, targets, reduction="none"), _FOCUS)
    shares = _POSITIVE_SHARE * targets + (1 - _POSITIVE_SHARE) * (1 - targets)
    distance, overlap = _distance_and_overlap(boxes[images_at, queries_at], truth.boxes[rows_at])
    totals = {
        "classes": _CLASS_WEIGHT * (shares * errors).sum(),
        "boxes": _BOX_WEIGHT * distance.sum(),
        "giou": _GIOU_WEIGHT * (1 - overlap).sum(),
    }
    scale = global_ratio(logits.new_ones(()), sum(truth.counts)).clamp(max=world_size())  # also if there is none
    return {name: total * scale for name, total in totals.items()}


def _distance_and_overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The L1 distance and the generalised IoU of [..., 4] centres and sizes, which broadcast."""
    (a_near, a_far), (b_near, b_far) = corners(a).chunk(2, -1), corners(b).chunk(2, -1)
    shared = _area((torch.minimum(a_far, b_far) - torch.maximum(a_near, b_near)).clamp(min=0))
    union = _area(a[..., 2:]) + _area(b[..., 2:]) - shared
    enclosing = _area(torch.maximum(a_far, b_far) - torch.minimum(a_near, b_near))
    return (a - b).abs().sum(-1), shared / union - 1 + union / enclosing


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
