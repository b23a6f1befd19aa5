"""From an annotated image to a model's input."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.batch import IGNORED, Sample
from maskrcnn_benchmark.structures.prediction import Detections


def resized_size(size: tuple[int, int], min_size: int, max_size: int) -> tuple[int, int]:
    short, long = sorted(size)
    if long / short * min_size > max_size:
        min_size = max(1, round(max_size * short / long))
    new_long = int(min_size * long / short)
    return (min_size, new_long) if size[0] < size[1] else (new_long, min_size)


def training_view(record: ImageRecord, rng: np.random.Generator) -> ImageRecord:
    """Drop empty boxes and draw one predicate for each pair."""
    boxes = box_ops.clip(record.boxes, *record.size)
    kept = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    relations = record.relations[kept[record.relations[:, :2]].all(1)]
    relations[:, :2] = (np.cumsum(kept) - 1)[relations[:, :2]]
    # The first of each pair in a random order is an even draw; one that is not ignored goes first.
    relations = relations[np.argsort(rng.random(len(relations)) + (relations[:, 2] == IGNORED))]
    _, first = np.unique(relations[:, 0] * len(boxes) + relations[:, 1], return_index=True)
    return replace(record, boxes=boxes[kept], labels=record.labels[kept], relations=relations[first])


@dataclass(frozen=True)
class Resize:
    min_sizes: tuple[int, ...]  # training draws one for each image
    max_size: int
    reads_pixels: bool
    of_photographs: bool = False  # the files are read as a viewer shows them, not as stored

    def size_of(self, record: ImageRecord, min_size: int) -> tuple[int, int]:
        return resized_size(record.size, min_size, self.max_size)

    def __call__(
        self, record: ImageRecord, detections: Detections | None, min_size: int, image: Image.Image | None = None
    ) -> Sample:
        """`image` stands in for the record's file."""
        size = self.size_of(record, min_size)

        def moved(boxes: np.ndarray) -> np.ndarray:
            return box_ops.rescale(box_ops.clip(boxes, *record.size), record.size, size)

        pixels = None
        if self.reads_pixels:
            image = image or read_image(record, self.of_photographs)
            pixels = torch.from_numpy(np.array(image.resize(size, Image.Resampling.BILINEAR)))
        if detections is not None:
            detections = replace(detections, boxes=moved(detections.boxes))
        return Sample(record.id, size, pixels, moved(record.boxes), record.labels, record.relations, detections)
