"""Numbers that describe where boxes are."""

import torch
from torch import Tensor

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Pairs

BOX_CODE_DIM = 9
CORNER_CODE_DIM = 32
LAYOUT_CODE_DIM = 33


def box_code(objects: Objects) -> Tensor:
    """[N, 9] w, h, cx, cy, x1, y1, x2, y2 and area, as shares of the image."""
    boxes, size = objects.boxes, objects.image_sizes
    sides = box_ops.sides(boxes)
    lengths = torch.cat([sides, boxes[:, :2] + sides / 2, boxes], 1) / size.repeat(1, 4)
    return torch.cat([lengths, (sides / size).prod(1, keepdim=True)], 1)


def corner_code(objects: Objects, pairs: Pairs) -> Tensor:
    """[P, 32] corners, centre and sides of the subject, the object, their union and their intersection.

    The last two add 1 to sides that are already normalised. Published weights expect that.
    """

    def described(boxes: Tensor) -> Tensor:
        sides = box_ops.sides(boxes)
        return torch.cat([boxes, boxes[:, :2] + sides / 2, sides], 1)

    own = described(objects.boxes) / objects.image_sizes.amax(1, keepdim=True).clamp(min=100)
    subject, object_ = pairs.of_subject(own), pairs.of_object(own)
    union, common = box_ops.enclosing(subject[:, :4], object_[:, :4]), box_ops.shared(subject[:, :4], object_[:, :4])
    meet = (common[:, 2:] >= common[:, :2]).all(1, keepdim=True)
    return torch.cat([subject, object_, described(union), described(common) * meet], 1)


def layout_code(objects: Objects, pairs: Pairs) -> Tensor:
    """[P, 33] both box codes, and how the boxes lie to each other, whatever their size."""
    subject, object_ = pairs.of_subject(objects.boxes), pairs.of_object(objects.boxes)
    subject_sides, object_sides = box_ops.sides(subject).clamp(min=1), box_ops.sides(object_).clamp(min=1)
    union = box_ops.enclosing(subject, object_)
    origin, extent = union[:, :2].repeat(1, 2), box_ops.sides(union).clamp(min=1).repeat(1, 2)
    offset = (object_[:, :2] + object_sides / 2 - subject[:, :2] - subject_sides / 2) / (subject_sides + object_sides)
    common = box_ops.intersection(subject, object_)
    overlaps = [box_ops.iou(subject, object_), common / subject_sides.prod(1), common / object_sides.prod(1)]
    code = box_code(objects)
    parts = [pairs.of_subject(code), pairs.of_object(code), (subject - origin) / extent, (object_ - origin) / extent]
    return torch.cat([*parts, (2 * offset).asinh(), (object_sides / subject_sides).log(), torch.stack(overlaps, 1)], 1)
