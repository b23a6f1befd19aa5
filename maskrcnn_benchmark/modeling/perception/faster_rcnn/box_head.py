"""Faster R-CNN's second stage: it classifies and refines the proposals, and selects the detections among them."""

import numpy as np
import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.perception.box_mlp import BoxMLP
from maskrcnn_benchmark.modeling.perception.faster_rcnn import box_operators
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.modeling.perception.spec import FasterRCNNSpec
from maskrcnn_benchmark.structures.objects import Objects, Segments


class BoxHead(nn.Module):
    def __init__(self, channels: int, num_classes: int, spec: FasterRCNNSpec):
        super().__init__()
        self.mlp = BoxMLP(channels, spec.pooling, spec.feature_dim)
        self.classifier = nn.Linear(spec.feature_dim, num_classes)
        self.regressor = nn.Linear(spec.feature_dim, num_classes * 4)
        for layer, std in ((self.classifier, 0.01), (self.regressor, 0.001)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)
        self.coder = box_operators.BoxCoder(spec.delta_weights)
        self.keep = spec.keep

    def forward(self, maps: Pyramid, boxes: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
        """[K, C] logits and [K, C * 4] deltas, for [K, 4] boxes in their [K] images."""
        features = self.mlp(self.mlp.pool(maps, boxes, images))
        return self.classifier(features).float(), self.regressor(features).float()

    def select(
        self, proposals: Tensor, segments: Segments, logits: Tensor, deltas: Tensor, image_sizes: Tensor
    ) -> Objects:
        """The detections. Those of an image are in proposal order, or by class if a proposal may have several."""
        probabilities = logits.softmax(1)
        class_boxes = box_operators.clip(self.coder.decode(deltas, proposals), image_sizes[segments.image, None])
        rows, labels, scores = self._after_nms(probabilities, class_boxes, segments)
        surviving = torch.zeros_like(probabilities).index_put_((rows, labels), scores)  # [K, C]
        if self.keep.one_class_per_proposal:
            scores, labels = surviving.max(1)
            rows = torch.arange(len(proposals), device=rows.device)
            scores_by_image = segments.pad(scores)
        else:
            scores_by_image = segments.pad(surviving).flatten(1)

        images = segments.image[rows]
        lowest_kept = scores_by_image.topk(min(self.keep.per_image, scores_by_image.shape[1])).values[:, -1]
        chosen = ((scores > 0) & (scores >= lowest_kept[images])).nonzero()[:, 0]
        rows, labels, images = rows[chosen], labels[chosen], images[chosen]
        counts = np.bincount(images.cpu().numpy(), minlength=len(segments.counts)).tolist()
        return Objects(
            segments=Segments.of(counts, rows.device),
            boxes=class_boxes[rows, labels],
            image_sizes=image_sizes[images],
            logits=logits[rows],
            labels=labels,
            scores=scores[chosen],
            class_boxes=class_boxes[rows],
            proposals=proposals[rows],
        )

    def _after_nms(
        self, probabilities: Tensor, class_boxes: Tensor, segments: Segments
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The row, label and score of each (proposal, class) above the threshold, sorted by image and class.

        One that NMS or the limit of its class removes has a score of 0.
        """
        by_class = segments.pad(probabilities[:, 1:]).mT  # [B, C - 1, L]
        images, columns, slots = (by_class > self.keep.score_threshold).nonzero(as_tuple=True)
        rows = segments.pad(torch.arange(len(probabilities), device=slots.device))[images, slots]
        labels = columns + 1
        scores = probabilities[rows, labels]
        groups = images * probabilities.shape[1] + labels
        kept = box_operators.nms(class_boxes[rows, labels], scores, groups, self.keep.nms_threshold)
        if self.keep.per_class > 0:
            kept_before = kept.cumsum(0) - kept.long()
            place_in_group = kept_before - kept_before[torch.searchsorted(groups, groups)]
            kept &= place_in_group < self.keep.per_class
        return rows, labels, scores * kept
