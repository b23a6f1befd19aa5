"""Averaging the gradients of several processes."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.distributed import world_size
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.structures.batch import Batch

Losses = Callable[[Batch], dict[str, Tensor]]


class _Losses(nn.Module):
    def __init__(self, model: Model):
        super().__init__()
        self.model = model
        # Torch warns of a search for unused parameters that finds none, so this gives it one to find.
        self.spare = nn.Parameter(torch.zeros(1, device=model.device))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.model.losses(batch)


def losses_on_all_processes(model: Model) -> Losses:
    """`model.losses`, with gradients that are averaged. A parameter may sit a step out, on any process."""
    if world_size() == 1:
        return model.losses
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*broadcast_buffers")  # older versions of torch lack its successor
        return nn.parallel.DistributedDataParallel(
            _Losses(model), broadcast_buffers=False, gradient_as_bucket_view=True, find_unused_parameters=True
        )
