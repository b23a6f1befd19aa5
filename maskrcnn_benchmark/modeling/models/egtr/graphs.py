"""EGTR as the two graphs of an ONNX export. A query's `features` are its sources as a subject, then as an object."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.models.egtr.scores import relation_output
from maskrcnn_benchmark.modeling.perception.per_object.pixels import size_of
from maskrcnn_benchmark.structures.boxes import longest_short_side

if TYPE_CHECKING:
    from maskrcnn_benchmark.modeling.models.egtr.model import EGTR


class ObjectGraph(nn.Module):
    def __init__(self, model: "EGTR"):
        super().__init__()
        self.model = model
        self.min_size = model.spec.settings["INPUT.MIN_SIZE_TEST"]
        self.max_size = model.spec.settings["INPUT.MAX_SIZE_TEST"]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """[H, W, 3] uint8 RGB to [N, 4] boxes, [N] labels, [N] scores and [N, 2 S D] features."""
        detector, resized = self.model.detector, self._resized(image)
        decoded = detector.decode(detector.normalise(resized, *detector.input_size(resized)))
        boxes, labels, scores = self.model.objects(decoded, size_of(resized)[None])
        features = torch.cat([decoded.as_subject, decoded.as_object], 2).flatten(2)
        return boxes[0] * (size_of(image) / size_of(resized)).repeat(2), labels[0], scores[0], features[0]

    def _resized(self, image: Tensor) -> Tensor:
        """As the loader resizes it."""
        height, width, _ = image.shape
        short, long = torch.sym_min(height, width), torch.sym_max(height, width)
        new_short = torch.sym_max(1, torch.sym_min(self.min_size, longest_short_side(short, long, self.max_size)))
        size = height * new_short // short, width * new_short // short
        pixels = F.interpolate(image[None].permute(0, 3, 1, 2).float(), size, mode="bilinear", antialias=True)
        return pixels[0].permute(1, 2, 0).round()


class TripletGraph(nn.Module):
    def __init__(self, model: "EGTR"):
        super().__init__()
        self.model = model

    def forward(
        self, image_size: Tensor, boxes: Tensor, labels: Tensor, scores: Tensor, features: Tensor
    ) -> tuple[Tensor, ...]:
        """[P, 3] subject row, predicate and object row, best first; their two [P] scores; and the objects' [N]."""
        model = self.model
        sources = features[None].unflatten(2, (-1, model.detector.width)).chunk(2, 2)
        logits, connectivity = model.extractor(*sources, labels[None] - 1)
        output = relation_output(
            boxes[None],
            labels[None],
            scores[None],
            image_size[None],
            logits,
            connectivity,
            model.vocabulary.num_objects,
        )
        return *output.pairs.ranked_triplets(model.scorer(output), scores), scores.clone()
