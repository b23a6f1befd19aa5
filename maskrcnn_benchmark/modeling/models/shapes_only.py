"""Building modules whose tensors have shapes and no values."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _Shortcuts(TorchFunctionMode):
    """Two operations for which, on the meta device, torch would take over a second to import its compiler."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (nn.init.normal_, Tensor.normal_):
            tensor = args[0] if args else kwargs["tensor"]
            if tensor.is_meta:
                return tensor  # it has no values to draw
        if func is torch.empty_like and kwargs.keys() == {"device"} and args[0].is_contiguous():  # in `to_empty`
            return torch.empty_strided(args[0].shape, args[0].stride(), dtype=args[0].dtype, **kwargs)
        return func(*args, **kwargs)


@contextmanager
def shapes_only() -> Iterator[None]:
    """New tensors are on the meta device, unless they are given another."""
    with torch.device("meta"), _Shortcuts():
        yield
