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
    boxes = objects.boxes
    sides = box_ops.sides(boxes)
    centres = boxes[:, :2] + sides / 2
    lengths = torch.cat([sides, centres, boxes], 1) / objects.image_sizes.repeat(1, 4)
    area = (sides / objects.image_sizes).prod(1, keepdim=True)
    return torch.cat([lengths, area], 1)


def _corners_centre_sides(boxes: Tensor) -> Tensor:
    """[K, 4] boxes to [K, 8]."""
    sides = box_ops.sides(boxes)
    return torch.cat([boxes, boxes[:, :2] + sides / 2, sides], 1)


def corner_code(objects: Objects, pairs: Pairs) -> Tensor:
    """[P, 32] corners, centre and sides of the subject, the object, their union and their intersection.

    The last two add 1 to sides that are already normalised. Published weights expect that.
    """
    longer_side = objects.image_sizes.amax(1, keepdim=True).clamp(min=100)
    codes = _corners_centre_sides(objects.boxes) / longer_side
    subject_codes = pairs.of_subject(codes)
    object_codes = pairs.of_object(codes)

    subject_boxes = subject_codes[:, :4]
    object_boxes = object_codes[:, :4]
    union = box_ops.enclosing(subject_boxes, object_boxes)
    intersection = box_ops.shared(subject_boxes, object_boxes)
    intersects = (intersection[:, 2:] >= intersection[:, :2]).all(1, keepdim=True)
    union_codes = _corners_centre_sides(union)
    intersection_codes = _corners_centre_sides(intersection) * intersects
    return torch.cat([subject_codes, object_codes, union_codes, intersection_codes], 1)


def layout_code(objects: Objects, pairs: Pairs) -> Tensor:
    """[P, 33] both box codes, and how the boxes lie to each other, whatever their size."""
    subject_boxes = pairs.of_subject(objects.boxes)
    object_boxes = pairs.of_object(objects.boxes)
    subject_sides = box_ops.sides(subject_boxes).clamp(min=1)
    object_sides = box_ops.sides(object_boxes).clamp(min=1)
    union = box_ops.enclosing(subject_boxes, object_boxes)
    union_origin = union[:, :2].repeat(1, 2)
    union_sides = box_ops.sides(union).clamp(min=1).repeat(1, 2)

    centre_shift = object_boxes[:, :2] + object_sides / 2 - subject_boxes[:, :2] - subject_sides / 2
    offset = centre_shift / (subject_sides + object_sides)
    intersection = box_ops.intersection(subject_boxes, object_boxes)
    codes = box_code(objects)
    parts = [
        pairs.of_subject(codes),  # [P, 9]
        pairs.of_object(codes),
        (subject_boxes - union_origin) / union_sides,  # [P, 4] corners within the union
        (object_boxes - union_origin) / union_sides,
        (2 * offset).asinh(),  # [P, 2]
        (object_sides / subject_sides).log(),
        box_ops.iou(subject_boxes, object_boxes),  # [P]
        intersection / subject_sides.prod(1),
        intersection / object_sides.prod(1),
    ]
    return torch.column_stack(parts)
