"""DETR (Carion et al., 2020) and the detectors that follow its outputs. Their classes are matched with ours."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.modeling.perception.per_object.class_names import detector_classes, matched_labels
from maskrcnn_benchmark.modeling.perception.per_object.preparation import Preparation, trial_image
from maskrcnn_benchmark.modeling.perception.per_object.trunk import KIND, Candidates, Trunk, corners
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec
from maskrcnn_benchmark.modeling.pretrained import from_pretrained, pretrained_network, shared_network

_UNKNOWN = -6.0  # the logit from which a top starts for a class that the detector lacks, or rules out


class ClosedTrunk(Trunk):
    labels: Tensor  # [the detector's classes] our label for each, or 0

    def __init__(self, spec: HubDetectorSpec, classes: Sequence[str], device: torch.device, trained: nn.Module | None):
        """`trained` is the model's own copy of the network, if it has one."""
        super().__init__(spec, device)
        self.network = trained or _network(spec.name, device)
        self.prepare = Preparation(spec.name, spec.image_size)
        self.reads_aspect_ratio = self.prepare.only_size is None
        self.num_classes = len(classes)
        self.has_top = spec.top_widths is not None
        labels = matched_labels(detector_classes(spec.name), classes, spec.class_map)
        self.register_buffer("labels", torch.tensor(labels))
        if spec.image_size:
            with hub.loading(spec.name, f"{KIND} for MODEL.HUB_DETECTOR.IMAGE_SIZE {spec.image_size}"):
                self.to(device)([trial_image().to(device)])

    def forward(self, images: Sequence[Tensor]) -> Candidates:
        pixels = torch.cat([self.prepare(image) for image in images])
        with self.precision():
            output = self.network(pixel_values=pixels)
        logits = self._of_our_classes(output.logits.float())
        return Candidates(corners(output.pred_boxes), logits, output.last_hidden_state[:, -logits.shape[1] :])

    def _of_our_classes(self, theirs: Tensor) -> Tensor:
        """From [B, K, its classes] logits to [B, K, C - 1] log-odds."""
        ours = in_our_classes(theirs, self.labels, self.num_classes)
        if self.has_top:
            return ours[..., 1:].clamp(min=_UNKNOWN)
        # A box that shows a class which we lack must not pass as the likeliest one that we have.
        return ours[..., 1:].masked_fill(ours.argmax(2, keepdim=True) == 0, -torch.inf)

    def input_size(self, image: Tensor) -> tuple[int, int]:
        return self.prepare.input_size(image)


def in_our_classes(theirs: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """From logits of a detector's classes, which have our `labels`, to [..., C] log-odds. 0 is for those we lack."""
    if theirs.shape[-1] > len(labels):  # a softmax, whose last class is "no object"
        theirs = theirs.softmax(-1)[..., :-1].logit(1e-7)
    ours = theirs.new_full((*theirs.shape[:-1], 1 + num_classes), -torch.inf)
    return ours.scatter_reduce(-1, labels.expand_as(theirs), theirs, "amax")


def widths(name: str) -> tuple[int, int]:
    """Of a token, and of a name's query, of which it has none."""
    return token_width(from_pretrained("AutoConfig", name, KIND)), 0


def token_width(config: Any) -> int:
    return config.d_model if hasattr(config, "d_model") else config.hidden_size


def trainable_copy(name: str) -> nn.Module:
    return deepcopy(_network(name, torch.device("cpu")))


def _network(name: str, device: torch.device) -> Any:
    return shared_network(
        hub.pinned(name), device, lambda: pretrained_network("AutoModelForObjectDetection", name, KIND)
    )
