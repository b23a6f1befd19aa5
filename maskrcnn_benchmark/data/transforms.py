"""From an annotated image to a model's input."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image

from maskrcnn_benchmark.common.digests import data_digest, file_digest
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, first_of_each_pair
from maskrcnn_benchmark.structures.batch import IGNORED, Sample
from maskrcnn_benchmark.structures.prediction import Detections

PairPredicate = Literal["random", "rarest", "all"]


def resized_size(size: tuple[int, int], min_size: int, max_size: int) -> tuple[int, int]:
    """The width and height with a short side of `min_size`, or less if the long one would pass `max_size`."""
    short, long = sorted(size)
    new_short = max(1, min(min_size, box_ops.longest_short_side(short, long, max_size)))
    return size[0] * new_short // short, size[1] * new_short // short


def training_view(
    record: ImageRecord, rng: np.random.Generator, rule: PairPredicate = "random", counts: np.ndarray | None = None
) -> ImageRecord:
    """Drop empty boxes, and choose the predicates of each pair. The rule "rarest" needs their [R] `counts`."""
    boxes = box_ops.clip(record.boxes, *record.size)
    kept = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    relations = record.relations[kept[record.relations[:, :2]].all(1)]
    new_rows = np.cumsum(kept) - 1  # [N] of the boxes that are kept
    relations[:, :2] = new_rows[relations[:, :2]]
    record = replace(record, boxes=boxes[kept], labels=record.labels[kept])
    if rule == "all":
        return replace(record, relations=np.unique(relations, axis=0))

    # The first of each pair in a random order is an even draw. Ignored relations go behind all the others.
    sort_keys = rng.random(len(relations))
    if rule == "rarest":
        assert counts is not None
        sort_keys += counts[relations[:, 2]]
    sort_keys[relations[:, 2] == IGNORED] += np.floor(sort_keys.max(initial=0)) + 1
    return replace(record, relations=relations[first_of_each_pair(relations, sort_keys)])


@dataclass(frozen=True)
class UnreadFile:
    """The UnreadPixels of a record's file, at its own size."""

    record: ImageRecord
    is_photograph: bool
    is_mirrored: bool = False

    def exists(self) -> bool:
        return Path(self.record.file).is_file()

    def digest(self) -> str:
        record = self.record
        view = [record.size, record.annotated_as.value, self.is_photograph, self.is_mirrored]
        return data_digest([file_digest(Path(record.file)), view])

    def read(self) -> torch.Tensor:
        pixels = torch.from_numpy(np.array(read_image(self.record, self.is_photograph)))
        return pixels.flip(1) if self.is_mirrored else pixels

    def mirrored(self) -> "UnreadFile":
        return replace(self, is_mirrored=not self.is_mirrored)


@dataclass(frozen=True)
class Resize:
    """Reads an image, and brings it and its boxes to the size that the model works at."""

    min_sizes: tuple[int, ...]  # of the short side; training draws one for each image
    max_size: int  # of the long side
    reads_pixels: bool  # otherwise only the boxes are moved, and no file is opened
    of_photographs: bool = False  # the files are read as a viewer shows them, not as stored
    keeps_size: bool = False  # the perception resizes for each of its networks, and reads a file only if it needs to

    def size_of(self, record: ImageRecord, min_size: int) -> tuple[int, int]:
        if self.keeps_size:
            return record.size
        return resized_size(record.size, min_size, self.max_size)

    def __call__(
        self, record: ImageRecord, detections: Detections | None, min_size: int, image: Image.Image | None = None
    ) -> Sample:
        """The record's sample. `image`, if given, stands in for the record's file."""
        size = self.size_of(record, min_size)
        pixels = unread = None
        if self.keeps_size and image is None:
            unread = UnreadFile(record, self.of_photographs)
        elif self.reads_pixels or self.keeps_size:
            image = image or read_image(record, self.of_photographs)
            pixels = torch.from_numpy(np.array(image.resize(size, Image.Resampling.BILINEAR)))
        if detections is not None:
            detections = replace(detections, boxes=_moved(detections.boxes, record, size))
        boxes = _moved(record.boxes, record, size)
        return Sample(record.id, size, pixels, boxes, record.labels, record.relations, detections, unread=unread)


def _moved(boxes: np.ndarray, record: ImageRecord, size: tuple[int, int]) -> np.ndarray:
    """[N, 4] boxes of the record's image, clipped to it, in that image resized to `size`."""
    return box_ops.rescale(box_ops.clip(boxes, record.width, record.height), record.size, size)
