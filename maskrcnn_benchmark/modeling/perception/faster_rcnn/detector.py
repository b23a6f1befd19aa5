"""Faster R-CNN (Ren et al., 2015) on a feature pyramid (Lin et al., 2017), as Scene-Graph-Benchmark builds it.

Its keys are under MODEL.RPN, MODEL.ROI_HEADS and MODEL.ROI_BOX_HEAD.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.distributed import global_mean
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.perception.backbones.backbone import Backbone
from maskrcnn_benchmark.modeling.perception.base import PERCEPTIONS, Perception
from maskrcnn_benchmark.modeling.perception.box_mlp import BoxMLP
from maskrcnn_benchmark.modeling.perception.faster_rcnn import box_operators
from maskrcnn_benchmark.modeling.perception.faster_rcnn.box_head import BoxHead
from maskrcnn_benchmark.modeling.perception.faster_rcnn.rpn import AnchorOutput, RegionProposalNetwork
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.modeling.perception.spec import PerceptionSpec
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.objects import Objects, Segments


@PERCEPTIONS.register("faster_rcnn", title="Faster R-CNN")
class FasterRCNN(Perception):
    finds_boxes = True
    classifies_boxes = True
    backbone: Backbone

    def __init__(self, spec: PerceptionSpec):
        super().__init__(spec)
        self.settings = spec.faster_rcnn
        self.rpn = RegionProposalNetwork(self.map_channels, self.settings.rpn)
        self.box_head = BoxHead(self.map_channels, spec.vocabulary.num_objects, self.settings)

    def box_mlp(self) -> BoxMLP:
        return self.box_head.mlp

    def classify(self, objects: Objects, maps: Pyramid | None) -> Tensor:
        logits, _ = self.box_head(maps, objects.boxes, objects.segments.image)
        return logits

    def find_objects(self, batch: Batch, maps: Pyramid | None, for_training: bool) -> Objects:
        assert maps is not None
        per_image = self._propose(batch, self.rpn(maps), for_training)
        proposals = torch.cat(per_image)
        segments = Segments.of([len(boxes) for boxes in per_image], self.device)
        logits, deltas = self.box_head(maps, proposals, segments.image)

        is_finite = logits.isfinite().all(1)
        if not is_finite.all():  # a NaN passes no threshold, so it would read as "nothing detected"
            sample = batch.samples[int(segments.image[~is_finite][0])]
            raise InputError(f"image {sample.image_id}: the detector's output is NaN; check its weights and DTYPE")
        return self.box_head.select(proposals, segments, logits, deltas, to_device(batch.sizes, self.device))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The four losses of training the detector."""
        maps = self.backbone([sample.pixels for sample in batch.samples])
        anchor_outputs = self.rpn(maps)
        proposals = self._propose(batch, anchor_outputs, for_training=True)
        truths = [to_device(sample.boxes, self.device) for sample in batch.samples]
        generators = [sample.random("detector") for sample in batch.samples]
        anchor_losses = self.rpn.losses(anchor_outputs, truths, [sample.size for sample in batch.samples], generators)
        boxes, labels, wanted_deltas, images = self._sample_proposals(batch, truths, proposals, generators)

        logits, deltas = self.box_head(maps, boxes, images)
        deltas_of_true_class = deltas.unflatten(1, (-1, 4))[torch.arange(len(labels), device=self.device), labels]
        regression = F.smooth_l1_loss(deltas_of_true_class, wanted_deltas, reduction="none").sum(1)
        return anchor_losses | {
            "classes": global_mean(F.cross_entropy(logits, labels, reduction="none")),
            "boxes": global_mean(regression * (labels > 0)),
        }

    def _propose(self, batch: Batch, anchor_outputs: list[AnchorOutput], for_training: bool) -> list[Tensor]:
        """Each image's [K, 4] proposals."""
        proposals = self.rpn.propose(anchor_outputs, to_device(batch.sizes, self.device), for_training)
        per_image = list(proposals.boxes.split(proposals.segments.counts))
        if for_training and self.settings.proposes_truth:
            for image, sample in enumerate(batch.samples):
                per_image[image] = torch.cat([per_image[image], to_device(sample.boxes, self.device)])
        return per_image

    def _sample_proposals(
        self, batch: Batch, truths: list[Tensor], proposals: list[Tensor], generators: list[np.random.Generator]
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The [K, 4] boxes to train on, their [K] labels and [K, 4] deltas (0 for the background), and [K] images."""
        rule = self.settings.matching
        matches = [
            box_operators.match(truth, boxes, rule.foreground_iou, rule.background_iou)
            for truth, boxes in zip(truths, proposals, strict=True)
        ]
        drawn = box_operators.sample_matches(matches, rule.budget, rule.positive_share, generators)
        chosen, labels, deltas = [], [], []
        for image, (positive, negative) in enumerate(drawn):
            true_rows = matches[image][positive]
            true_labels = to_device(batch.samples[image].labels, self.device)[true_rows]
            true_deltas = self.box_head.coder.encode(truths[image][true_rows], proposals[image][positive])
            chosen.append(proposals[image][torch.cat([positive, negative])])
            labels.append(F.pad(true_labels, (0, len(negative))))
            deltas.append(F.pad(true_deltas, (0, 0, 0, len(negative))))
        images = Segments.of([len(boxes) for boxes in chosen], self.device).image
        return torch.cat(chosen), torch.cat(labels), torch.cat(deltas), images
