"""A percept of nothing in particular, on which a relation model can be tried without running the perception."""

import math

import numpy as np
import torch

from maskrcnn_benchmark.modeling.perception.base import Percept, Perception
from maskrcnn_benchmark.modeling.perception.objects import annotated_objects, detected_objects
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.prediction import Detections

_SIDE = 64


def blank_percept(perception: Perception, task: Task) -> Percept:
    """One black image with two boxes, and zeros for whatever features this perception gives."""
    device, num_classes = perception.device, perception.spec.vocabulary.num_objects
    boxes = np.array([[0, 0, 40, 40], [20, 20, 60, 60]], np.float32)
    labels = np.ones(2, np.int64)
    pixels = torch.zeros(_SIDE, _SIDE, 3, dtype=torch.uint8)
    batch = Batch((Sample("blank", (_SIDE, _SIDE), pixels, boxes, labels, np.zeros((0, 3), np.int64)),))
    if task.boxes_given:
        objects = annotated_objects(batch, num_classes, device, with_labels=True)
    else:
        objects = detected_objects(batch, [Detections(boxes, labels, np.ones(2, np.float32))], num_classes, device)

    maps = box_features = None
    if perception.box_channels:
        box_features = torch.zeros(2, perception.box_channels, device=device)
    elif perception.map_channels:
        sides = [math.ceil(_SIDE * scale) for scale in perception.map_scales]
        levels = [torch.zeros(side, side, perception.map_channels, device=device) for side in sides]
        maps = Pyramid([levels], perception.map_scales)
    return Percept(objects, has_labels=True, maps=maps, pixels=[pixels], box_features=box_features)
