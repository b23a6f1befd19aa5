"""The lower part of a Hub detector, from images to a fixed number of candidate boxes. Its output can be cached."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec

KIND = "an object detector"

T = TypeVar("T")


class Candidates(NamedTuple):
    """A detector's K outputs for an image, before NMS. For a batch, each tensor has B as its first axis."""

    boxes: Tensor  # [K, 4] corners, as shares of the image's width and height
    logits: Tensor  # [K, C - 1] the log-odds of each of our classes
    tokens: Tensor  # [K, D] from which the box and the logits were computed

    def rows(self, index: Tensor | int) -> "Candidates":
        """Some of an image's candidates, or one image of a batch."""
        return Candidates(*(tensor[index] for tensor in self))

    def detached(self) -> "Candidates":
        return Candidates(*(tensor.detach() for tensor in self))

    @classmethod
    def stacked(cls, images: Iterable["Candidates"]) -> "Candidates":
        return cls(*(torch.stack(tensors) for tensors in zip(*images, strict=True)))


class Trunk(nn.Module):
    """A pretrained network, with what prepares its images and what it knows of our class names."""

    reads_aspect_ratio: bool  # what it computes depends on the image's shape

    def __init__(self, spec: HubDetectorSpec, device: torch.device):
        super().__init__()
        self.in_half_precision = spec.is_fast and device.type == "cuda"

    def input_size(self, image: Tensor) -> tuple[int, int]:
        """The height and the width at which the network sees an [H, W, 3] image."""
        raise NotImplementedError

    def forward(self, images: Sequence[Tensor]) -> Candidates:
        """The batch of candidates of [H, W, 3] uint8 images that have one `input_size`."""
        raise NotImplementedError

    def of_each(self, images: Sequence[Tensor]) -> list[Candidates]:
        """The candidates of any images."""

        def of_one_size(some: Sequence[Tensor]) -> list[Candidates]:
            batch = self(some)
            return [batch.rows(row) for row in range(len(some))]

        return by_input_size(of_one_size, images, self.input_size)

    def precision(self) -> AbstractContextManager[Any]:
        """The context in which the network runs."""
        return torch.autocast("cuda", torch.float16) if self.in_half_precision else nullcontext()


def by_input_size(
    network: Callable[[Sequence[Tensor]], Sequence[T]],
    images: Sequence[Tensor],
    input_size: Callable[[Tensor], tuple[int, int]],
) -> list[T]:
    """The network's result for each image. Padding would change it, so only images of one input size share a pass."""
    groups: dict[tuple[int, int], list[int]] = {}
    for number, image in enumerate(images):
        groups.setdefault(input_size(image), []).append(number)
    found: dict[int, T] = {}
    for numbers in groups.values():
        found |= zip(numbers, network([images[number] for number in numbers]), strict=True)
    return [found[number] for number in range(len(images))]


def corners(centres_and_sides: Tensor) -> Tensor:
    """[..., 4] boxes as detectors give them, to their corners in float32."""
    centres, sides = centres_and_sides.float().chunk(2, -1)
    return torch.cat([centres - sides / 2, centres + sides / 2], -1)
