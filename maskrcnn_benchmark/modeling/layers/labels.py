"""Choosing one label for each object."""

import torch
from torch import Tensor

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Segments


def best_foreground(logits: Tensor) -> Tensor:
    """For each row of logits, the column with the highest, leaving out the background's column 0."""
    return logits[:, 1:].argmax(1) + 1


def single_label_logits(labels: Tensor, scores: Tensor, num_classes: int) -> Tensor:
    """[N, C] logits for boxes that have one label each. What a score leaves of 1 goes to the background."""
    classes = torch.arange(num_classes, device=labels.device)
    probabilities = torch.where(classes == labels[:, None], scores[:, None].clamp(min=1e-9), 1e-12)
    return (probabilities + torch.where(classes == 0, 1 - scores[:, None], 0)).log()


def final_labels(logits: Tensor, objects: Objects, nms_threshold: float) -> Tensor:
    """[N] the labels to report: those that a caller gave, or the best foreground class, after late NMS in SGDet."""
    if objects.keeps_labels:
        return objects.labels
    if objects.class_boxes is None:
        return best_foreground(logits)
    return late_nms(logits, objects.class_boxes, objects.segments, nms_threshold)


@torch.no_grad()
def late_nms(logits: Tensor, class_boxes: Tensor, segments: Segments, threshold: float) -> Tensor:
    """Choose [N] labels so that overlapping boxes differ in class, from [N, C] logits and [N, C, 4] boxes.

    The likeliest (box, class) is fixed, overlapping boxes lose that class, and so on. No box is removed.
    All images take their steps together.
    """
    done = -1.0  # the score of padding, and of a box that has its label
    remaining = segments.pad(logits.float().softmax(1)[:, 1:], done)  # [B, L, C - 1]
    num_images, length, num_columns = remaining.shape
    images = torch.arange(num_images, device=logits.device)
    # Rows are read through this table, since padding [N, C, 4] would be a large copy.
    rows = segments.pad(torch.arange(len(logits), device=logits.device))  # [B, L]
    labels = torch.zeros_like(rows)
    for _ in range(max(segments.counts)):
        score, best = remaining.flatten(1).max(1)  # [B]
        box = best // num_columns
        column = best % num_columns
        label = column + 1
        labels[images, box] = torch.where(score > done, label, labels[images, box])

        boxes = class_boxes[rows, label[:, None]]  # [B, L, 4]
        overlapping = box_ops.iou(boxes, boxes[images, box][:, None]) >= threshold
        class_scores = remaining[images, :, column]  # [B, L]
        remaining[images, :, column] = torch.where(overlapping, class_scores.clamp(max=0), class_scores)
        remaining.view(-1, num_columns).index_fill_(0, images * length + box, done)
    return segments.unpad(labels)
