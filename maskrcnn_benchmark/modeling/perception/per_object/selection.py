"""From an image's candidates to its detections, in operators that can be exported."""

import torch
from torch import Tensor

from maskrcnn_benchmark.modeling.perception.per_object.trunk import Candidates
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec
from maskrcnn_benchmark.structures import boxes as box_ops

_SAME_OBJECT_IOU = 0.5
_LEAST_FOR_TOP = 192  # candidates


def worth_keeping(candidates: Candidates, spec: HubDetectorSpec) -> Candidates:
    """Those that may yet become detections, whatever the top learns. They are what the cache holds."""
    if spec.top_widths is None:
        return candidates.rows(detected_rows(candidates, spec))
    count = candidates.logits.shape[0]
    _, query_width = spec.top_widths
    if not query_width or count <= _LEAST_FOR_TOP:  # a closed detector's scores say nothing of the classes it lacks
        return candidates
    return candidates.rows(candidates.logits.amax(1).topk(max(_LEAST_FOR_TOP, count // 3)).indices)


def detected_rows(candidates: Candidates, spec: HubDetectorSpec) -> Tensor:
    """[N] the rows of the detections, best first. Each candidate counts with its best class alone."""
    labels, scores = best_classes(candidates)
    # Shifted apart by their labels, the boxes of different classes never overlap.
    boxes = candidates.boxes.clamp(0, 1) + 2 * labels[:, None]
    suppress = _greedy_nms if spec.top_widths is None else _parallel_nms
    kept = suppress(boxes, scores, spec.nms_threshold)
    is_early = torch.arange(kept.shape[0], device=kept.device) < spec.max_detections  # a slice may not export
    return kept[is_early & ~(scores[kept] <= spec.score_threshold)]  # a NaN stays, to be reported


def best_classes(candidates: Candidates) -> tuple[Tensor, Tensor]:
    """[K] labels and [K] scores."""
    logits, columns = candidates.logits.max(1)
    return columns + 1, logits.sigmoid()


def tokens_of(candidates: Candidates, boxes: Tensor, size: Tensor) -> Tensor:
    """[N, D] for each given box, the token of the most confident candidate that fits it, or else of the nearest."""
    _, scores = best_classes(candidates)
    overlap = box_ops.iou(boxes[:, None], in_pixels(candidates.boxes, size)[None])  # [N, K]
    merit = torch.where(overlap >= _SAME_OBJECT_IOU, 1 + scores * overlap, overlap)
    return candidates.tokens[merit.argmax(1)]


def in_pixels(boxes: Tensor, size: Tensor) -> Tensor:
    """[N, 4] corners from shares of an image of this [2] size to its pixels, with both corners inside the box."""
    boxes = boxes.clamp(0, 1)
    near = torch.minimum(boxes[:, :2] * size, size - 1)
    far = torch.maximum(boxes[:, 2:] * size - 1, near)
    return torch.cat([near, far], 1)


def _greedy_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    from torchvision import ops  # takes over a second

    return ops.nms(boxes, scores, threshold)


def _parallel_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Fast NMS (Bolya et al., 2019): a box goes if any better one overlaps it, even one that goes too."""
    order = scores.argsort(descending=True)
    near, far = boxes[order].chunk(2, 1)
    areas = (far - near).clamp(min=0).prod(1)
    shared = (torch.minimum(far[:, None], far) - torch.maximum(near[:, None], near)).clamp(min=0).prod(2)  # [K, K]
    overlaps = shared > threshold * (areas[:, None] + areas - shared)
    return order[~overlaps.triu(1).any(0)]
