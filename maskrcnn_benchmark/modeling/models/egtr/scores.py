"""From EGTR's logits to what a scorer reads, and from the scores to predictions."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import by_image, to_device
from maskrcnn_benchmark.modeling.layers.labels import single_label_logits
from maskrcnn_benchmark.modeling.perception.per_object.trunk import corners
from maskrcnn_benchmark.structures.objects import Objects, Pairs, Segments
from maskrcnn_benchmark.structures.outputs import RelationOutput
from maskrcnn_benchmark.structures.prediction import Prediction


@dataclass(frozen=True)
class SigmoidOutput(RelationOutput):
    """Each predicate has a sigmoid of its own, which is multiplied by that of the pair's being related at all.

    `predicate_logits` are the logs of those products, so that their softmax differs from them by a factor alone.
    """

    relation_logits: Tensor = field(kw_only=True)  # [P, R - 1]
    connectivity: Tensor = field(kw_only=True)  # [P, 1]

    def probabilities(self, shift: Tensor | None = None) -> Tensor:
        logits = self.relation_logits if shift is None else self.relation_logits + shift[1:]
        return torch.cat([(-self.connectivity).sigmoid(), logits.sigmoid() * self.connectivity.sigmoid()], 1)


def in_pixels(boxes: Tensor, sizes: Tensor, clips: bool) -> Tensor:
    """From [B, N, 4] centres and sizes, as shares of images of [B, 2] widths and heights, to corners."""
    sizes = sizes.repeat(1, 2)[:, None]
    boxes = corners(boxes) * sizes
    return torch.minimum(boxes.clamp(min=0), sizes - 1) if clips else boxes


def relation_output(
    boxes: Tensor, labels: Tensor, scores: Tensor, sizes: Tensor, logits: Tensor, connectivity: Tensor, num_classes: int
) -> SigmoidOutput:
    """For all pairs of two different queries. The objects are [B, N, ...], and the logits are [B, N, N, ...]."""
    num_images, count = labels.shape
    device = labels.device
    objects = Objects(
        segments=Segments.of([count] * num_images, device),
        boxes=boxes.flatten(0, 1),
        image_sizes=sizes.repeat_interleave(count, 0),
        logits=single_label_logits(labels.flatten(), scores.flatten(), num_classes),
        labels=labels.flatten(),
        scores=scores.flatten(),
    )
    subjects, others = to_device(np.stack(np.nonzero(~np.eye(count, dtype=bool))), device)
    first_rows = torch.arange(num_images, device=device)[:, None] * count
    segments = Segments.of([len(subjects)] * num_images, device)
    pairs = Pairs(segments, (first_rows + subjects).flatten(), (first_rows + others).flatten())

    logits, connectivity = (each[:, subjects, others].flatten(0, 1) for each in (logits, connectivity[..., None]))
    log_scores = torch.cat([F.logsigmoid(-connectivity), F.logsigmoid(logits) + F.logsigmoid(connectivity)], 1)
    return SigmoidOutput(
        predicate_logits=log_scores,
        pair_features=logits[:, :0],
        visual=log_scores,
        frequency=None,
        embedding=None,
        objects=objects,
        pairs=pairs,
        labels=objects.labels,
        object_logits=objects.logits,
        relation_logits=logits,
        connectivity=connectivity,
    )


def predictions(output: RelationOutput, predicate_scores: Tensor) -> list[Prediction]:
    """There is no threshold and no NMS: every query is an object."""
    objects, pairs = output.objects, output.pairs
    of_objects = [by_image(rows, objects.segments.counts) for rows in (objects.boxes, objects.labels, objects.scores)]
    of_pairs = [by_image(rows, pairs.segments.counts) for rows in (pairs.within_images(objects), predicate_scores)]
    return [Prediction(*arrays) for arrays in zip(*of_objects, *of_pairs, strict=True)]
