"""Averaging the gradients of several processes."""

import warnings
from typing import Any

import torch
from torch import nn

from maskrcnn_benchmark.common.distributed import world_size


class _WithSpareParameter(nn.Module):
    """Torch warns of a search for unused parameters that finds none, so this gives it one to find."""

    def __init__(self, objective: nn.Module):
        super().__init__()
        self.objective = objective
        self.spare = nn.Parameter(torch.zeros(1, device=next(objective.parameters()).device))

    def forward(self, *arguments: Any) -> Any:
        return self.objective(*arguments)


def for_all_processes(objective: nn.Module) -> nn.Module:
    """The objective, wrapped if there are several processes. A parameter may sit a step out, on any of them."""
    if world_size() == 1:
        return objective
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*broadcast_buffers")  # older versions of torch lack its successor
        return nn.parallel.DistributedDataParallel(
            _WithSpareParameter(objective),
            broadcast_buffers=False,
            gradient_as_bucket_view=True,
            find_unused_parameters=True,
        )
