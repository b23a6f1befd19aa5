"""From the objects' logits to their labels, and to the embeddings of those."""

import numpy as np
import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.devices import by_image, to_device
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
    # A head and then the decoder ask for the same labels.
    for earlier_logits, earlier_threshold, labels in objects.late_nms_results:
        if earlier_logits is logits and earlier_threshold == nms_threshold:
            return labels
    labels = late_nms(logits, objects.class_boxes, objects.segments, nms_threshold)
    objects.late_nms_results.append((logits, nms_threshold, labels))
    return labels


@torch.no_grad()
def late_nms(logits: Tensor, class_boxes: Tensor, segments: Segments, threshold: float) -> Tensor:
    """Choose [N] labels so that overlapping boxes differ in class, from [N, C] logits and [N, C, 4] boxes.

    The likeliest (box, class) is fixed, overlapping boxes lose that class, and so on. No box is removed.
    It runs on the host, since its many small steps would each launch dozens of kernels on a GPU.
    """
    probabilities = logits.float().softmax(1)
    table = torch.cat([class_boxes, probabilities[..., None]], 2)[:, 1:]  # one copy, so one wait for the device
    labels = [_late_nms_of_image(rows[..., :4], rows[..., 4], threshold) for rows in by_image(table, segments.counts)]
    return to_device(np.concatenate(labels), logits.device)


def _late_nms_of_image(class_boxes: np.ndarray, probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """[N] labels from the [N, C - 1, 4] boxes and the [N, C - 1] probabilities of the foreground classes."""
    done = -1  # the score of a box that has its label
    remaining = probabilities.copy()
    labels = np.zeros(len(remaining), np.int64)
    for _ in range(len(remaining)):
        box, column = np.unravel_index(remaining.argmax(), remaining.shape)
        labels[box] = column + 1
        overlapping = box_ops.iou(class_boxes[:, column], class_boxes[box, column]) >= np.float32(threshold)
        remaining[overlapping, column] = remaining[overlapping, column].clip(max=0)
        remaining[box] = done
    return labels


def expected_embedding(logits: Tensor, table: nn.Embedding) -> Tensor:
    """[N, E] the mean embedding under each object's label distribution, background included."""
    return logits.softmax(1) @ table.weight
