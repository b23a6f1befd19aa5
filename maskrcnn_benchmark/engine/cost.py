"""What a model costs in a test: its parameters and its time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.modeling.models.base import Model


class Stopwatch:
    """Times batches. Their predictions end on the host, so a GPU has finished by then."""

    def __init__(self) -> None:
        self.batches: list[tuple[int, float]] = []  # images and seconds

    @contextmanager
    def timing(self, num_images: int) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.batches.append((num_images, time.perf_counter() - start))


def cost_of(model: Model, stopwatch: Stopwatch) -> dict[str, Any]:
    """The parameters that are trained, and the time from a loaded image to its ranked pairs."""
    runtime = model.runtime
    cost: dict[str, Any] = {"parameters": model.size}
    if model.spec.settings["MODEL.FEATURE_CACHE.LIMIT_GB"]:  # the perception may not have run at all
        return cost
    batches = stopwatch.batches[1:] or stopwatch.batches  # the first also sets the device up
    cost["seconds_per_image"] = sum(seconds for _, seconds in batches) / sum(images for images, _ in batches)
    precision = str(runtime.dtype).removeprefix("torch.")
    batch_size, _ = stopwatch.batches[0]
    cost["timed_on"] = f"{_device_name(runtime)}, in {precision}, with batches of {batch_size}"
    return cost


def _device_name(runtime: Runtime) -> str:
    if runtime.device.type == "cpu":
        return f"a CPU with {torch.get_num_threads()} threads"
    return torch.cuda.get_device_name(runtime.device) if torch.cuda.is_initialized() else "a GPU"
