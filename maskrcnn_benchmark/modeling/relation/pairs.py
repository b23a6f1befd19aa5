"""Choosing the pairs of a batch. It is done on the host, where each image has its own random numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.batch import IGNORED, Batch, Sample
from maskrcnn_benchmark.structures.graph import Objects, Pairs, Segments, by_image, to_device


@dataclass(frozen=True)
class _Detected:
    """One image's detections, on the host."""

    boxes: np.ndarray  # [n, 4]
    scores: np.ndarray  # [n]
    labels: np.ndarray  # [n] assigned true labels in training, otherwise the detector's


@dataclass(frozen=True)
class TrainingPairs:
    budget: int  # per image
    positive_share: float
    with_background: bool
    # The rest applies to detections alone.
    per_relation: int
    match_iou: float
    require_overlap: bool
    prefer_confident: bool  # draw the background from the 2n most confident pairs

    def __call__(self, batch: Batch, objects: Objects) -> Pairs:
        detected = [None] * len(batch.samples) if objects.class_boxes is None else _on_host(objects)
        chosen, related = zip(*map(self._sample, batch.samples, detected), strict=True)
        device = objects.boxes.device
        rows = _batch_wide(list(chosen), objects)
        return Pairs(
            Segments.of([len(own) for own in chosen], device),
            subjects=to_device(rows[:, 0], device),
            objects=to_device(rows[:, 1], device),
            targets=to_device(rows[:, 2], device),
            supervised=to_device(np.flatnonzero(rows[:, 2] != IGNORED), device),
            related=to_device(_batch_wide(list(related), objects), device),
        )

    def _sample(self, sample: Sample, detected: _Detected | None) -> tuple[np.ndarray, np.ndarray]:
        """[p, 3] sampled (subject, object, predicate), and [k, 2] all related pairs."""
        rng = sample.random("pairs")
        if detected is None:
            foreground, related = sample.relations, sample.relations[:, :2]
            candidates = ~np.eye(len(sample.boxes), dtype=bool)
        else:
            foreground, related = self._matched(sample, detected, rng)
            is_object = detected.labels > 0
            candidates = _candidates(detected.boxes, self.require_overlap) & is_object[:, None] & is_object
        candidates[related[:, 0], related[:, 1]] = False
        foreground = rng.permutation(foreground)[: int(self.budget * self.positive_share)]
        background, room = np.argwhere(candidates), (self.budget - len(foreground)) * self.with_background
        if detected is not None and self.prefer_confident:
            background = background[_best(detected.scores[background].prod(1), 2 * room)]
        background = background[rng.permutation(len(background))[:room]]
        return np.vstack([foreground, np.pad(background, ((0, 0), (0, 1)))]), related

    def _matched(self, sample: Sample, detected: _Detected, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For each relation, up to `per_relation` pairs of matching detections, likelier the better they overlap."""
        overlap = box_ops.iou(sample.boxes[:, None], detected.boxes[None])  # [true, n]
        matches = (overlap > self.match_iou) & (sample.labels[:, None] == detected.labels)
        subjects, objects, predicates = sample.relations.T
        different = ~np.eye(len(detected.boxes), dtype=bool)
        relation, subject, object_ = np.nonzero(matches[subjects, :, None] & matches[objects, None, :] & different)
        weights = overlap[subjects[relation], subject] * overlap[objects[relation], object_]
        # Sorting by exponential draws over the weights is sampling without replacement.
        order = np.lexsort((rng.exponential(size=len(weights)) / weights, relation))
        kept = order[np.arange(len(order)) - np.searchsorted(relation, relation) < self.per_relation]
        rows = np.column_stack([subject, object_, predicates[relation]])
        return rows[kept], rows[:, :2]


@dataclass(frozen=True)
class InferencePairs:
    require_overlap: bool  # applies to detections alone
    limit: int  # keep the pairs with the most confident objects; 0 keeps all
    shortlist: int  # of those, keep the most promising; 0 keeps all

    def __call__(self, objects: Objects, related_share: Callable[[], Tensor]) -> Pairs:
        """`related_share` gives [N, L]: FREQ's foreground probability of each object with those of its image."""
        shares = by_image(related_share(), objects.segments.counts) if self.shortlist else None
        chosen = []
        for image, own in enumerate(_on_host(objects)):
            pairs = np.argwhere(_candidates(own.boxes, self.require_overlap and objects.class_boxes is not None))
            if len(pairs) > self.limit > 0:
                pairs = pairs[_best(own.scores[pairs].prod(1), self.limit)]
            if shares is not None and len(pairs) > self.shortlist:
                pairs = pairs[_best(promise(own.boxes, own.scores, shares[image], pairs), self.shortlist)]
            chosen.append(pairs)
        device = objects.boxes.device
        subjects, objects_ = (to_device(column, device) for column in _batch_wide(chosen, objects).T)
        return Pairs(Segments.of([len(own) for own in chosen], device), subjects, objects_)


ALL_PAIRS = InferencePairs(require_overlap=False, limit=0, shortlist=0)


def promise(boxes: np.ndarray, scores: np.ndarray, related_share: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """[p] a cheap guess at each pair's best triplet score. Overlap is the covered share of the smaller box."""
    subjects, objects = pairs.T
    overlap = box_ops.intersection(boxes[subjects], boxes[objects]) / box_ops.area(boxes)[pairs].min(1).clip(min=1)
    return scores[subjects] * scores[objects] * related_share[subjects, objects] * (overlap + 0.02)


def _candidates(boxes: np.ndarray, require_overlap: bool) -> np.ndarray:
    """[n, n] which ordered pairs may be chosen."""
    different = ~np.eye(len(boxes), dtype=bool)
    return different & (box_ops.intersection(boxes[:, None], boxes[None]) > 0) if require_overlap else different


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The rows of the highest scores, in their own order."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def _on_host(objects: Objects) -> Iterator[_Detected]:
    labels = objects.labels if objects.targets is None else objects.targets
    for rows in by_image(torch.column_stack([objects.boxes, objects.scores, labels]), objects.segments.counts):
        yield _Detected(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))


def _batch_wide(per_image: list[np.ndarray], objects: Objects) -> np.ndarray:
    """Join the images' rows, whose first two columns count objects within an image."""
    rows = np.concatenate(per_image)
    starts = np.cumsum([0, *objects.segments.counts[:-1]])
    rows[:, :2] += np.repeat(starts, [len(own) for own in per_image])[:, None]
    return rows
