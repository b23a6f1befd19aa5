"""What the loader hands to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from maskrcnn_benchmark.structures.prediction import Detections

IGNORED = -1  # the predicate of a pair that stays in the graph but has no loss


class UnreadPixels(Protocol):
    """An image file that is decoded only on demand: it may be large, and what a network makes of it may be cached."""

    def exists(self) -> bool:
        """Annotations may come without their images."""

    def digest(self) -> str:
        """A digest of all that decides the pixels."""

    def read(self) -> Tensor:
        """[H, W, 3] uint8 RGB."""

    def mirrored(self) -> "UnreadPixels": ...


@dataclass(frozen=True)
class Sample:
    """One image, resized and perhaps flipped. Annotations stay on the host, where pairs are chosen."""

    image_id: str  # the id of its ImageRecord
    size: tuple[int, int]  # width and height after resizing
    pixels: Tensor | None  # [H, W, 3] uint8 RGB; None if the model reads no pixels
    boxes: np.ndarray  # [N, 4] float32, in the resized image
    labels: np.ndarray  # [N] object classes
    relations: np.ndarray  # [M, 3] subject row, object row, predicate. Those to train on; empty in a test
    detections: Detections | None = None  # another detector's, in the resized image
    given_scores: np.ndarray | None = None  # [N] a caller's confidence in `labels`, which the model then keeps
    seed: tuple[int, ...] = ()  # the run's seed, the step and the image's place in the global batch
    unread: UnreadPixels | None = None  # in place of `pixels`, for a perception that works per object

    def has_pixels(self) -> bool:
        return self.pixels is not None or (self.unread is not None and self.unread.exists())

    def read_pixels(self) -> Tensor:
        """`pixels`, which are read now if they have not been."""
        if self.pixels is not None:
            return self.pixels
        assert self.unread is not None
        return self.unread.read()

    def random(self, purpose: str) -> np.random.Generator:
        """A generator whose draws depend neither on the process nor on draws made for other purposes."""
        return np.random.default_rng([*self.seed, *purpose.encode()])


@dataclass(frozen=True)
class Batch:
    """The images that one process works on in one step."""

    samples: tuple[Sample, ...]  # one for each of the B images
    step: int = 1  # in training, counted from 1
    global_size: int = 0  # in training, what `num_images` gives

    @property
    def num_images(self) -> int:
        """The number of images of all processes together."""
        return self.global_size or len(self.samples)

    @property
    def sizes(self) -> np.ndarray:
        """[B, 2] float32 width and height."""
        return np.array([sample.size for sample in self.samples], dtype=np.float32)

    def pin_memory(self) -> "Batch":
        """The same batch with its pixels in pinned memory. The DataLoader calls this."""
        pinned = []
        for sample in self.samples:
            if sample.pixels is not None:
                sample = replace(sample, pixels=sample.pixels.pin_memory())
            pinned.append(sample)
        return replace(self, samples=tuple(pinned))


class BatchPixels(Sequence[Tensor]):
    """The pixels of a batch's images, each read when it is asked for."""

    def __init__(self, batch: Batch):
        self.samples = batch.samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, image: Any) -> Any:
        return self.samples[image].read_pixels()
