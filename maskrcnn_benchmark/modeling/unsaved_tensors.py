"""Finding the tensors of a module that a checkpoint does not hold."""

from collections.abc import Iterator, Mapping

from torch import Tensor, nn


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
