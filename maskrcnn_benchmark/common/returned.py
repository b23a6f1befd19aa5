"""Checks of what a part returns, so that a plug-in's mistake is reported where it is made."""

from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError

_LOGGED_BESIDES = ("loss", "gradient_norm", "learning_rate", "loss_scale", "skipped_steps")


def wrong_return(part: object, method: str, expected: str, value: object) -> InputError:
    """The error for a part whose `method` has returned `value`."""
    place = f"{type(part).__name__}.{method}"
    name = getattr(part, "registered_as", "")
    if name:
        place = f"{name}: {place}"
    return InputError(f"{place} must return {expected}, not {_described(value)}")


def check_tensor(
    part: object, method: str, value: object, shape: Mapping[str, int | None], field: str = "", whole: bool = False
) -> None:
    """`shape` has each axis' letter and length, which is None if any will do. A `whole` tensor holds int64."""
    if isinstance(value, Tensor) and value.ndim == len(shape):
        has_right_type = value.dtype == torch.int64 if whole else value.is_floating_point()
        lengths = zip(shape.values(), value.shape, strict=True)
        if has_right_type and all(wanted in (None, length) for wanted, length in lengths):
            return
    kind = "an int64" if whole else "a float"
    numbers = ", ".join("any" if length is None else str(length) for length in shape.values())
    expected = f"{kind} tensor of shape [{', '.join(shape)}], here [{numbers}]" if shape else f"{kind} scalar tensor"
    raise wrong_return(part, method, f"`{field}` as {expected}" if field else expected, value)


def check_losses(part: object, method: str, losses: object) -> None:
    if not isinstance(losses, Mapping) or not all(isinstance(name, str) for name in losses):
        raise wrong_return(part, method, "its losses as a dict of scalar tensors by name", losses)
    for name, loss in losses.items():
        check_tensor(part, method, loss, {}, field=name)


def check_loss_names(part: str, losses: Mapping[str, Tensor], taken: Collection[str] = ()) -> None:
    for name in losses:
        if name in taken or name in _LOGGED_BESIDES:
            raise InputError(f"{part} returns a loss named {name!r}, and the log has that name already; rename it")


def _described(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {list(value.shape)} and type {str(value.dtype).removeprefix('torch.')}"
    if isinstance(value, np.ndarray):
        return f"a NumPy array of shape {list(value.shape)} and type {value.dtype}"
    if value is None or isinstance(value, int | float | str):
        return str(value)
    return f"a {type(value).__name__}"
