"""What a detector learns from: each true box takes one candidate, and all others are background for its class."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.distributed import global_ratio
from maskrcnn_benchmark.modeling.perception.per_object.trunk import Candidates
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.batch import Batch

_NO_HIT_IOU, _FULL_HIT_IOU = 0.3, 0.7  # between them, a positive's target rises from 0 to 1
_NEAR_IOU = 0.4  # candidates that overlap a true box so much learn its corners and its class


def detection_losses(candidates: Candidates, batch: Batch) -> dict[str, Tensor]:
    """For a batch of candidates. G is the most true boxes that one of its images has.

    A true box's positive is the candidate with the best IoU^3 * sqrt(score). All scores get binary cross-entropy. The
    candidates near a true box also get cross-entropy among the classes, and a generalised IoU loss.
    """
    logits, device = candidates.logits, candidates.logits.device
    true_boxes, columns, is_real = (to_device(array, device) for array in _padded_truth(batch))
    sizes = to_device(np.tile(batch.sizes, 2), device)[:, None]  # [B, 1, 4]
    near, far = (candidates.boxes * sizes).chunk(2, 2)
    boxes = torch.cat([near, torch.maximum(far, near) - 1], 2)[:, :, None]  # [B, K, 1, 4] in pixels, and not clipped
    columns = columns[:, None].expand(-1, logits.shape[1], -1)  # [B, K, G]

    overlap = box_ops.iou(boxes, true_boxes[:, None])  # [B, K, G]
    with torch.no_grad():
        merit = overlap**3 * logits.gather(2, columns).sigmoid().sqrt() * is_real[:, None]
        is_best = F.one_hot(merit.argmax(1), logits.shape[1]).transpose(1, 2) * is_real[:, None]
        hits = ((overlap - _NO_HIT_IOU) / (_FULL_HIT_IOU - _NO_HIT_IOU)).clamp(0, 1) * is_best
        targets = torch.zeros_like(logits).scatter_reduce(2, columns, hits.nan_to_num(), "amax")
        shares = merit * (overlap > _NEAR_IOU)
        shares = shares / shares.sum(1, keepdim=True).clamp(min=1e-9)  # of each true box among the candidates

    totals = {
        "detector_scores": F.binary_cross_entropy_with_logits(logits, targets, reduction="sum"),
        "detector_classes": -(logits.log_softmax(2).gather(2, columns) * shares).sum(),
        "detector_boxes": ((1 - _generalised(overlap, boxes, true_boxes[:, None])) * shares).sum(),
    }
    count = sum(max(1, len(sample.boxes)) for sample in batch.samples)
    scale = global_ratio(torch.ones((), device=device), count)
    return {name: total * scale for name, total in totals.items()}


def _padded_truth(batch: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[B, G, 4] boxes, [B, G] the columns of their classes, and [B, G] which of them are no padding."""
    shape = len(batch.samples), max(1, *(len(sample.boxes) for sample in batch.samples))
    boxes, columns, is_real = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int64), np.zeros(shape, bool)
    for image, sample in enumerate(batch.samples):
        count = len(sample.boxes)
        boxes[image, :count], columns[image, :count], is_real[image, :count] = sample.boxes, sample.labels - 1, True
    return boxes, columns, is_real


def _generalised(overlap: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The generalised IoU (Rezatofighi et al., 2019) of boxes whose IoU is `overlap`."""
    union = (box_ops.area(a) + box_ops.area(b)) / (1 + overlap)
    return overlap - 1 + union / box_ops.area(box_ops.enclosing(a, b))
