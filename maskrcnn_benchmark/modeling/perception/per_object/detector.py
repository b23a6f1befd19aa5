"""From a detector's candidates to an image's detections, in operators that can be exported."""

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.perception.per_object.networks import Candidates
from maskrcnn_benchmark.modeling.perception.per_object.pixels import size_of
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec
from maskrcnn_benchmark.structures import boxes as box_ops

_SAME_OBJECT_IOU = 0.5


class Detector(nn.Module):
    def __init__(self, network: nn.Module, spec: HubDetectorSpec):
        """`network` gives an image's Candidates."""
        super().__init__()
        self.network = network
        self.spec = spec

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """[N, 4] boxes in the pixels of the [H, W, 3] image, [N] labels, [N] scores and [N, D] tokens; best first."""
        from torchvision import ops

        candidates: Candidates = self.network(image)
        boxes = candidates.boxes.clamp(0, 1)
        # Shifted apart by their labels, the boxes of different classes never overlap.
        kept = ops.nms(boxes + 2 * candidates.labels[:, None], candidates.scores, self.spec.nms_threshold)
        is_early = torch.arange(kept.shape[0], device=kept.device) < self.spec.max_detections  # a slice may not export
        kept = kept[is_early & ~(candidates.scores[kept] <= self.spec.score_threshold)]  # a NaN stays, to be reported
        return _in_pixels(boxes[kept], image), candidates.labels[kept], candidates.scores[kept], candidates.tokens[kept]

    def tokens_of(self, image: Tensor, boxes: Tensor) -> Tensor:
        """[N, D] for each given box, the token of the most confident candidate that fits it, or else of the nearest."""
        candidates: Candidates = self.network(image)
        overlap = box_ops.iou(boxes[:, None], _in_pixels(candidates.boxes.clamp(0, 1), image)[None])  # [N, K]
        merit = torch.where(overlap >= _SAME_OBJECT_IOU, 1 + candidates.scores * overlap, overlap)
        return candidates.tokens[merit.argmax(1)]


def _in_pixels(boxes: Tensor, image: Tensor) -> Tensor:
    """[N, 4] corners from shares of the image to its pixels, with both corners inside the box."""
    size = size_of(image)
    near = torch.minimum(boxes[:, :2] * size, size - 1)
    far = torch.maximum(boxes[:, 2:] * size - 1, near)
    return torch.cat([near, far], 1)
