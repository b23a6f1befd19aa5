"""Seconds, memory and arithmetic."""

import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object], repeats: int, warm_ups: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(warm_ups + repeats):
        start = now()
        work()
        times.append(now() - start)
    return statistics.median(times[warm_ups:])


@torch.no_grad()
def unit_seconds(repeats: int = 3) -> float:
    """One forward pass of torchvision's plain ResNeXt-101-32x8d at 608 x 800."""
    model, image = torchvision.models.resnext101_32x8d().eval(), torch.randn(1, 3, 608, 800)
    return seconds(lambda: model(image), repeats)


def matrix_product_rate() -> float:
    """Multiply-accumulates per second: the limit for everything else."""
    matrix = torch.randn(3072, 3072)
    return 3072**3 / seconds(lambda: matrix @ matrix, 5)


class PeakMemory:
    """The most that the process has held since this was made, above what it held then. Linux only."""

    def __init__(self) -> None:
        Path("/proc/self/clear_refs").write_text("5")
        self._start = self._read("VmRSS")

    def gibibytes(self) -> float:
        return (self._read("VmHWM") - self._start) / 2**20

    @staticmethod
    def _read(name: str) -> int:
        return int(re.findall(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def seconds_by_stage(work: Callable[[], object], stages: Mapping[str, nn.Module]) -> dict[str, float]:
    """Seconds in each module, less those of the stages that it calls; the rest is `other`."""
    return _attribute(work, stages, now)


def by_stage(work: Callable[[], object], stages: Mapping[str, nn.Module]) -> dict[str, tuple[float, float]]:
    """The `seconds_by_stage`, each with its multiply-accumulates."""
    times = seconds_by_stage(work, stages)
    with FlopCounterMode(display=False) as counter:  # slows the work, so it gets a pass of its own
        operations = _attribute(work, stages, counter.get_total_flops)
    return {name: (times[name], operations[name] / 2) for name in [*stages, "other"]}


def _attribute(work: Callable[[], object], stages: Mapping[str, nn.Module], meter: Callable[[], float]) -> dict:
    totals, stack, last = defaultdict(float), ["other"], meter()

    def switch(entering: str | None) -> None:
        nonlocal last
        totals[stack[-1]] += (reading := meter()) - last
        last = reading
        stack.append(entering) if entering else stack.pop()

    with ExitStack() as hooks:
        for name, module in stages.items():
            hooks.enter_context(module.register_forward_pre_hook(lambda *_, name=name: switch(name)))
            hooks.enter_context(module.register_forward_hook(lambda *_: switch(None)))
        work()
    switch(None)
    return totals
