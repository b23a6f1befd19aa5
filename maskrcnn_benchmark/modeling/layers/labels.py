"""Choosing one label for each object."""

import torch
from torch import Tensor

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Segments


def best_foreground(logits: Tensor) -> Tensor:
    return logits[:, 1:].argmax(1) + 1


def final_labels(logits: Tensor, objects: Objects, nms_threshold: float) -> Tensor:
    """[N] the best foreground class; for detections, after late NMS."""
    if objects.keeps_labels:
        return objects.labels
    if objects.class_boxes is None:
        return best_foreground(logits)
    return late_nms(logits, objects.class_boxes, objects.segments, nms_threshold)


@torch.no_grad()
def late_nms(logits: Tensor, class_boxes: Tensor, segments: Segments, threshold: float) -> Tensor:
    """[N] labels. The likeliest (box, class) is fixed, overlapping boxes lose that class, and so on.

    No box is removed. All images take their steps together.
    """
    done = -1.0
    remaining = segments.pad(logits.float().softmax(1)[:, 1:], done)  # [B, L, C - 1]
    images = torch.arange(len(remaining), device=logits.device)
    # Rows are read through this table, since padding [N, C, 4] would be a large copy.
    rows = segments.pad(torch.arange(len(logits), device=logits.device))  # [B, L]
    labels = torch.zeros_like(rows)
    for _ in range(max(segments.counts)):
        score, best = remaining.flatten(1).max(1)
        box, column = best // remaining.shape[2], best % remaining.shape[2]
        labels[images, box] = torch.where(score > done, column + 1, labels[images, box])
        boxes = class_boxes[rows, column[:, None] + 1]  # [B, L, 4]
        overlapping = box_ops.iou(boxes, boxes[images, box][:, None]) >= threshold
        of_class = remaining[images, :, column]
        remaining[images, :, column] = torch.where(overlapping, of_class.clamp(max=0), of_class)
        remaining.view(-1, remaining.shape[2]).index_fill_(0, images * remaining.shape[1] + box, done)
    return segments.unpad(labels)
