"""Random changes of a training image: DRM's strong augmentation, and DETR's crops."""

import math
from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps

from maskrcnn_benchmark.data.transforms import resized_size
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.batch import Sample
from maskrcnn_benchmark.structures.prediction import Detections

_COLOUR_CHANCE = 0.25  # of each change of colour
_MOVE_CHANCE = 0.3  # of each shift, each shear and the rotation
_ERASE_CHANCE = 0.5
_MAX_SHIFT = 0.1  # of the image's side
_MAX_ANGLE = math.radians(30)
_GREY = (125, 125, 125)
_CROP_CHANCE = 0.5
_SHORT_SIDES = (400, 500, 600)  # of the image from which a crop is cut
_CROP_SIDES = (384, 600)  # the least and the most


def augmented(sample: Sample, rng: np.random.Generator) -> Sample:
    """The sample at the same size, with other colours, shifts, shears, a rotation, and erased squares."""
    matrix = _random_move(sample.size, rng)
    pixels = None
    if sample.pixels is not None or sample.unread is not None:
        image = _recoloured(Image.fromarray(sample.read_pixels().numpy()), rng)
        # Pillow asks where each new pixel comes from.
        inverse = np.linalg.inv(matrix)[:2].ravel().tolist()
        image = image.transform(image.size, Image.Transform.AFFINE, inverse, Image.Resampling.BILINEAR, fillcolor=_GREY)
        pixels = torch.from_numpy(np.array(_erased(image, rng)))
    return _with_moved_boxes(sample, pixels, matrix)


def cropped(sample: Sample, max_size: int, rng: np.random.Generator) -> Sample:
    """Half of the time a random part of the sample, enlarged to the same short side."""
    if rng.random() >= _CROP_CHANCE:
        return sample
    size = np.array(sample.size)
    scale = rng.choice(_SHORT_SIDES) / size.min()
    least, most = _CROP_SIDES
    sides = np.minimum(size, rng.uniform(least, np.minimum(most, size * scale)) / scale)  # [2]
    corner = rng.uniform(0, size - sides)
    width, height = np.ceil(sides).astype(int).tolist()
    new_size = resized_size((width, height), min(sample.size), max_size)

    pixels = None
    if sample.pixels is not None or sample.unread is not None:
        part = (*corner, *np.minimum(size, corner + sides))
        image = Image.fromarray(sample.read_pixels().numpy()).resize(new_size, Image.Resampling.BILINEAR, part)
        pixels = torch.from_numpy(np.array(image))
    matrix = np.diag([*(new_size / sides), 1])
    matrix[:2, 2] = -corner * new_size / sides
    return _with_moved_boxes(replace(sample, size=new_size), pixels, matrix)


def _with_moved_boxes(sample: Sample, pixels: torch.Tensor | None, matrix: np.ndarray) -> Sample:
    """Boxes that leave the image are removed, with their relations."""
    detections = sample.detections
    if detections is not None:
        found, kept = _moved(detections.boxes, matrix, sample.size)
        detections = Detections(found[kept], detections.labels[kept], detections.scores[kept])
    boxes, kept = _moved(sample.boxes, matrix, sample.size)
    relations = sample.relations[kept[sample.relations[:, :2]].all(1)]
    relations[:, :2] = (np.cumsum(kept) - 1)[relations[:, :2]]
    return replace(
        sample,
        pixels=pixels,
        unread=None,
        boxes=boxes[kept],
        labels=sample.labels[kept],
        relations=relations,
        detections=detections,
    )


def _random_move(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """[3, 3] an affine map of the image's plane. Shears and the rotation are about its centre."""
    is_used = rng.random(5) < _MOVE_CHANCE
    shift_x, shift_y, shear_x, shear_y, turn = rng.uniform(-1, 1, 5) * is_used
    cos, sin = math.cos(turn * _MAX_ANGLE), math.sin(turn * _MAX_ANGLE)
    along_x = np.array([[1, math.tan(shear_x * _MAX_ANGLE)], [0, 1]])
    along_y = np.array([[1, 0], [math.tan(shear_y * _MAX_ANGLE), 1]])

    matrix = np.eye(3)
    matrix[:2, :2] = np.array([[cos, -sin], [sin, cos]]) @ along_y @ along_x
    centre = np.array(size) / 2
    matrix[:2, 2] = centre - matrix[:2, :2] @ centre + np.array([shift_x, shift_y]) * _MAX_SHIFT * size
    return matrix


def _moved(boxes: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """[N, 4] the box around each moved box, clipped, and [N] whether any of it is left in the image."""
    left, top, right, bottom = (boxes + np.array([0, 0, 1, 1])).T  # the last pixel ends 1 further on
    corners = np.array([[left, right, left, right], [top, top, bottom, bottom]]).transpose(2, 1, 0)  # [N, 4, 2]
    corners = corners @ matrix[:2, :2].T + matrix[:2, 2]
    moved = np.hstack([corners.min(1), corners.max(1) - 1]).astype(np.float32)
    moved = box_ops.clip(moved, *size)
    return moved, box_ops.sides(moved).min(1) > 1


def _recoloured(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    if rng.random() < _COLOUR_CHANCE:
        image = ImageOps.solarize(image, int(rng.integers(256)))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Sharpness):
        if rng.random() < _COLOUR_CHANCE:
            image = enhancer(image).enhance(rng.uniform(0.1, 1.9))
    return image


def _erased(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Perhaps with one to five grey squares, of up to a fifth of its short side."""
    if rng.random() < _ERASE_CHANCE:
        for _ in range(rng.integers(1, 6)):
            side = int(rng.uniform(0, 0.2) * min(image.size))
            left, top = (int(rng.integers(length - side + 1)) for length in image.size)
            image.paste(_GREY, (left, top, left + side, top + side))
    return image
