"""Choosing the pairs that a model scores at test time. It is done on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.devices import by_image, to_device
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Pairs, Segments
from maskrcnn_benchmark.structures.prediction import Detections


@dataclass(frozen=True)
class InferencePairs:
    require_overlap: bool  # applies to detections alone
    limit: int  # keep the pairs with the most confident objects; 0 keeps all
    shortlist: int  # of those, keep the most promising; 0 keeps all

    def __call__(self, objects: Objects, related_share: Callable[[Objects], Tensor]) -> Pairs:
        """`related_share` gives [N, L]: FREQ's foreground probability of each object with those of its image."""
        shares = by_image(related_share(objects), objects.segments.counts) if self.shortlist else None
        require_overlap = self.require_overlap and objects.are_detections
        chosen = []
        for image, found in enumerate(on_host(objects, objects.labels)):
            pairs = np.argwhere(allowed_pairs(found.boxes, require_overlap))
            if self.limit and len(pairs) > self.limit:
                pairs = pairs[best_rows(found.scores[pairs].prod(1), self.limit)]
            if shares is not None and len(pairs) > self.shortlist:
                pairs = pairs[best_rows(promise(found.boxes, found.scores, shares[image], pairs), self.shortlist)]
            chosen.append(pairs)
        return pairs_of(chosen, objects)


ALL_PAIRS = InferencePairs(require_overlap=False, limit=0, shortlist=0)


def promise(boxes: np.ndarray, scores: np.ndarray, related_share: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """[P] a cheap guess at each pair's best triplet score. Overlap is the covered share of the smaller box."""
    subjects, objects = pairs.T
    smaller_area = box_ops.area(boxes)[pairs].min(1).clip(min=1)
    overlap = box_ops.intersection(boxes[subjects], boxes[objects]) / smaller_area
    return scores[subjects] * scores[objects] * related_share[subjects, objects] * (overlap + 0.02)


def allowed_pairs(boxes: np.ndarray, require_overlap: bool) -> np.ndarray:
    """[N, N] which ordered pairs of one image's boxes may be chosen."""
    allowed = ~np.eye(len(boxes), dtype=bool)
    if require_overlap:
        allowed &= box_ops.intersection(boxes[:, None], boxes[None]) > 0
    return allowed


def best_rows(scores: np.ndarray, count: int) -> np.ndarray:
    """The rows of the `count` highest scores, in their own order."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def on_host(objects: Objects, labels: Tensor) -> list[Detections]:
    """Each image's boxes and scores, with these [N] labels."""
    table = torch.column_stack([objects.boxes, labels, objects.scores])  # one copy, so one wait for the device
    per_image = []
    for rows in by_image(table, objects.segments.counts):
        boxes, image_labels, scores = np.hsplit(rows, [4, 5])
        per_image.append(Detections(boxes, image_labels[:, 0].astype(np.int64), scores[:, 0]))
    return per_image


def pairs_of(per_image: Sequence[np.ndarray], objects: Objects) -> Pairs:
    """The batch's pairs, from each image's rows. Their first two columns count the objects of that image."""
    rows, device = joined_pairs(per_image, objects), objects.boxes.device
    segments = Segments.of([len(pairs) for pairs in per_image], device)
    return Pairs(segments, to_device(rows[:, 0], device), to_device(rows[:, 1], device))


def joined_pairs(per_image: Sequence[np.ndarray], objects: Objects) -> np.ndarray:
    """Join the images' rows. Their subject and object columns then count the objects of the whole batch."""
    rows = np.concatenate(per_image)
    first_objects = np.cumsum([0, *objects.segments.counts[:-1]])
    rows[:, :2] += np.repeat(first_objects, [len(pairs) for pairs in per_image])[:, None]
    return rows
