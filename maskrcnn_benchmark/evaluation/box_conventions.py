"""What the four numbers of a predicted box mean, and whether a file fits another reading better."""

import itertools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.evaluation.matching import MATCH_IOU
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord

logger = logging.getLogger(__name__)

ORDERS = ("xyxy", "yxyx", "xywh", "cxcywh")
PIXELS = 0.0  # as a scale
_COMMON_SCALES = (PIXELS, 1000, 1, 100, 448, 512)
IMAGES_COMPARED = 200

Sample = Sequence[tuple[ImageRecord, np.ndarray]]  # images, each with its [N, 4] boxes as they were written


@dataclass(frozen=True)
class BoxConvention:
    """What the user has not stated is None. It is then taken as corners in pixels, or in fractions up to 1."""

    scale: float | None = None  # the number that stands for the image's whole width or height
    order: str | None = None

    def to_pixels(self, boxes: np.ndarray, size: tuple[int, int], may_be_fractions: bool = True) -> np.ndarray:
        """[N, 4] corners in an image of this (width, height)."""
        scale = self.scale
        if scale is None and may_be_fractions and min(size) > 8 and abs(boxes).max(initial=0) <= 1.05:
            scale = 1
        if self.order == "yxyx":
            boxes = boxes[:, [1, 0, 3, 2]]
        elif self.order in ("xywh", "cxcywh"):
            starts = boxes[:, :2] - boxes[:, 2:] / 2 if self.order == "cxcywh" else boxes[:, :2]
            boxes = np.hstack([starts, starts + boxes[:, 2:]])
        return boxes * np.tile(size, 2) / scale if scale else boxes

    def check_fits(self, sample: Sample) -> None:
        """Refuse where an unstated part is in doubt, since a good model's figures would be near 0."""
        scales = _COMMON_SCALES if self.scale is None else [self.scale]
        if doubt := self._better_fit(sample, scales, [self.order] if self.order else ORDERS):
            raise InputError(f"{doubt}. Give these options, to say what the model has written")
        if self != BoxConvention() and (doubt := self._better_fit(sample, _COMMON_SCALES, ORDERS)):
            logger.warning(f"Check the options: {doubt}")
        is_outside = [self._is_outside(record, boxes) for record, boxes in sample]
        if self.scale is None and sum(is_outside) > max(1, len(sample) / 4):
            raise InputError(
                f"in {sum(is_outside)} of {len(sample)} answers, boxes reach well outside the image. "
                "Give --box-scale: pixels, or the number that stands for the image's whole width and height"
            )

    def _better_fit(self, sample: Sample, scales: Sequence[float], orders: Sequence[str]) -> str:
        """Words that name one of these other readings, if it fits far better."""
        others = [BoxConvention(*each) for each in itertools.product(scales, orders)]
        total, found = sum(len(boxes) for _, boxes in sample), self._found(sample)
        best = max(others, key=lambda other: other._found(sample))
        if best._found(sample) < max(total / 10, found + 2 + 3 * math.sqrt(found)):
            return ""
        taken = BoxConvention(self.scale or PIXELS, self.order or ORDERS[0])
        return f"of {total:,} boxes, {best._found(sample):,} lie on a true one with {best}, and {found:,} with {taken}"

    def _found(self, sample: Sample) -> int:
        """How many boxes lie on a true one, whatever its class."""
        overlaps = (box_ops.iou(self.to_pixels(boxes, image.size)[:, None], image.boxes) for image, boxes in sample)
        return sum(int((overlap >= MATCH_IOU).any(1).sum()) for overlap in overlaps)

    def _is_outside(self, record: ImageRecord, boxes: np.ndarray) -> bool:
        return bool((self.to_pixels(boxes, record.size)[:, 2:] > 1.2 * np.array(record.size)).any())

    def __str__(self) -> str:
        scale = f"{self.scale:g}" if self.scale else "pixels"
        return f"--box-scale {scale} --box-order {self.order}"
