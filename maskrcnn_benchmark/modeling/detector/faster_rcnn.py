"""Faster R-CNN (Ren et al., 2015) on a feature pyramid (Lin et al., 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.detector import box_operators
from maskrcnn_benchmark.modeling.detector.backbone import Backbone
from maskrcnn_benchmark.modeling.detector.box_head import BoxHead, Detected
from maskrcnn_benchmark.modeling.detector.rpn import AnchorOutput, MatchingRule, RegionProposalNetwork
from maskrcnn_benchmark.modeling.layers.pyramid import Pyramid
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.distributed import global_mean, global_ratio
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.graph import Segments, to_device


class Detector(nn.Module):
    """A backbone, and the two stages if it has an FPN; a plain ImageNet body only gives features."""

    def __init__(
        self,
        backbone: Backbone,
        rpn: RegionProposalNetwork | None,
        box_head: BoxHead | None,
        matching: MatchingRule,
    ):
        super().__init__()
        self.backbone, self.rpn, self.box_head, self.matching = backbone, rpn, box_head, matching

    def freeze(self, compiled: bool) -> None:
        self.requires_grad_(False)
        self.backbone.freeze(compiled)

    def pyramid(self, batch: Batch) -> Pyramid:
        return self.backbone([sample.pixels for sample in batch.samples])

    @torch.no_grad()
    def detect(self, batch: Batch, pyramid: Pyramid, propose_truth: bool = False) -> Detected:
        assert self.box_head is not None
        per_image = self._propose(batch, pyramid, propose_truth)[1]
        proposals, segments = torch.cat(per_image), Segments.of([len(own) for own in per_image], pyramid.cells.device)
        logits, deltas = self.box_head(pyramid, proposals, segments.image)
        if not logits.isfinite().all():  # a NaN passes no threshold, so it would read as "nothing detected"
            sample = batch.samples[int(segments.image[~logits.isfinite().all(1)][0])]
            raise InputError(f"image {sample.image_id}: the detector's output is NaN; check its weights and DTYPE")
        return self.box_head.select(proposals, segments, logits, deltas, to_device(batch.sizes, proposals.device))

    def _propose(self, batch: Batch, pyramid: Pyramid, with_truth: bool) -> tuple[list[AnchorOutput], list[Tensor]]:
        assert self.rpn is not None
        device = pyramid.cells.device
        outputs = [self.rpn(pyramid.maps(image)) for image in range(len(batch.samples))]
        proposals = self.rpn.propose(outputs, to_device(batch.sizes, device))
        per_image = zip(proposals.boxes.split(proposals.segments.counts), batch.samples, strict=True)
        return outputs, [
            torch.cat([own, to_device(sample.boxes, device)]) if with_truth else own for own, sample in per_image
        ]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert self.rpn is not None and self.box_head is not None
        pyramid, rule = self.pyramid(batch), self.matching
        device = pyramid.cells.device
        anchor_losses, boxes, labels, wanted_deltas = [], [], [], []
        for sample, output, proposals in zip(batch.samples, *self._propose(batch, pyramid, True), strict=True):
            truth, rng = to_device(sample.boxes, device), sample.random("detector")
            anchor_losses.append(self.rpn.loss_sums(output, truth, sample.size, rng))
            matches = box_operators.match(truth, proposals, rule.foreground_iou, rule.background_iou)
            positive, negative = box_operators.sample_matches(matches, rule.budget, rule.positive_share, rng)
            boxes.append(proposals[torch.cat([positive, negative])])
            labels.append(F.pad(to_device(sample.labels, device)[matches[positive]], (0, len(negative))))
            deltas = self.box_head.coder.encode(truth[matches[positive]], proposals[positive])
            wanted_deltas.append(F.pad(deltas, (0, 0, 0, len(negative))))

        images = Segments.of([len(own) for own in boxes], device).image
        logits, deltas = self.box_head(pyramid, torch.cat(boxes), images)
        label = torch.cat(labels)
        own_deltas = deltas.unflatten(1, (-1, 4))[torch.arange(len(label), device=device), label]
        regression = F.smooth_l1_loss(own_deltas, torch.cat(wanted_deltas), reduction="none").sum(1)
        objectness, anchor_regression, num_anchors = zip(*anchor_losses, strict=True)
        return {
            "objectness": global_ratio(torch.stack(objectness).sum(), sum(num_anchors)),
            "proposal_boxes": global_ratio(torch.stack(anchor_regression).sum(), sum(num_anchors)),
            "classes": global_mean(F.cross_entropy(logits, label, reduction="none")),
            "boxes": global_mean(regression * (label > 0)),
        }
