"""Counting the multiply-adds that a model takes for an image, with torch's counter.

That counts matrix products, convolutions and attention, and gives 0 for an operator that it does not know. So it gets
the formulas that it lacks, and any other operator that may hide such work means no figure at all.

Element-wise operators, norms, pooling, sampling and NMS do not count, and nor does work outside torch. A convolution
counts as a direct one, however it is computed.
"""

import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode
from torch.utils.module_tracker import ModuleTracker

from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.data.loader import InferenceBatches, PreparedSplit
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.runs.result import Cost

logger = logging.getLogger(__name__)

_MOST_IMAGES = 100
# One of torch's own operators that has such a word in its name must have a formula.
_WORDS_OF_PRODUCTS = {
    *("matmul", "dot", "vdot", "linear", "trilinear", "conv", "conv2d", "conv3d", "convolution", "fft"),
    *("attention", "transformer", "rnn", "lstm", "gru"),
}
_WITHOUT_PRODUCTS = ("prim::", "profiler::", "torchvision::nms", "torchvision::roi_")  # of other libraries

_Shape = Sequence[int]


def with_operations(cost: Cost, model: Model, prepared: PreparedSplit) -> Cost:
    """The cost with the mean count over a few images, if there can be one.

    Call it after the test, when all that the model prepares only once is done, and its Fourier convolutions are plain
    ones again. The images follow from the split alone, and pass one at a time, so that no padding is counted.
    """
    if model.spec.settings["MODEL.FEATURE_CACHE.LIMIT_GB"]:
        logger.warning("No operations are counted with the feature cache; MODEL.FEATURE_CACHE.LIMIT_GB 0 turns it off")
        return cost
    batches = InferenceBatches(prepared, 1)
    batches.batch_size = batches.stride = 1  # this process takes them all
    rows = range(0, len(batches), math.ceil(len(batches) / _MOST_IMAGES))
    counter = FlopCounterMode(display=False, custom_mapping=_formulas())
    counter.mod_tracker = _WholeModel()
    operators = _Operators()
    try:
        with _countable(model), operators, counter:
            for row in rows:
                model.checked_predictions(batches.build(row), model.spec.task)
    except Exception as error:  # the test has passed on these images, and must not be lost
        logger.debug("Counting has failed", exc_info=True)
        return _not_counted(cost, f"the model fails under torch's counter with {type(error).__name__}")
    unknown = [each.name() for each in operators.seen if each.overloadpacket not in counter.flop_registry]
    if hidden := sorted(filter(_may_hide_products, unknown)):
        return _not_counted(cost, f"the counter does not know {first_few(hidden)}")
    return replace(cost, multiply_adds=counter.get_total_flops() / 2 / len(rows), images_counted=len(rows))


def _not_counted(cost: Cost, reason: str) -> Cost:
    logger.warning(f"No operations are counted, since {reason}")
    return replace(cost, why_not_counted=reason)


@contextmanager
def _countable(model: Model) -> Iterator[None]:
    """Predict without compiled code and fused transformer layers, and leave the random state as it was."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(torch.random.fork_rng([model.device] if model.device.type == "cuda" else []))
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.compiler.set_stance("force_eager"), torch.no_grad(), model.runtime.autocast():
            yield


class _WholeModel(ModuleTracker):
    """Tracks no modules. Without gradients, torch's hooks fail on a module that is given a slice of a parameter."""

    def __enter__(self) -> "_WholeModel":
        return self

    def __exit__(self, *_: object) -> None:
        pass


class _Operators(TorchDispatchMode):
    """Notes the operators that run."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[Any] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.add(func)
        return func(*args, **(kwargs or {}))


def _may_hide_products(operator: str) -> bool:
    """For a name such as aten::addmm.out."""
    library, _, name = operator.partition("::")
    if library != "aten":
        return not operator.startswith(_WITHOUT_PRODUCTS)
    words = name.partition(".")[0].split("_")
    return any(word in _WORDS_OF_PRODUCTS or word.endswith(("mm", "mv")) for word in words)


def _formulas() -> dict[Any, Callable[..., int]]:
    """By operator. Each gets the shapes of its arguments, and gives two operations for a multiply-add."""
    aten = torch.ops.aten
    formulas: dict[Any, Callable[..., int]] = {
        aten.dot: lambda vector, *_, **__: 2 * math.prod(vector),
        aten.mv: lambda matrix, *_, **__: 2 * math.prod(matrix),
        aten.addmv: lambda bias, matrix, *_, **__: 2 * math.prod(matrix),
        aten.addmm_: _added_product,
        aten.baddbmm_: _added_product,
        aten._scaled_dot_product_flash_attention_for_cpu: _attention,
        aten.mkldnn_rnn_layer: lambda steps, of_input, of_state, *_, **__: _recurrent(steps, [of_input, of_state]),
        aten._cudnn_rnn: _recurrent,
        aten._thnn_fused_lstm_cell: lambda *_, **__: 0,  # only the gates; the products come before them
        aten._thnn_fused_gru_cell: lambda *_, **__: 0,
    }
    if torch.backends.mkldnn.is_available():
        formulas[torch.ops.onednn.qlinear_pointwise] = _int8_linear
    return formulas


def _added_product(total: _Shape, left: _Shape, *_: Any, **__: Any) -> int:
    return 2 * math.prod(total) * left[-1]


def _attention(queries: _Shape, keys: _Shape, values: _Shape, *_: Any, **__: Any) -> int:
    """Each is [B, heads, L, width]."""
    return 2 * math.prod(queries[:-1]) * keys[-2] * (queries[-1] + values[-1])


def _recurrent(steps: _Shape, weights: Sequence[_Shape], *_: Any, **__: Any) -> int:
    """Every step of every sequence meets each matrix once."""
    return 2 * math.prod(steps[:-1]) * sum(math.prod(weight) for weight in weights if len(weight) == 2)


def _int8_linear(inputs: _Shape, *_: Any, out_shape: _Shape, **__: Any) -> int:
    return 2 * math.prod(out_shape) * inputs[-1]
