"""Exchanges between processes. With these sums, an update does not depend on how a batch is divided among them.

Every process must make the same calls in the same order, also when it has no rows.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def gather(value: Any) -> list[Any]:
    """Every process's value, in the order of their ranks."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def from_first_process(value: T) -> T:
    """The first process's value, in every process."""
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values, 0)
    return values[0]


def copy_from_first_process(tensors: Iterable[Tensor]) -> None:
    """Overwrite the tensors with the first process's."""
    if world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)


def global_sum(values: Tensor) -> Tensor:
    """The element-wise sum over processes, without gradient."""
    values = values.detach()
    if world_size() > 1:
        values = values.clone()
        dist.all_reduce(values)
    return values


def global_ratio(total: Tensor, count: Tensor | float) -> Tensor:
    """This process's part of (sum of all totals) / (sum of all counts); 0 if there is nothing to count.

    It is scaled so that the average over processes, which DDP takes of the gradients, is that ratio.
    """
    if not isinstance(count, Tensor):
        count = torch.full((), float(count), device=total.device)
    count = count.float()
    return total * (world_size() / global_sum(count).clamp(min=1e-12))


def global_mean(values: Tensor) -> Tensor:
    """The mean of all processes' values, for an auxiliary loss.

    Each process gets its part, scaled so that the average over the processes is that mean.
    """
    return global_ratio(values.float().sum(), values.numel())
