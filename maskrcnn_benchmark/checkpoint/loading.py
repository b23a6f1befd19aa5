"""Putting a checkpoint's tensors into a model, all of them or none."""

from collections.abc import Mapping

from torch import nn

from maskrcnn_benchmark.checkpoint.files import Checkpoint
from maskrcnn_benchmark.checkpoint.upstream import Renames, complete_translation
from maskrcnn_benchmark.structures.errors import InputError, first_few


def load_weights(
    model: nn.Module, checkpoint: Checkpoint, head_names: Renames, unused: tuple[str, ...], prefix: str = ""
) -> None:
    """Load the tensors under `prefix`. The checkpoint may have surplus ones only under the `unused` prefixes."""
    wanted = model.state_dict(prefix=prefix)
    weights: Mapping = {name: tensor for name, tensor in checkpoint.weights.items() if name.startswith(prefix)}
    if checkpoint.run is None:
        weights = complete_translation(weights, head_names, wanted)

    problem = None
    if missing := [name for name in wanted if name not in weights]:
        problem = f"it has no tensor {first_few(missing, 2)}"
    elif other := next((name for name in wanted if weights[name].shape != wanted[name].shape), None):
        problem = f"its {other} has shape {list(weights[other].shape)}, not {list(wanted[other].shape)}"
    elif surplus := [name for name in weights if name not in wanted and not name.startswith(unused)]:
        problem = f"the model has no place for its {first_few(surplus, 2)}"
    if problem:
        raise InputError(
            f"{checkpoint.path}: does not fit the model: {problem}. "
            "Are the head, the task, the widths and the classes those it was trained with?"
        )
    model.load_state_dict({name.removeprefix(prefix): weights[name] for name in wanted})
