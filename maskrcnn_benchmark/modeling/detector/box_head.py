"""Faster R-CNN's second stage."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.detector import box_operators
from maskrcnn_benchmark.modeling.layers.pyramid import Pyramid
from maskrcnn_benchmark.structures import boxes as box_ops


@dataclass(frozen=True)
class Pooling:
    resolution: int
    samples: int  # per bin and axis


@dataclass(frozen=True)
class DetectionFilter:
    score_threshold: float
    nms_threshold: float
    per_class: int
    per_image: int
    one_class_per_proposal: bool


@dataclass(frozen=True)
class ImageDetections:
    proposals: Tensor  # [N, 4] the boxes before regression
    logits: Tensor  # [N, C]
    class_boxes: Tensor  # [N, C, 4]
    labels: Tensor  # [N]
    scores: Tensor  # [N]

    @property
    def boxes(self) -> Tensor:
        return self.class_boxes[torch.arange(len(self.labels), device=self.labels.device), self.labels]


class BoxMLP(nn.Module):
    """fc6 and fc7. Relation models train copies of the detector's."""

    def __init__(self, channels: int, pooling: Pooling, width: int):
        super().__init__()
        self.pooling = pooling
        self.fc6 = nn.Linear(channels * pooling.resolution**2, width)
        self.fc7 = nn.Linear(width, width)
        for layer in (self.fc6, self.fc7):
            nn.init.kaiming_uniform_(layer.weight, a=1)
            nn.init.zeros_(layer.bias)

    def forward(self, pooled: Tensor) -> Tensor:
        """[K, C, resolution, resolution] to [K, width]."""
        return F.relu(self.fc7(F.relu(self.fc6(pooled.flatten(1)), inplace=True)), inplace=True)

    def of_boxes(self, pyramid: Pyramid, boxes: Tensor, images: Tensor) -> Tensor:
        return self(pyramid.pool(boxes, images, self.pooling.resolution, self.pooling.samples))


class BoxHead(nn.Module):
    def __init__(self, mlp: BoxMLP, num_classes: int, delta_weights: tuple[float, ...], keep: DetectionFilter):
        super().__init__()
        self.mlp = mlp
        self.classifier = nn.Linear(mlp.fc7.out_features, num_classes)
        self.regressor = nn.Linear(mlp.fc7.out_features, num_classes * 4)
        for layer, std in ((self.classifier, 0.01), (self.regressor, 0.001)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)
        self.coder = box_operators.BoxCoder(delta_weights)
        self.keep = keep

    def forward(self, pyramid: Pyramid, boxes: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """[K, C] logits and [K, C * 4] deltas."""
        features = self.mlp.of_boxes(pyramid, boxes, images)
        return self.classifier(features).float(), self.regressor(features).float()

    def select(self, proposals: Tensor, logits: Tensor, deltas: Tensor, size: tuple[int, int]) -> ImageDetections:
        """One image's detections: in proposal order, or by class if a proposal may have several."""
        keep = self.keep
        probabilities = logits.softmax(1)
        class_boxes = box_ops.clip(self.coder.decode(deltas, proposals), *size)
        labels, rows = (keep.score_threshold < probabilities[:, 1:].T).nonzero(as_tuple=True)
        labels = labels + 1
        kept = box_operators.nms(class_boxes[rows, labels], probabilities[rows, labels], keep.nms_threshold, labels)
        if keep.per_class > 0:
            place_in_class = torch.arange(len(kept), device=kept.device) - torch.searchsorted(
                labels[kept], labels[kept]
            )
            kept = kept[place_in_class < keep.per_class]
        rows, labels = rows[kept], labels[kept]
        if keep.one_class_per_proposal:
            surviving = torch.zeros_like(probabilities).index_put((rows, labels), probabilities[rows, labels])
            rows = rows.unique()
            labels = surviving[rows].argmax(1)
        scores = probabilities[rows, labels]
        if len(scores) > keep.per_image > 0:
            best = (scores >= scores.topk(keep.per_image).values[-1]).nonzero()[:, 0]
            rows, labels, scores = rows[best], labels[best], scores[best]
        return ImageDetections(proposals[rows], logits[rows], class_boxes[rows], labels, scores)
