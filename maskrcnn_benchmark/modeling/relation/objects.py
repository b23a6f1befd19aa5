"""Building the objects of a batch. This is the only place where the three tasks differ."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.detector.box_head import Detected
from maskrcnn_benchmark.modeling.relation.labels import best_foreground
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.graph import Objects, Segments, to_device

_CERTAIN = 1000.0


def given_objects(batch: Batch, num_classes: int, device: torch.device, *, labelled: bool, training: bool) -> Objects:
    """The annotated boxes. Unless `labelled`, every class is as likely as any other until `with_logits`."""
    boxes = to_device(np.concatenate([sample.boxes for sample in batch.samples]), device)
    labels = to_device(np.concatenate([sample.labels for sample in batch.samples]), device)
    logits = boxes.new_zeros(len(boxes), num_classes)
    if labelled:
        logits = logits.fill_(-_CERTAIN).scatter_(1, labels[:, None], _CERTAIN)
    counts = [len(sample.boxes) for sample in batch.samples]
    return _assemble(batch, counts, boxes, logits, labels if training else None)


def with_logits(objects: Objects, logits: Tensor) -> Objects:
    labels, scores = _verdict(logits)
    return replace(objects, logits=logits, labels=labels, scores=scores)


def with_given_labels(batch: Batch, objects: Objects) -> Objects:
    """The samples' labels and `given_scores`, if a caller has given them."""
    given_scores = [sample.given_scores for sample in batch.samples if sample.given_scores is not None]
    if not given_scores:
        return objects
    labels = to_device(np.concatenate([sample.labels for sample in batch.samples]), objects.boxes.device)
    scores = to_device(np.concatenate(given_scores), objects.boxes.device)
    return replace(objects, labels=labels, scores=scores, keeps_labels=True)


def detected_objects(batch: Batch, found: Detected, match_iou: float, training: bool) -> Objects:
    """Our own detector's boxes. Their true labels are judged on the proposals, before regression."""
    targets = _assigned_labels(batch.samples, found.proposals.split(found.counts), match_iou) if training else None
    objects = _assemble(batch, found.counts, found.boxes, found.logits, targets)
    return replace(objects, labels=found.labels, scores=found.scores, class_boxes=found.class_boxes)


def listed_objects(batch: Batch, num_classes: int, device: torch.device, match_iou: float, training: bool) -> Objects:
    """Another detector's boxes. What a score leaves of the probability goes to the background."""
    listed = [sample.detections for sample in batch.samples if sample.detections is not None]
    boxes, labels, scores = (
        to_device(np.concatenate([getattr(own, name) for own in listed]), device)
        for name in ("boxes", "labels", "scores")
    )
    counts = [len(own.labels) for own in listed]
    probabilities = boxes.new_full((len(boxes), num_classes), 1e-12).scatter_(
        1, labels[:, None], scores[:, None].clamp(min=1e-9)
    )
    probabilities[:, 0] += 1 - scores
    targets = _assigned_labels(batch.samples, boxes.split(counts), match_iou) if training else None
    objects = _assemble(batch, counts, boxes, probabilities.log(), targets)
    return replace(objects, class_boxes=boxes[:, None].expand(-1, num_classes, -1))


def _verdict(logits: Tensor) -> tuple[Tensor, Tensor]:
    labels = best_foreground(logits)
    return labels, logits.softmax(1).gather(1, labels[:, None])[:, 0]


def _assemble(batch: Batch, counts: list[int], boxes: Tensor, logits: Tensor, targets: Tensor | None) -> Objects:
    device = boxes.device
    sizes = np.repeat(batch.sizes, counts, axis=0)
    draws = None
    if targets is not None:
        own = [
            sample.random("objects").random(count, np.float32)
            for sample, count in zip(batch.samples, counts, strict=True)
        ]
        draws = to_device(np.concatenate(own), device)
    segments = Segments.of(counts, device)
    return Objects(segments, boxes, to_device(sizes, device), logits, *_verdict(logits), targets=targets, draws=draws)


def _assigned_labels(samples: Sequence[Sample], boxes: Sequence[Tensor], match_iou: float) -> Tensor:
    """[N] the label of the true box that each box overlaps most, or 0 if that is less than `match_iou`."""
    labels = []
    for sample, own in zip(samples, boxes, strict=True):
        overlap = box_ops.iou(own[:, None], to_device(sample.boxes, own.device)[None])
        best, column = F.pad(overlap, (1, 0), value=-1).max(1)  # the extra column serves an image without boxes
        labels.append(F.pad(to_device(sample.labels, own.device), (1, 0))[column] * (best >= match_iou))
    return torch.cat(labels)
