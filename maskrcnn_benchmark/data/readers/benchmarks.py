"""What the readers of the benchmarks share. Visual Genome, GQA-200 and PSG have no validation images of their own."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.image_checks import read_headers
from maskrcnn_benchmark.data.readers.problems import split_of
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

T = TypeVar("T")
VALIDATION_IMAGES = 5000  # by default


@dataclass(frozen=True)
class Annotations:
    """A benchmark's file. Its boxes are not yet clipped, and each `file` is relative to the folder of images."""

    vocabulary: Vocabulary
    records: list[ImageRecord]
    test_ids: frozenset[str] = frozenset()  # if it holds training and test images together
    passed_over: dict[str, int] = field(default_factory=dict)  # what the benchmark leaves out: how many, by kind


def part_of_training(images: list[T], part: str, num_val: int) -> list[T]:
    """The "val" part is the first `num_val` of the training images, and "train" the others."""
    if num_val >= len(images):
        logger.warning(f"Only {len(images):,} images for training and validation: a fifth validate, not {num_val:,}")
        num_val = max(1, len(images) // 5)
    return images[:num_val] if part == "val" else images[num_val:]


def clipped(record: ImageRecord) -> ImageRecord:
    return replace(record, boxes=box_ops.clip(record.boxes, *record.size))


def benchmark_split(
    name: str, vocabulary: Vocabulary, records: list[ImageRecord], image_folder: Path, opens_images: bool
) -> Split:
    """The split of these records. If the job `opens_images`, a file's own size goes before the recorded one."""
    folder = image_folder.absolute()
    located = [replace(record, file=f"{folder}/{record.file}", annotated_as=View.STORED) for record in records]
    if opens_images:
        for row, header in enumerate(read_headers([record.file for record in located])):
            if not isinstance(header, InputError):  # whatever needs its pixels reports that
                width, height = header.size_in(View.STORED)
                located[row] = replace(located[row], width=width, height=height)
    return split_of(name, vocabulary, [clipped(record) for record in located])
