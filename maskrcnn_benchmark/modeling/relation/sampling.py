"""Choosing what a batch trains on: a true label for each object, and a sample of pairs with their predicates.

Pairs are drawn on the host, where each image has its own random numbers.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.modeling.relation.pairs import allowed_pairs, best_rows, joined_pairs, on_host, pairs_of
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.batch import IGNORED, Batch, Sample
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.prediction import Detections


def with_targets(objects: Objects, batch: Batch, match_iou: float) -> Objects:
    """The objects with their true labels, and with the random numbers that a head may need in training."""
    device = objects.boxes.device
    if objects.are_detections:
        judged = objects.boxes if objects.proposals is None else objects.proposals
        per_image = zip(batch.samples, judged.split(objects.segments.counts), strict=True)
        targets = torch.cat([_matched_labels(sample, boxes, match_iou) for sample, boxes in per_image])
    else:
        targets = to_device(np.concatenate([sample.labels for sample in batch.samples]), device)
    draws = [
        sample.random("objects").random(count, np.float32)
        for sample, count in zip(batch.samples, objects.segments.counts, strict=True)
    ]
    return replace(objects, targets=targets, draws=to_device(np.concatenate(draws), device))


def _matched_labels(sample: Sample, boxes: Tensor, match_iou: float) -> Tensor:
    """[N] the label of the true box that each box overlaps most, or 0 if that is less than `match_iou`."""
    overlap = box_ops.iou(boxes[:, None], to_device(sample.boxes, boxes.device)[None])
    best, column = F.pad(overlap, (1, 0), value=-1).max(1)  # the extra column serves an image without boxes
    labels = F.pad(to_device(sample.labels, boxes.device), (1, 0))
    return labels[column] * (best >= match_iou)


@dataclass(frozen=True)
class TrainingPairs:
    budget: int  # pairs of an image
    positive_share: float
    with_background: bool
    # The rest applies to detections alone.
    per_relation: int
    match_iou: float
    require_overlap: bool
    prefer_confident: bool  # draw n background pairs from the 2n most confident

    def __call__(self, batch: Batch, objects: Objects) -> Pairs:
        assert objects.targets is not None
        detections = on_host(objects, objects.targets) if objects.are_detections else None
        sampled, related, draws = [], [], []
        for image, sample in enumerate(batch.samples):
            triplets, related_pairs = self._sample(sample, None if detections is None else detections[image])
            sampled.append(triplets)
            related.append(related_pairs)
            draws.append(sample.random("losses").random(len(triplets), np.float32))

        device = objects.boxes.device
        predicates = np.concatenate(sampled)[:, 2]
        return replace(
            pairs_of(sampled, objects),
            targets=to_device(predicates, device),
            supervised=to_device(np.flatnonzero(predicates != IGNORED), device),
            related=to_device(joined_pairs(related, objects), device),
            draws=to_device(np.concatenate(draws), device),
        )

    def _sample(self, sample: Sample, detections: Detections | None) -> tuple[np.ndarray, np.ndarray]:
        """[P, 3] the sampled (subject, object, predicate), and [K, 2] all related pairs."""
        rng = sample.random("pairs")
        if detections is None:
            foreground = sample.relations
            related = sample.relations[:, :2]
            is_background = allowed_pairs(sample.boxes, require_overlap=False)
        else:
            foreground, related = self._matched(sample, detections, rng)
            is_object = detections.labels > 0
            is_background = allowed_pairs(detections.boxes, self.require_overlap) & is_object[:, None] & is_object
        is_background[related[:, 0], related[:, 1]] = False

        foreground = rng.permutation(foreground)[: int(self.budget * self.positive_share)]
        room = self.budget - len(foreground) if self.with_background else 0
        background = np.argwhere(is_background)
        if detections is not None and self.prefer_confident:
            background = background[best_rows(detections.scores[background].prod(1), 2 * room)]
        background = background[rng.permutation(len(background))[:room]]
        with_predicate_0 = np.pad(background, ((0, 0), (0, 1)))
        return np.vstack([foreground, with_predicate_0]), related

    def _matched(
        self, sample: Sample, detections: Detections, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each relation, up to `per_relation` pairs of matching detections, likelier the better they overlap.

        Returns those triplets, and all the pairs that match a relation.
        """
        overlap = box_ops.iou(sample.boxes[:, None], detections.boxes[None])  # [true boxes, N]
        matches = (overlap > self.match_iou) & (sample.labels[:, None] == detections.labels)
        true_subjects, true_objects, predicates = sample.relations.T
        different = allowed_pairs(detections.boxes, require_overlap=False)
        fits = matches[true_subjects, :, None] & matches[true_objects, None, :] & different  # [M, N, N]
        relations, subjects, objects = np.nonzero(fits)
        weights = overlap[true_subjects[relations], subjects] * overlap[true_objects[relations], objects]

        # Sorting by exponential draws over the weights is sampling without replacement.
        order = np.lexsort((rng.exponential(size=len(weights)) / weights, relations))
        place_in_relation = np.arange(len(order)) - np.searchsorted(relations, relations)
        triplets = np.column_stack([subjects, objects, predicates[relations]])
        return triplets[order[place_in_relation < self.per_relation]], triplets[:, :2]
