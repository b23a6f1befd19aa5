"""Matching a checkpoint's tensors with a model's, all of them or none."""

from collections.abc import Mapping

from torch import Tensor

from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.compat.tensor_names import Renames, complete_translation


def fitting_weights(
    checkpoint: Checkpoint,
    wanted: Mapping[str, Tensor],
    head_renames: Renames | None = None,
    unused: tuple[str, ...] = (),
) -> dict[str, Tensor]:
    """The checkpoint's tensor for each of the `wanted` ones. It may have others only under the `unused` prefixes."""
    weights = checkpoint.weights
    if checkpoint.run is None:
        weights = complete_translation(weights, head_renames or {}, wanted)
    problem = _first_misfit(weights, wanted, unused)
    if problem:
        raise InputError(
            f"{checkpoint.path}: does not fit the model: {problem}. "
            "Are the head, the task, the widths and the classes those it was trained with?"
        )
    return {name: weights[name] for name in wanted}


def _first_misfit(weights: Mapping[str, Tensor], wanted: Mapping[str, Tensor], unused: tuple[str, ...]) -> str:
    """Why the weights do not fit, or an empty string if they do."""
    missing = [name for name in wanted if name not in weights]
    if missing:
        return f"it has no tensor {first_few(missing, 2)}"
    for name, tensor in wanted.items():
        if weights[name].shape != tensor.shape:
            return f"its {name} has shape {list(weights[name].shape)}, not {list(tensor.shape)}"
    surplus = [name for name in weights if name not in wanted and not name.startswith(unused)]
    return f"the model has no place for its {first_few(surplus, 2)}" if surplus else ""
