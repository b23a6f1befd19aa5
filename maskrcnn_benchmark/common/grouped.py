"""Reductions over the rows that share a group, such as the pairs of one subject. None makes the host wait."""

import torch
from torch import Tensor


def group_sum(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    """Sum [K, ...] rows by their [K] groups, to [count, ...] float32. An empty group gets zeros."""
    totals = rows.new_zeros(count, *rows.shape[1:], dtype=torch.float32)
    return totals.index_add(0, groups, rows.float())


def group_max(rows: Tensor, groups: Tensor, count: int, empty: float) -> Tensor:
    """The [count, ...] maximum of [K, ...] rows by their [K] groups. An empty group gets `empty`."""
    trailing_ones = [1] * (rows.ndim - 1)
    index = groups.view(-1, *trailing_ones).expand_as(rows)
    maxima = rows.new_full((count, *rows.shape[1:]), empty)
    return maxima.scatter_reduce(0, index, rows, "amax", include_self=False)


def group_log_softmax(scores: Tensor, groups: Tensor, count: int) -> Tensor:
    """The log-softmax of [K, ...] scores over the rows of each group, in float32."""
    scores = scores.float()
    maxima = group_max(scores.detach(), groups, count, 0)
    shifted = scores - maxima.index_select(0, groups)
    totals = group_sum(shifted.exp(), groups, count)
    return shifted - totals.index_select(0, groups).log()
