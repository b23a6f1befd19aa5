"""Objects and pairs, flat over a batch of B images: N objects in all, and P pairs that index them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.devices import to_device


@dataclass(frozen=True)
class Segments:
    """Which image each row of a flat tensor belongs to. Rows of one image are adjacent."""

    counts: tuple[int, ...]  # the number of rows in each of the B images
    image: Tensor  # [K] the image of each of the K rows
    slot: Tensor  # [K] each row's place within its image

    @classmethod
    def of(cls, counts: Sequence[int], device: torch.device) -> "Segments":
        image = np.repeat(np.arange(len(counts)), counts)
        first_rows = np.cumsum([0, *counts])
        slot = np.arange(len(image)) - first_rows[image]
        return cls(tuple(counts), to_device(image, device), to_device(slot, device))

    @property
    def width(self) -> int:
        """L: the padded length. Never 0, so that reductions over it are defined."""
        return max(1, *self.counts)

    def pad(self, rows: Tensor, value: float = 0) -> Tensor:
        """[K, ...] to [B, L, ...]: each image's rows, filled up with `value`."""
        padded = rows.new_full((len(self.counts) * self.width, *rows.shape[1:]), value)
        return padded.index_copy(0, self.image * self.width + self.slot, rows).unflatten(0, (-1, self.width))

    def unpad(self, padded: Tensor) -> Tensor:
        """[B, L, ...] to [K, ...]: the reverse of `pad`."""
        return padded.flatten(0, 1).index_select(0, self.image * self.width + self.slot)

    def mask(self) -> Tensor:
        """[B, L], true where a row is real."""
        return self.pad(torch.ones_like(self.image, dtype=torch.bool))


@dataclass(frozen=True)
class Objects:
    """The objects of all the images of a batch: given boxes, or detections."""

    segments: Segments  # the image of each object
    boxes: Tensor  # [N, 4] float32, in the resized image
    image_sizes: Tensor  # [N, 2] width and height of each object's image
    logits: Tensor  # [N, C] the detector's. They are +-1000 in PredCls, so take their softmax
    labels: Tensor  # [N] the detector's; the given ones in PredCls
    scores: Tensor  # [N] confidence in those labels
    class_boxes: Tensor | None = None  # [N, C, 4] in SGDet: the box regressed for each class
    proposals: Tensor | None = None  # [N, 4] Faster R-CNN's boxes before regression, on which targets are judged
    targets: Tensor | None = None  # [N] in training: true labels, 0 for a detection that matches nothing
    draws: Tensor | None = None  # [N] in training: uniform numbers that follow from the seed, step and image
    keeps_labels: bool = False  # a caller gave the labels and scores, so the head's own choice does not count
    late_nms_results: list[tuple[Tensor, float, Tensor]] = field(default_factory=list, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def are_detections(self) -> bool:
        """Whether the boxes were detected, and not given."""
        return self.class_boxes is not None


@dataclass(frozen=True)
class Pairs:
    """The ordered pairs of objects, over a batch, for which a head predicts predicates."""

    segments: Segments  # the image of each pair
    subjects: Tensor  # [P] each pair's subject, as a row of Objects
    objects: Tensor  # [P] each pair's object, likewise
    targets: Tensor | None = None  # [P] in training: predicates; 0 for background, or IGNORED, which is -1
    supervised: Tensor | None = None  # [K] in training: the K rows that are not IGNORED
    related: Tensor | None = None  # [K, 2] in training: all K related pairs of objects, sampled or not
    draws: Tensor | None = None  # [P] in training: uniform numbers that follow from the seed, step and image

    def __len__(self) -> int:
        return len(self.subjects)

    def of_subject(self, per_object: Tensor) -> Tensor:
        """[N, ...] to [P, ...]: the row of each pair's subject."""
        return per_object.index_select(0, self.subjects)

    def of_object(self, per_object: Tensor) -> Tensor:
        """[N, ...] to [P, ...]: the row of each pair's object."""
        return per_object.index_select(0, self.objects)

    def rows(self, index: Tensor) -> "Pairs":
        """Only the pairs in the [K] `index`, in which the images must keep their order."""
        images = self.segments.image[index]
        counts = torch.bincount(images, minlength=len(self.segments.counts)).tolist()
        targets = None if self.targets is None else self.targets[index]
        return Pairs(
            segments=Segments.of(counts, images.device),
            subjects=self.subjects[index],
            objects=self.objects[index],
            targets=targets,
            supervised=None if targets is None else (targets >= 0).nonzero()[:, 0],
            related=self.related,
            draws=None if self.draws is None else self.draws[index],
        )

    def ranked_triplets(self, predicate_scores: Tensor, object_scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[P, 3] subject row, best predicate and object row, best first; their [P] scores and their predicates' [P]."""
        best, columns = predicate_scores[:, 1:].max(1)
        scores = self.of_subject(object_scores) * self.of_object(object_scores) * best
        order = scores.argsort(descending=True)
        return torch.stack([self.subjects, columns + 1, self.objects], 1)[order], scores[order], best[order]

    def within_images(self, objects: Objects) -> Tensor:
        """[P, 2] the subject and the object, counted from their image's first."""
        return torch.stack([self.of_subject(objects.segments.slot), self.of_object(objects.segments.slot)], 1)
