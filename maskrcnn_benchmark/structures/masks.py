"""Masks as COCO's run-length codes. pycocotools does the arithmetic."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.common.faults import DamagedFile

Mask = dict[str, Any]  # {"size": [height, width], "counts": the lengths of its runs, column by column, as text}


def coco() -> ModuleType:
    return import_extra("pycocotools.mask", "masks", "Work on masks")


def of_pixels(is_inside: np.ndarray) -> Mask:
    """The code of [H, W] booleans, which are copied unless they are stored column by column."""
    mask = coco().encode(np.asfortranarray(is_inside).view(np.uint8))
    return mask | {"counts": mask["counts"].decode()}


def of_segments(image: Any, folder: Path) -> list[Mask]:
    """The mask of each of an image's `segments_info`, from the panoptic PNG that it names."""
    segments = parsing.required_list(image, "segments_info")
    segment_ids = parsing.whole_numbers([parsing.required(segment, "id") for segment in segments], "id")
    file = panoptic_file(image, folder)
    try:
        with Image.open(file) as png:
            colours = np.asarray(png.convert("RGB").transpose(Image.Transpose.TRANSPOSE), np.int32)  # [W, H, 3]
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DamagedFile(f"{file}: cannot be read: {error}") from None
    ids = (colours[..., 0] + 256 * colours[..., 1] + 65_536 * colours[..., 2]).T  # [H, W], stored column by column
    return [of_pixels(ids == segment_id) for segment_id in segment_ids.tolist()]


def panoptic_file(image: Any, folder: Path) -> Path:
    return folder / parsing.file_path(parsing.required(image, "pan_seg_file_name"), "pan_seg_file_name")


def checked(masks: Any, count: int, size: tuple[int, int]) -> list[Mask]:
    """The `count` masks of a user's file, for an image of this (width, height). pycocotools trusts what it is given."""
    masks = [] if masks is None else masks
    if not isinstance(masks, list) or len(masks) != count or not all(isinstance(mask, dict) for mask in masks):
        raise InputError(f"""needs 'masks': {{"size": ..., "counts": ...}} for each of its {count} boxes""")
    width, height = size
    codes = []
    for row, mask in enumerate(masks):
        if mask.get("size") != [height, width]:
            raise InputError(f"mask {row} has the size {mask.get('size')}, and the image has [{height}, {width}]")
        runs = _runs(mask)
        if runs.min(initial=0) < 0 or runs.sum() != width * height:
            raise InputError(f"the 'counts' of mask {row} are no run-length code of {width * height:,} pixels")
        codes.append(_coded(runs, height, width))
    return codes


def _runs(mask: Mask) -> np.ndarray:
    """The lengths of the runs, of which the first is outside the mask. A text that is no code has none."""
    counts = parsing.required(mask, "counts")
    if not isinstance(counts, str | bytes):
        return parsing.whole_numbers(counts, "counts")
    text = counts.encode(errors="replace") if isinstance(counts, str) else counts
    # A character holds 5 bits of a signed number, and a sixth that says whether the number goes on.
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] > 31:
        return np.zeros(0, np.int64)
    lasts = np.flatnonzero(codes < 32)
    firsts = np.append(0, lasts[:-1] + 1)
    shifts = 5 * (np.arange(len(codes)) - np.repeat(firsts, lasts - firsts + 1))
    digits = codes & 31
    digits[lasts] -= 2 * (digits[lasts] & 16)
    runs = np.add.reduceat(digits << shifts, firsts)
    for first in (1, 2):  # from the fourth on, a number is the difference from the run two places earlier
        runs[first::2] = runs[first::2].cumsum()
    return runs


def _coded(runs: np.ndarray, height: int, width: int) -> Mask:
    return coco().frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)


def iou(first: Sequence[Mask], second: Sequence[Mask]) -> np.ndarray:
    """[first, second] shared pixels over pixels in either."""
    if not first or not second:
        return np.zeros((len(first), len(second)))
    return coco().iou(list(first), list(second), [False] * len(second))


def union(first: Mask, second: Mask) -> Mask:
    return coco().merge([first, second])


def without(mask: Mask, other: Mask) -> Mask:
    """The pixels of `mask` that `other` lacks."""
    runs = _runs(other)
    outside_other = _coded(np.append(0, runs) if runs[0] else runs[1:], *mask["size"])
    return coco().merge([mask, outside_other], intersect=True)


def as_stencil(mask: Mask, size: tuple[int, int]) -> Image.Image:
    """A grey image of this (width, height), which is white inside the mask."""
    height, width = mask["size"]
    runs = _runs(mask)
    columns = np.repeat((np.arange(len(runs)) % 2 * 255).astype(np.uint8), runs).reshape(width, height)
    return Image.fromarray(columns).resize(size[::-1], Image.Resampling.NEAREST).transpose(Image.Transpose.TRANSPOSE)


def area(mask: Mask) -> int:
    return int(coco().area(mask))


def boxes_around(masks: Sequence[Mask]) -> np.ndarray:
    """[N, 4] with the far corner outside the mask, as PSG has it."""
    boxes = np.array([coco().toBbox(mask) for mask in masks]).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes
