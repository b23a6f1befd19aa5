"""Faster R-CNN (Ren et al., 2015) on a feature pyramid (Lin et al., 2017), as Scene-Graph-Benchmark builds it.

Its keys are under MODEL.RPN, MODEL.ROI_HEADS and MODEL.ROI_BOX_HEAD.
"""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class _SampledProposals:
    """The K proposals of one image on which the box head trains, foreground first."""

    boxes: Tensor  # [K, 4]
    labels: Tensor  # [K] 0 for the background
    deltas: Tensor  # [K, 4] to the true box; 0 for the background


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
        sampled = self._sample_proposals(batch, truths, proposals, generators)

        images = Segments.of([len(part.boxes) for part in sampled], self.device).image
        logits, deltas = self.box_head(maps, torch.cat([part.boxes for part in sampled]), images)
        labels = torch.cat([part.labels for part in sampled])
        deltas_of_true_class = deltas.unflatten(1, (-1, 4))[torch.arange(len(labels), device=self.device), labels]
        wanted_deltas = torch.cat([part.deltas for part in sampled])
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
    ) -> list[_SampledProposals]:
        rule = self.settings.matching
        matches = [
            box_operators.match(truth, boxes, rule.foreground_iou, rule.background_iou)
            for truth, boxes in zip(truths, proposals, strict=True)
        ]
        drawn = box_operators.sample_matches(matches, rule.budget, rule.positive_share, generators)
        sampled = []
        for image, (positive, negative) in enumerate(drawn):
            true_rows = matches[image][positive]
            labels = to_device(batch.samples[image].labels, self.device)[true_rows]
            deltas = self.box_head.coder.encode(truths[image][true_rows], proposals[image][positive])
            sampled.append(
                _SampledProposals(
                    boxes=proposals[image][torch.cat([positive, negative])],
                    labels=F.pad(labels, (0, len(negative))),
                    deltas=F.pad(deltas, (0, 0, 0, len(negative))),
                )
            )
        return sampled
