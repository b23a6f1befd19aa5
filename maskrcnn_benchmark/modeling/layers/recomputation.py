"""Trading time for memory in training, where a batch has very many pairs or objects."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils.checkpoint import checkpoint

T = TypeVar("T")

MANY_ROWS = 16_384  # the usual recipes have at most 12,288 pairs in a batch


def recomputed_if(is_large: bool, compute: Callable[..., T], *inputs: Any, **checkpoint_options: Any) -> T:
    """Call `compute`. If the batch `is_large` it keeps no activations, and the backward pass runs it again.

    It must change no running statistics, or they would count the batch twice.
    """
    if is_large and torch.is_grad_enabled():
        return checkpoint(compute, *inputs, use_reentrant=False, **checkpoint_options)
    return compute(*inputs)
