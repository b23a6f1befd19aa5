"""Reductions over the rows that share a group, such as the pairs of one subject. None makes the host wait."""

import torch
from torch import Tensor


def group_sum(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    """[K, ...] to [count, ...] float32. `groups` is [K]; an empty group gets zeros."""
    return rows.new_zeros(count, *rows.shape[1:], dtype=torch.float32).index_add(0, groups, rows.float())


def group_max(rows: Tensor, groups: Tensor, count: int, empty: float) -> Tensor:
    """As `group_sum`, with `empty` for an empty group."""
    index = groups.view(-1, *[1] * (rows.ndim - 1)).expand_as(rows)
    return rows.new_full((count, *rows.shape[1:]), empty).scatter_reduce(0, index, rows, "amax", include_self=False)


def group_log_softmax(scores: Tensor, groups: Tensor, count: int) -> Tensor:
    """[K, ...] float32, normalised over the rows of each group."""
    scores = scores.float()
    shifted = scores - group_max(scores.detach(), groups, count, 0).index_select(0, groups)
    return shifted - group_sum(shifted.exp(), groups, count).index_select(0, groups).log()
