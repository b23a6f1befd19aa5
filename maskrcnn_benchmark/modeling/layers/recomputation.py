"""Trading time for memory in training, where a batch has very many pairs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

MANY_ROWS = 16_384  # the usual recipes have at most 12,288 pairs in a batch


def recomputed_if_large(rows: int, compute: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """Call `compute`. For a batch of more than MANY_ROWS it keeps no activations, and the backward pass runs it again.

    It must change no running statistics, or they would count the batch twice.
    """
    if rows > MANY_ROWS and torch.is_grad_enabled():
        return checkpoint(compute, *inputs, use_reentrant=False)
    return compute(*inputs)
