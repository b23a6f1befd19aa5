"""The upright box around a shape that was drawn in a labelling tool. All is in pixels, and angles are clockwise."""

import math

import numpy as np

from maskrcnn_benchmark.common.faults import MisfitBoxes
from maskrcnn_benchmark.data.readers.images import Size


def rectangle_corners(start: np.ndarray, sides: np.ndarray, degrees: float, pivot: np.ndarray) -> np.ndarray:
    """[4, 2] the corners of a rectangle that was turned about the `pivot`. `start` was its top left corner."""
    corners = start + sides * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    return pivot + (corners - pivot) @ _rotation(degrees)


def ellipse_extremes(centre: np.ndarray, radii: np.ndarray, degrees: float) -> np.ndarray:
    """[2, 2] the least and the greatest x and y of an ellipse that was turned about its centre."""
    half_axes = np.diag(radii) @ _rotation(degrees)  # [2, 2] one in each row
    reach = np.linalg.norm(half_axes, axis=0)
    return np.stack([centre - reach, centre + reach])


def box_around(points: np.ndarray, size: Size) -> list[float]:
    """x, y, w, h of the box around [K, 2] points, within an image of this size."""
    lowest, highest = points.min(0) / size, points.max(0) / size  # as fractions of the image
    if (lowest > 1).any() or (highest < 0).any() or (lowest < -1).any() or (highest > 2).any():
        raise MisfitBoxes(f"lies outside the {size[0]}x{size[1]} image")
    inside = points.clip(0, size).round(2)
    start, end = inside.min(0), inside.max(0)
    return [*start, *(end - start)]


def _rotation(degrees: float) -> np.ndarray:
    """[2, 2] for points in rows, with y pointing down."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]])
