"""Finding the tensors of a module that a checkpoint does not hold."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.errors import InputError


def unsaved_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The module's tensors that its state dict lacks, by name.

    They are buffers that are not persistent, and plain attributes, also those inside lists and dictionaries.
    """
    saved = {id(tensor) for tensor in module.state_dict(keep_vars=True).values()}
    found = {}
    for prefix, submodule in module.named_modules():
        attributes = {name: value for name, value in vars(submodule).items() if name != "_buffers"}
        attributes |= dict(submodule.named_buffers(recurse=False))
        for name, tensor in _tensors_in(attributes, prefix):
            if id(tensor) not in saved and tensor.numel():
                found[name.lstrip(".")] = tensor
    return found


def check_rebuilt_alike(module: nn.Module, rebuild: Callable[[], nn.Module], kind: str) -> None:
    """A tensor that is neither saved nor the same at every build would silently differ from the one in training."""
    first_build = unsaved_tensors(module)
    if not first_build:
        return
    rebuilt = rebuild()
    rebuilt.load_state_dict(module.state_dict())
    second_build = unsaved_tensors(rebuilt)
    for name, tensor in first_build.items():
        if tensor.grad_fn is not None:  # computed from the weights
            continue
        if not torch.allclose(tensor.cpu().to_dense(), second_build[name].cpu().to_dense(), equal_nan=True):
            raise InputError(
                f"does not hold the {kind}'s tensor `{name}`, which differs each time the {kind} is built; "
                "save it with register_buffer, and train again"
            )


def _tensors_in(value: object, name: str) -> Iterator[tuple[str, Tensor]]:
    """Each tensor in `value`, at any depth, with its dotted path from `name`."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors_in(item, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _tensors_in(item, f"{name}.{index}")
