"""Box arithmetic on NumPy arrays and torch tensors alike.

A box is (x1, y1, x2, y2) in the last axis. Both corners are inside it, so its width is x2 - x1 + 1.
Functions of two boxes broadcast: `iou(a[:, None], b[None])` compares all with all.
"""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")


def _library(boxes: Any) -> Any:
    if isinstance(boxes, np.ndarray):
        return np
    import torch  # scoring files needs no torch

    return torch


def sides(boxes: Array) -> Array:
    """[..., 2] width and height."""
    return boxes[..., 2:] - boxes[..., :2] + 1


def area(boxes: Array) -> Array:
    size = sides(boxes)
    return size[..., 0] * size[..., 1]


def enclosing(a: Array, b: Array) -> Array:
    """The smallest box that holds both."""
    lib = _library(a)
    return lib.concatenate([lib.minimum(a[..., :2], b[..., :2]), lib.maximum(a[..., 2:], b[..., 2:])], -1)


def shared(a: Array, b: Array) -> Array:
    """The box that both cover. Its corners are crossed where they are apart."""
    lib = _library(a)
    return lib.concatenate([lib.maximum(a[..., :2], b[..., :2]), lib.minimum(a[..., 2:], b[..., 2:])], -1)


def intersection(a: Array, b: Array) -> Array:
    """[...] the area that both boxes cover."""
    lib = _library(a)
    width = lib.minimum(a[..., 2], b[..., 2]) - lib.maximum(a[..., 0], b[..., 0]) + 1
    height = lib.minimum(a[..., 3], b[..., 3]) - lib.maximum(a[..., 1], b[..., 1]) + 1
    return width.clip(min=0) * height.clip(min=0)


def iou(a: Array, b: Array) -> Array:
    """[...] the intersection over union of [..., 4] boxes, row by row."""
    overlap = intersection(a, b)
    union = area(a) + area(b) - overlap
    # Regression can cross a box's corners; two such boxes have no area and overlap by 0.
    return overlap / union.clip(min=1e-12)


def clip(boxes: Array, width: int, height: int) -> Array:
    """The same boxes with their corners moved inside the image."""
    x1 = boxes[..., 0].clip(0, width - 1)
    y1 = boxes[..., 1].clip(0, height - 1)
    x2 = boxes[..., 2].clip(0, width - 1)
    y2 = boxes[..., 3].clip(0, height - 1)
    return _library(boxes).stack([x1, y1, x2, y2], -1)


def mirror(boxes: Array, width: int) -> Array:
    """The same boxes in the image flipped from left to right."""
    x1, y1, x2, y2 = boxes[..., 0], boxes[..., 1], boxes[..., 2], boxes[..., 3]
    return _library(boxes).stack([width - 1 - x2, y1, width - 1 - x1, y2], -1)


def longest_short_side(short: Any, long: Any, max_size: int) -> Any:
    """An image's short side once its long one is `max_size`. A half goes to the even number, as with `round`.

    It has no branch, so that it also takes tensors, and the symbolic sizes of an export.
    """
    is_odd = (max_size * short // long) % 2
    return (2 * max_size * short + long - 1 + is_odd) // (2 * long)


def rescale(boxes: np.ndarray, size: tuple[int, int], new_size: tuple[int, int]) -> np.ndarray:
    """Move boxes from an image of one (width, height) to the same image at another."""
    x_ratio = new_size[0] / size[0]
    y_ratio = new_size[1] / size[1]
    return boxes * np.array([x_ratio, y_ratio, x_ratio, y_ratio], dtype=boxes.dtype)
