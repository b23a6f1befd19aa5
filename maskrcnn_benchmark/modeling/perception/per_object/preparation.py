"""How a closed detector's image processor prepares an image. The processor cannot be exported, so it is imitated."""

from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.perception.per_object.pixels import Normaliser, preparation_of
from maskrcnn_benchmark.modeling.perception.per_object.trunk import KIND
from maskrcnn_benchmark.modeling.pretrained import from_pretrained

LEAST_SIDE = 64  # two cells of the coarsest map. A strip of an image is stretched to it
_YOLOS_MULTIPLE = 16


class Preparation(nn.Module):
    def __init__(self, name: str, short_side: int = 0):
        """A `short_side` replaces the processor's own."""
        super().__init__()
        processor = from_pretrained("AutoImageProcessor", name, KIND)
        self.normalise = Normaliser(*preparation_of(processor))
        self.is_yolos = type(processor).__name__.startswith("Yolos")
        self.sizes = {key: side for key, side in dict(processor.size or {}).items() if side}
        self._check_prepares_as(processor, name)
        if short_side:
            shortest = min(self.sizes.values())
            self.sizes = {key: side * short_side // shortest for key, side in self.sizes.items()}

    @property
    def only_size(self) -> tuple[int, int] | None:
        """The height and the width, if they are the same for all images."""
        return (self.sizes["height"], self.sizes["width"]) if "height" in self.sizes else None

    def forward(self, image: Tensor) -> Tensor:
        """[H, W, 3] uint8 to [1, 3, height, width]."""
        return self.normalise(image, *self.input_size(image))

    def input_size(self, image: Tensor) -> tuple[int, int]:
        if self.only_size:
            return self.only_size
        height, width, _ = image.shape
        shorter, longer = torch.sym_min(height, width), torch.sym_max(height, width)
        if self.is_yolos:
            return self._yolos_side(height, shorter, longer), self._yolos_side(width, shorter, longer)
        new_shorter = self.sizes["shortest_edge"]
        if "longest_edge" in self.sizes:
            new_shorter = torch.sym_min(new_shorter, self.sizes["longest_edge"] * shorter // longer)
        new_height, new_width = height * new_shorter // shorter, width * new_shorter // shorter
        return torch.sym_max(LEAST_SIDE, new_height), torch.sym_max(LEAST_SIDE, new_width)

    def _yolos_side(self, side: int, shorter: Any, longer: Any) -> int:
        """A whole number of patches, or the boxes would be shares of an image that has lost a strip."""
        new_side = side * self.sizes["shortest_edge"] // shorter
        if "longest_edge" in self.sizes:
            new_side = torch.sym_min(new_side, (2 * side * self.sizes["longest_edge"] + longer) // (2 * longer))
        return torch.sym_max(1, new_side // _YOLOS_MULTIPLE) * _YOLOS_MULTIPLE

    def _check_prepares_as(self, processor: Any, name: str) -> None:
        """Refuse a processor that also pads, crops or swaps colours."""
        model, _ = hub.split_revision(name)
        if not self.sizes.keys() >= {"height", "width"} and "shortest_edge" not in self.sizes:
            raise InputError(f"{model}: resizes its images in a way that is not supported: {self.sizes}")
        image = trial_image()
        ours = self(image)
        with hub.loading(name, KIND):
            theirs = processor(Image.fromarray(image.numpy()), return_tensors="pt")["pixel_values"].float()
        has_same_size = all(abs(our - their) <= 2 for our, their in zip(ours.shape, theirs.shape, strict=True))
        difference = F.adaptive_avg_pool2d(ours, 4) - F.adaptive_avg_pool2d(theirs, 4)
        if not has_same_size or difference.abs().max() > 0.05:
            raise InputError(
                f"{model}: its {type(processor).__name__} does more to an image than resize and normalise it, "
                "which is not supported; see its preprocessor_config.json"
            )


def trial_image() -> Tensor:
    """[96, 128, 3] in which red rises downwards and green to the right."""
    rows, columns = torch.meshgrid(torch.arange(96), torch.arange(128), indexing="ij")
    return torch.stack([2 * rows, columns, torch.full_like(rows, 200)], 2).to(torch.uint8)
