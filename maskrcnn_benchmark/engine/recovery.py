"""Steps that fail: undoing what they did to running statistics, and deciding whether training can go on."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.errors import InputError

_MAX_OVERFLOWS = 5  # of the forward pass, in a row
_MAX_SKIPS = 20  # in a row. The loss scale starts at 2^16 and halves each time, so by then it is not the cause
ADVICE = "Earlier checkpoints are intact; try a lower SOLVER.BASE_LR"


class Diverged(InputError):
    """The numbers are no longer finite, so the state is not worth saving."""


class BufferBackup:
    """A copy of some modules' saved buffers, which a forward pass may change."""

    def __init__(self, parts: Iterable[nn.Module]):
        self._places = [
            (module, name)
            for part in parts
            for module in part.modules()
            for name, _ in module.named_buffers(recurse=False)
            if name not in module._non_persistent_buffers_set
        ]
        self._copies: list[Tensor] = []

    @torch.no_grad()
    def take(self) -> None:
        buffers = [getattr(module, name) for module, name in self._places]
        if [buffer.shape for buffer in buffers] != [copy.shape for copy in self._copies]:
            self._copies = [buffer.clone() for buffer in buffers]
            return
        for dtype in {buffer.dtype for buffer in buffers}:  # a GPU copies those of one type in one launch
            rows = [row for row, buffer in enumerate(buffers) if buffer.dtype == dtype]
            torch._foreach_copy_([self._copies[row] for row in rows], [buffers[row] for row in rows])

    @torch.no_grad()
    def restore(self) -> None:
        for (module, name), copy in zip(self._places, self._copies, strict=True):
            if getattr(module, name).shape == copy.shape:
                getattr(module, name).copy_(copy)
            else:
                setattr(module, name, copy.clone())


@dataclass
class Skips:
    """The steps that float16 could not take."""

    total: int = 0
    in_a_row: int = 0
    overflows_in_a_row: int = 0  # those of them in which a loss was not finite, and not only the gradient

    def count(self, step: int, is_skipped: bool, has_overflowed: bool) -> None:
        """Raise Diverged if there is no sign that the next step will do better."""
        self.total += is_skipped
        self.in_a_row = self.in_a_row + 1 if is_skipped else 0
        self.overflows_in_a_row = self.overflows_in_a_row + 1 if has_overflowed else 0
        if self.in_a_row >= _MAX_SKIPS or self.overflows_in_a_row >= _MAX_OVERFLOWS:
            what = "loss" if has_overflowed else "gradient"
            raise Diverged(
                f"at step {step} the {what} is not finite in float16, and the last {self.in_a_row} steps were skipped. "
                f"{ADVICE}, or DTYPE bfloat16"
            )

    def check_trained(self, steps: int) -> None:
        if 0 < steps == self.total:
            raise Diverged(
                f"all {steps} steps overflowed float16 and were skipped; train longer, or use DTYPE bfloat16"
            )
