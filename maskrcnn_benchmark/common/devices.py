"""The device and the precision of a process, and moving arrays between the host and the device."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Runtime:
    """Where and how a model runs."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    workers: int = 0  # processes that load its batches
    test_batch_size: int = 8  # images at a time, of all processes together

    def autocast(self) -> AbstractContextManager[Any]:
        # With the cache, torch 2.6 gives no gradient to a layer that has first run without one, as BGNN's do.
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32, cache_enabled=False)

    def seed(self, *numbers: int) -> None:
        """Seed torch's generators from several numbers, such as the run's seed and the step."""
        seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy a host array without making the host wait for the device."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def by_image(rows: Tensor, counts: Sequence[int]) -> list[np.ndarray]:
    """Bring flat rows to the host in one copy, and divide them among the images."""
    return np.split(rows.cpu().numpy(), np.cumsum(counts)[:-1])


def as_list(values: object) -> object:
    """A tensor's values as lists, whatever its device. Anything else stays as it is."""
    return values.tolist() if isinstance(values, Tensor) else values
