"""Running statistics that are right from the first step.

Scene-Graph-Benchmark's momenta are as low as 0.0005, so after a short run its statistics are still close to
their initial values. Here a statistic is the plain average of all steps until the momentum takes over.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum


def _next_rate(steps: Tensor, momentum: float, has_rows: Tensor) -> Tensor:
    """Count a step in `steps`, and return the share that it gets in a running statistic.

    A step without rows is not counted, and gets 0. `has_rows` is a tensor, since an `if` would wait for the device.
    """
    steps += has_rows
    return steps.clamp(min=1).reciprocal().clamp(min=momentum) * has_rows


class RunningMean(nn.Module):
    """The mean of the rows that training has seen."""

    mean: Tensor
    num_batches_tracked: Tensor

    def __init__(self, width: int, momentum: float):
        super().__init__()
        self.momentum = momentum
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    @torch.no_grad()
    def update(self, rows: Tensor) -> None:
        """Take in one step's [K, width] rows, together with those of the other processes."""
        # A column of ones counts the rows in the same exchange.
        sums = global_sum(F.pad(rows.float(), (0, 1), value=1).sum(0))
        total, count = sums[:-1], sums[-1]
        rate = _next_rate(self.num_batches_tracked, self.momentum, count > 0)
        self.mean.lerp_(total / count.clamp(min=1), rate)


class Standardised(nn.Module):
    """Gives each column of an input that needs no gradient a mean of 0 and a variance of 1, by running statistics."""

    def __init__(self, width: int, momentum: float = 0.01):
        super().__init__()
        self.moments = RunningMean(2 * width, momentum)

    def forward(self, rows: Tensor) -> Tensor:
        if self.training:
            self.moments.update(torch.cat([rows, rows.square()], 1))
        mean, mean_square = self.moments.mean.chunk(2)
        return (rows - mean) * ((mean_square - mean.square()).clamp(min=0) + 1e-4).rsqrt()


class NormalisedLinear(nn.Module):
    """A linear map and a batch norm over the rows of all processes, for inputs that need no gradient.

    The output's batch statistics follow from the input's mean and covariance. Only those are exchanged,
    so the backward pass needs no communication, and a process may have one row or none.
    """

    def __init__(self, width_in: int, width_out: int, momentum: float = 0.001):
        super().__init__()
        self.linear = nn.Linear(width_in, width_out)
        self.norm: Any = nn.BatchNorm1d(width_out, momentum=momentum)  # holds the state; never called

    def forward(self, rows: Tensor) -> Tensor:
        """[K, width_in] to [K, width_out], in float32."""
        with torch.autocast(rows.device.type, enabled=False):
            if self.training:
                mean, variance = self._statistics(rows)
            else:
                mean, variance = self.norm.running_mean, self.norm.running_var
            centred = self.linear(rows) - mean
            scale = self.norm.weight * (variance + self.norm.eps).rsqrt()
            return centred * scale + self.norm.bias

    def _statistics(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's mean and variance of the linear map's output. It also updates the running ones."""
        # With a column of ones, one product and one exchange give the count, the sums and the sums of products.
        extended = F.pad(rows.detach().double(), (0, 1), value=1)
        moments = global_sum(extended.T @ extended)
        count = moments[-1, -1]
        sums = moments[-1, :-1]
        products = moments[:-1, :-1]
        input_mean = sums / count.clamp(min=1)
        covariance = products / count.clamp(min=1) - input_mean.outer(input_mean)

        weight = self.linear.weight
        mean = self.linear(input_mean.float())
        variance = ((weight @ covariance.float()) * weight).sum(1).clamp(min=0)
        with torch.no_grad():
            rate = _next_rate(self.norm.num_batches_tracked, self.norm.momentum, count > 1)
            unbiased_variance = variance * (count / (count - 1).clamp(min=1)).float()
            self.norm.running_mean.lerp_(mean, rate)
            self.norm.running_var.lerp_(unbiased_variance, rate)
        return mean, variance


class LocalBatchNorm(nn.BatchNorm2d):
    """Batch norm over this process's rows, of which there may be none."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def forward(self, maps: Tensor) -> Tensor:
        if not self.training or len(maps) < 2:
            return F.batch_norm(maps, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        # With a momentum of 1, batch_norm overwrites these two with the batch's statistics.
        mean = torch.zeros_like(self.running_mean)
        variance = torch.ones_like(self.running_var)
        maps = F.batch_norm(maps, mean, variance, self.weight, self.bias, training=True, momentum=1.0, eps=self.eps)
        rate = _next_rate(self.num_batches_tracked, self.momentum, torch.ones_like(self.num_batches_tracked))
        self.running_mean.lerp_(mean, rate)
        self.running_var.lerp_(variance, rate)
        return maps
