# Put this file in the folder where you ran `sgg demo`, with my_perception.yaml, and run:
#   sgg train --config-file my_perception.yaml
"""Finds the demo's shapes as blobs of one colour, and gives their pixels as features.

Without `feature_maps` and the two `map_` attributes, the features are those that MODEL.BACKBONE.CONV_BODY names, such
as `none` or `timm/NAME`. Without `detect` and `finds_boxes`, a perception supplies features alone.
"""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import masks_to_boxes

from maskrcnn_benchmark.extend import PERCEPTIONS, Batch, Count, Detections, Perception, PerceptionSpec, Pyramid

# The share of its box that each shape fills.
FILL = {"square": 1.0, "disc": 0.79, "arch": 0.74, "hourglass": 0.6, "triangle": 0.5}


def blobs(mask: Tensor) -> Tensor:
    """[K, H, W] the connected parts of an [H, W] mask. The largest pixel number spreads through each."""
    numbers = torch.arange(1.0, mask.numel() + 1).view_as(mask) * mask
    previous = None
    while previous is None or not numbers.equal(previous):
        previous = numbers
        numbers = F.max_pool2d(numbers[None], 3, stride=1, padding=1)[0] * mask
    return numbers == numbers[mask].unique()[:, None, None]


@PERCEPTIONS.register("blobs")
class Blobs(Perception):
    finds_boxes = True

    def __init__(self, spec: PerceptionSpec, *, min_pixels: Count = 30):
        super().__init__(spec)
        self.min_pixels = min_pixels
        self.fills = [FILL[name] for name in spec.vocabulary.objects]
        self.map_channels, self.map_scales = 3, (1.0,)

    def feature_maps(self, batch: Batch) -> Pyramid:
        images = [sample.pixels.to(self.device) / 255 for sample in batch.samples]  # each [H, W, 3]
        return Pyramid([[image] for image in images], self.map_scales)

    def detect(self, batch: Batch, maps: Pyramid | None) -> list[Detections]:
        return [self.detect_in(sample.pixels) for sample in batch.samples]

    def detect_in(self, pixels: Tensor) -> Detections:
        bright = pixels.amax(2) > 100
        masks = torch.cat([blobs((pixels == colour).all(2)) for colour in pixels[bright].unique(dim=0)])
        masks = masks[masks.sum((1, 2)) >= self.min_pixels]  # [N, H, W]
        boxes = masks_to_boxes(masks)  # [N, 4]
        fill = masks.sum((1, 2)) / (boxes[:, 2:] - boxes[:, :2] + 1).prod(1)
        errors, nearest = (fill[:, None] - torch.tensor(self.fills)).abs().min(1)
        return Detections(boxes, labels=nearest + 1, scores=1 - errors)
