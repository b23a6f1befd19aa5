"""From a network's output to ranked scene graphs."""

import torch
from torch import Tensor

from maskrcnn_benchmark.modeling.relation.labels import final_labels
from maskrcnn_benchmark.structures.graph import Objects, Pairs, by_image
from maskrcnn_benchmark.structures.scene_graph import SceneGraph


def decode(
    objects: Objects, pairs: Pairs, object_logits: Tensor, predicate_scores: Tensor, nms_threshold: float
) -> list[SceneGraph]:
    """One graph per image, with boxes in the resized image. A detection takes the box of its final label."""
    labels = final_labels(object_logits, objects, nms_threshold)
    rows = torch.arange(len(labels), device=labels.device)
    scores = object_logits.float().softmax(1)[rows, labels]
    boxes = objects.boxes if objects.class_boxes is None else objects.class_boxes[rows, labels]
    within_image = torch.stack([pairs.of_subject(objects.segments.slot), pairs.of_object(objects.segments.slot)], 1)
    columns = [by_image(values, objects.segments.counts) for values in (boxes, labels, scores)]
    columns += [by_image(values, pairs.segments.counts) for values in (within_image, predicate_scores.float())]
    return [SceneGraph(*fields).ranked() for fields in zip(*columns, strict=True)]
