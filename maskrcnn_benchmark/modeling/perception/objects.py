"""Making the objects of a batch, from annotations or from detections."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.devices import as_list, to_device
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.modeling.layers.labels import best_foreground, single_label_logits
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.objects import Objects, Segments
from maskrcnn_benchmark.structures.prediction import Detections
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_CERTAIN = 1000.0  # the logit of a given label, as in Scene-Graph-Benchmark


def objects_of(batch: Batch, counts: Sequence[int], boxes: Tensor, logits: Tensor) -> Objects:
    """Objects from [N, 4] boxes and [N, C] logits, labelled with their best foreground class."""
    image_sizes = to_device(np.repeat(batch.sizes, counts, axis=0), boxes.device)
    labels, scores = _best_labels(logits)
    return Objects(Segments.of(counts, boxes.device), boxes, image_sizes, logits, labels, scores)


def annotated_objects(batch: Batch, num_classes: int, device: torch.device, with_labels: bool) -> Objects:
    """The annotated boxes. Without their labels, every class is as likely as any other."""
    boxes = _joined([sample.boxes for sample in batch.samples], device)
    logits = boxes.new_zeros(len(boxes), num_classes)
    if with_labels:
        labels = _joined([sample.labels for sample in batch.samples], device)
        logits.fill_(-_CERTAIN).scatter_(1, labels[:, None], _CERTAIN)
    return objects_of(batch, [len(sample.boxes) for sample in batch.samples], boxes, logits)


def detected_objects(batch: Batch, detections: Sequence[Detections], num_classes: int, device: torch.device) -> Objects:
    """Objects from boxes that have one label each."""
    boxes = _joined([found.boxes for found in detections], device)
    labels = _joined([found.labels for found in detections], device)
    scores = _joined([found.scores for found in detections], device)
    logits = single_label_logits(labels, scores, num_classes)
    objects = objects_of(batch, [len(found.labels) for found in detections], boxes, logits)
    return replace(objects, class_boxes=boxes[:, None].expand(-1, num_classes, -1))


def with_logits(objects: Objects, logits: Tensor) -> Objects:
    """The same boxes, labelled by other [N, C] logits."""
    labels, scores = _best_labels(logits)
    return replace(objects, logits=logits, labels=labels, scores=scores)


def with_given_labels(batch: Batch, objects: Objects) -> Objects:
    """The same boxes with the samples' labels and `given_scores`, if a caller has given them."""
    given_scores = [sample.given_scores for sample in batch.samples if sample.given_scores is not None]
    if not given_scores:
        return objects
    device = objects.boxes.device
    labels = _joined([sample.labels for sample in batch.samples], device)
    return replace(objects, labels=labels, scores=_joined(given_scores, device), keeps_labels=True)


def checked_detections(found: object, batch: Batch, vocabulary: Vocabulary, limit: int) -> list[Detections]:
    """What a plug-in's detector returned, as arrays: each image's `limit` most confident boxes, clipped to it."""
    is_list = isinstance(found, list | tuple) and all(isinstance(item, Detections) for item in found)
    if not is_list or len(found) != len(batch.samples):  # type: ignore[arg-type]
        raise InputError(f"must return a list with one Detections for each of the {len(batch.samples)} images")
    checked = []
    for sample, detections in zip(batch.samples, found, strict=True):  # type: ignore[call-overload]
        with blame(f"image {sample.image_id}"):
            boxes = parsing.corners(as_list(detections.boxes), "boxes")
            labels = parsing.whole_numbers(as_list(detections.labels), "labels")
            scores = parsing.numbers(as_list(detections.scores), "scores").astype(np.float32)
            if not len(boxes) == len(labels) == len(scores):
                raise InputError(f"has {len(boxes)} boxes, {len(labels)} labels and {len(scores)} scores")
            if not ((scores >= 0) & (scores <= 1)).all():
                raise InputError("its scores must lie between 0 and 1")
            parsing.check_labels(labels, len(vocabulary.objects), "label")
            parsing.check_boxes(boxes, *sample.size, predicted=True)
        best = np.argsort(-scores, kind="stable")[:limit]
        checked.append(Detections(box_ops.clip(boxes[best], *sample.size), labels[best], scores[best]))
    return checked


def _joined(per_image: Sequence[np.ndarray], device: torch.device) -> Tensor:
    return to_device(np.concatenate(per_image), device)


def _best_labels(logits: Tensor) -> tuple[Tensor, Tensor]:
    """[N] the best foreground classes, and [N] their probabilities."""
    labels = best_foreground(logits)
    return labels, logits.softmax(1).gather(1, labels[:, None])[:, 0]
