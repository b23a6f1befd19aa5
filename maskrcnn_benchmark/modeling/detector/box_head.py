"""Faster R-CNN's second stage."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.detector import box_operators
from maskrcnn_benchmark.modeling.layers.pyramid import Pyramid
from maskrcnn_benchmark.structures.graph import Segments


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
class Detected:
    """The detections of a batch, flat."""

    counts: list[int]  # in each image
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

    def select(
        self, proposals: Tensor, segments: Segments, logits: Tensor, deltas: Tensor, image_sizes: Tensor
    ) -> Detected:
        """Each image's detections are in proposal order, or by class if a proposal may have several."""
        keep, num_classes = self.keep, logits.shape[1]
        probabilities = logits.softmax(1)
        class_boxes = box_operators.clip(self.coder.decode(deltas, proposals), image_sizes[segments.image, None])
        by_class = segments.pad(probabilities[:, 1:]).mT  # [B, C - 1, K]
        images, labels, slots = (by_class > keep.score_threshold).nonzero(as_tuple=True)
        rows, labels = segments.pad(torch.arange(len(proposals), device=slots.device))[images, slots], labels + 1
        groups, scores = images * num_classes + labels, probabilities[rows, labels]
        kept = box_operators.nms(class_boxes[rows, labels], scores, groups, keep.nms_threshold)
        if keep.per_class > 0:
            before = kept.cumsum(0) - kept.long()
            kept &= before - before[torch.searchsorted(groups, groups)] < keep.per_class

        surviving = torch.zeros_like(probabilities).index_put_((rows, labels), scores * kept)
        if keep.one_class_per_proposal:
            scores, labels = surviving.max(1)
            rows, images = torch.arange(len(proposals), device=rows.device), segments.image
            contenders = segments.pad(scores)
        else:
            scores, contenders = scores * kept, segments.pad(surviving).flatten(1)
        lowest = contenders.topk(min(keep.per_image, contenders.shape[1])).values[:, -1]
        chosen = ((scores > 0) & (scores >= lowest[images])).nonzero()[:, 0]
        counts = np.bincount(images[chosen].cpu().numpy(), minlength=len(segments.counts)).tolist()
        rows = rows[chosen]
        return Detected(counts, proposals[rows], logits[rows], class_boxes[rows], labels[chosen], scores[chosen])
