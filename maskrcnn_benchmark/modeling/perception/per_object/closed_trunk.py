"""DETR (Carion et al., 2020) and the detectors that follow its outputs. Their classes are matched with ours."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.perception.per_object.class_names import detector_classes, matched_labels
from maskrcnn_benchmark.modeling.perception.per_object.pixels import Normaliser, preparation_of
from maskrcnn_benchmark.modeling.perception.per_object.trunk import KIND, Candidates, Trunk, corners
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec
from maskrcnn_benchmark.modeling.pretrained import from_pretrained, pretrained_network, shared_network

_LEAST_SIDE = 64  # two cells of the coarsest map. A strip of an image is stretched to it
_YOLOS_MULTIPLE = 16
_UNKNOWN = -6.0  # the logit from which a top starts for a class that the detector lacks, or rules out


class ClosedTrunk(Trunk):
    labels: Tensor  # [the detector's classes] our label for each, or 0

    def __init__(self, spec: HubDetectorSpec, classes: Sequence[str], device: torch.device, trained: nn.Module | None):
        """`trained` is the model's own copy of the network, if it has one."""
        super().__init__(spec, device)
        self.network = trained or _network(spec.name, device)
        processor = from_pretrained("AutoImageProcessor", spec.name, KIND)
        self.normalise = Normaliser(*preparation_of(processor))
        self.is_yolos = type(processor).__name__.startswith("Yolos")
        self.sizes = {key: side for key, side in dict(processor.size or {}).items() if side}
        self._check_prepares_as(processor, spec.name)
        self.reads_aspect_ratio = "height" not in self.sizes
        self.num_classes = len(classes)
        self.has_top = spec.top_widths is not None
        labels = matched_labels(detector_classes(spec.name), classes, spec.class_map)
        self.register_buffer("labels", torch.tensor(labels))
        if spec.image_size:
            shortest = min(self.sizes.values())
            self.sizes = {key: side * spec.image_size // shortest for key, side in self.sizes.items()}
            with hub.loading(spec.name, f"{KIND} for MODEL.HUB_DETECTOR.IMAGE_SIZE {spec.image_size}"):
                self.to(device)([_trial_image().to(device)])

    def forward(self, images: Sequence[Tensor]) -> Candidates:
        pixels = torch.cat([self.normalise(image, *self.input_size(image)) for image in images])
        with self.precision():
            output = self.network(pixel_values=pixels)
        logits = self._of_our_classes(output.logits.float())
        return Candidates(corners(output.pred_boxes), logits, output.last_hidden_state[:, -logits.shape[1] :])

    def _of_our_classes(self, theirs: Tensor) -> Tensor:
        """From [B, K, its classes] logits to [B, K, C - 1] log-odds."""
        if theirs.shape[2] > len(self.labels):  # a softmax, whose last class is "no object"
            theirs = theirs.softmax(2)[..., :-1].logit(1e-7)
        ours = theirs.new_full((*theirs.shape[:2], 1 + self.num_classes), -torch.inf)
        ours = ours.scatter_reduce(2, self.labels.expand_as(theirs), theirs, "amax")
        if self.has_top:
            return ours[..., 1:].clamp(min=_UNKNOWN)
        # A box that shows a class which we lack must not pass as the likeliest one that we have.
        return ours[..., 1:].masked_fill(ours.argmax(2, keepdim=True) == 0, -torch.inf)

    def input_size(self, image: Tensor) -> tuple[int, int]:
        if "height" in self.sizes:
            return self.sizes["height"], self.sizes["width"]
        height, width, _ = image.shape
        shorter, longer = torch.sym_min(height, width), torch.sym_max(height, width)
        if self.is_yolos:
            return self._yolos_side(height, shorter, longer), self._yolos_side(width, shorter, longer)
        new_shorter = self.sizes["shortest_edge"]
        if "longest_edge" in self.sizes:
            new_shorter = torch.sym_min(new_shorter, self.sizes["longest_edge"] * shorter // longer)
        new_height, new_width = height * new_shorter // shorter, width * new_shorter // shorter
        return torch.sym_max(_LEAST_SIDE, new_height), torch.sym_max(_LEAST_SIDE, new_width)

    def _yolos_side(self, side: int, shorter: Any, longer: Any) -> int:
        """A whole number of patches, or the boxes would be shares of an image that has lost a strip."""
        new_side = side * self.sizes["shortest_edge"] // shorter
        if "longest_edge" in self.sizes:
            new_side = torch.sym_min(new_side, (2 * side * self.sizes["longest_edge"] + longer) // (2 * longer))
        return torch.sym_max(1, new_side // _YOLOS_MULTIPLE) * _YOLOS_MULTIPLE

    def _check_prepares_as(self, processor: Any, name: str) -> None:
        """The processor cannot be exported, so it is imitated. Refuse one that also pads, crops or swaps colours."""
        model, _ = hub.split_revision(name)
        if not self.sizes.keys() >= {"height", "width"} and "shortest_edge" not in self.sizes:
            raise InputError(f"{model}: resizes its images in a way that is not supported: {self.sizes}")
        image = _trial_image()
        ours = self.normalise(image, *self.input_size(image))
        with hub.loading(name, KIND):
            theirs = processor(Image.fromarray(image.numpy()), return_tensors="pt")["pixel_values"].float()
        has_same_size = all(abs(our - their) <= 2 for our, their in zip(ours.shape, theirs.shape, strict=True))
        difference = F.adaptive_avg_pool2d(ours, 4) - F.adaptive_avg_pool2d(theirs, 4)
        if not has_same_size or difference.abs().max() > 0.05:
            raise InputError(
                f"{model}: its {type(processor).__name__} does more to an image than resize and normalise it, "
                "which is not supported; see its preprocessor_config.json"
            )


def _trial_image() -> Tensor:
    """[96, 128, 3] in which red rises downwards and green to the right."""
    rows, columns = torch.meshgrid(torch.arange(96), torch.arange(128), indexing="ij")
    return torch.stack([2 * rows, columns, torch.full_like(rows, 200)], 2).to(torch.uint8)


def widths(name: str) -> tuple[int, int]:
    """Of a token, and of a name's query, of which it has none."""
    config = from_pretrained("AutoConfig", name, KIND)
    return config.d_model if hasattr(config, "d_model") else config.hidden_size, 0


def trainable_copy(name: str) -> nn.Module:
    return deepcopy(_network(name, torch.device("cpu")))


def _network(name: str, device: torch.device) -> Any:
    return shared_network(
        hub.pinned(name), device, lambda: pretrained_network("AutoModelForObjectDetection", name, KIND)
    )
