"""The highway LSTM of MOTIFS' decoder and of VCTree, over sequences or trees.

Its N nodes are in level order, and a node reads the states of S others on the level before: its predecessor, its
parent, or its two children. A loop computes the states of one level at a time, outside autograd. Autograd would launch
some forty small kernels for each level on the way back, so the gradient has a loop of its own, which needs seven.
That loop gives first derivatives only.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Levels:
    """The order in which the nodes are computed."""

    spans: list[slice]  # the nodes of each level, in that order
    sources: Tensor  # [N, S] the nodes whose states each node reads; N stands for none, whose state is 0


@dataclass(frozen=True)
class Cell:
    """One step of the LSTM. Its fields say which of G blocks of width W is which gate."""

    write: int
    forget: tuple[int, ...]  # one for each source
    candidate: int
    output: int
    mix: int  # the highway's gate
    carried: int  # no gate, but the input that the highway carries. It is the last block

    def memory(self, blocks: Tensor, opened: Tensor, source_memories: Tensor) -> Tensor:
        """[K, W], from the [K, G, W] blocks, their sigmoids, and the [K, S, W] memories of the sources."""
        memory = opened[:, self.write] * blocks[:, self.candidate].tanh()
        for source, forget in enumerate(self.forget):
            memory = torch.addcmul(memory, opened[:, forget], source_memories[:, source])
        return memory

    def hidden(self, blocks: Tensor, opened: Tensor, memory: Tensor, dropout_mask: Tensor | None) -> Tensor:
        """[K, W], from the same blocks and the [K, W] new memory."""
        hidden = torch.lerp(blocks[:, self.carried], opened[:, self.output] * memory.tanh(), opened[:, self.mix])
        return hidden if dropout_mask is None else hidden * dropout_mask


@dataclass(frozen=True)
class Feedback:
    """What makes the LSTM a decoder: each node is given a label, and the nodes that read it are fed that label."""

    table: Tensor  # [C + 1, G * W] what is added to the blocks: row 0 without a source, and row l + 1 for label l
    classifier: torch.nn.Linear
    # From a level's [K, C - 1] foreground logits and its span, to the [K] columns that are chosen.
    choose: Callable[[Tensor, slice], Tensor]


def highway_lstm(
    cell: Cell,
    levels: Levels,
    inputs: Tensor,
    weight: Tensor,
    dropout_mask: Tensor | None = None,
    feedback: Feedback | None = None,
) -> tuple[Tensor, Tensor]:
    """[N, W] hidden states, and the [N] labels that `feedback` chose.

    `inputs` is [N, G * W], the blocks before the sources are added, with all biases. `weight` is [(G - 1) * W, S * W],
    from the sources' hidden states to the gates. `dropout_mask` is [N, W].
    """
    width = weight.shape[1] // len(cell.forget)
    weight = F.pad(weight, (0, 0, 0, width))  # the sources add nothing to what is carried
    inputs = inputs.to(weight.dtype)
    with torch.autocast(inputs.device.type, enabled=False):  # the products are too small to gain from it
        states, labels = _run(cell, levels, inputs, weight, dropout_mask, feedback)
    if not torch.is_grad_enabled():
        return states[:-1, 0], labels[:-1]
    if feedback is not None:
        inputs = inputs + F.embedding(labels[levels.sources[:, 0]] + 1, feedback.table)
    return _WithGradient.apply(inputs, weight, states, dropout_mask, cell, levels), labels[:-1]


@torch.no_grad()
def _run(
    cell: Cell, levels: Levels, inputs: Tensor, weight: Tensor, dropout_mask: Tensor | None, feedback: Feedback | None
) -> tuple[Tensor, Tensor]:
    """[N + 1, 2, W] hidden states and memories, and [N + 1] labels. The last row is that of no node: 0 and -1."""
    width = weight.shape[1] // len(cell.forget)
    states = inputs.new_zeros(len(inputs) + 1, 2, width)
    table_rows = levels.sources.new_zeros(len(inputs) + 1)
    for span in levels.spans:
        sources = levels.sources[span]
        source_hidden, source_memories = states[sources].unbind(2)  # [K, S, W] each
        blocks = torch.addmm(inputs[span], source_hidden.flatten(1), weight.T)
        if feedback is not None:
            blocks += feedback.table[table_rows[sources[:, 0]]]
        blocks = blocks.unflatten(1, (-1, width))
        opened = blocks.sigmoid()
        memory = cell.memory(blocks, opened, source_memories)
        hidden = cell.hidden(blocks, opened, memory, None if dropout_mask is None else dropout_mask[span])
        torch.stack([hidden, memory], 1, out=states[span])
        if feedback is not None:
            columns = feedback.choose(feedback.classifier(hidden)[:, 1:], span)
            torch.add(columns, 2, out=table_rows[span])  # column c is label c + 1
    return states, table_rows - 1


class _WithGradient(torch.autograd.Function):
    """Gives the finished hidden states their gradient with respect to the inputs and the weight."""

    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        weight: Tensor,
        states: Tensor,
        dropout_mask: Tensor | None,
        cell: Cell,
        levels: Levels,
    ) -> Tensor:
        context.save_for_backward(inputs, weight, states, dropout_mask)
        context.cell, context.levels = cell, levels
        return states[:-1, 0].clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        inputs, weight, states, dropout_mask = context.saved_tensors
        with torch.autocast(inputs.device.type, enabled=False):
            source_hidden, source_memories = states[context.levels.sources].unbind(2)
            source_hidden = source_hidden.flatten(1)  # [N, S * W]
            blocks = torch.addmm(inputs, source_hidden, weight.T).unflatten(1, (-1, states.shape[2]))
            slopes = _Slopes.of(context.cell, blocks, source_memories, dropout_mask)
            of_blocks = _back_through_levels(context.levels, slopes, weight, gradient)
            return of_blocks, of_blocks.T @ source_hidden, None, None, None, None


@dataclass(frozen=True)
class _Slopes:
    """The derivatives of one step, for all nodes at once. A cell works on each of its W columns alone."""

    memory_by_blocks: Tensor  # [N, G, W]
    memory_by_sources: Tensor  # [N, S, W] by the memories of the sources
    hidden_by_blocks: Tensor  # [N, G, W] with the memory held fixed
    hidden_by_memory: Tensor  # [N, W]

    @classmethod
    @torch.enable_grad()
    def of(cls, cell: Cell, blocks: Tensor, source_memories: Tensor, dropout_mask: Tensor | None) -> "_Slopes":
        blocks = blocks.detach().requires_grad_()
        source_memories = source_memories.detach().requires_grad_()
        memory = cell.memory(blocks, blocks.sigmoid(), source_memories)
        fixed_memory = memory.detach().requires_grad_()
        hidden = cell.hidden(blocks, blocks.sigmoid(), fixed_memory, dropout_mask)
        return cls(
            *torch.autograd.grad(memory.sum(), (blocks, source_memories)),
            *torch.autograd.grad(hidden.sum(), (blocks, fixed_memory)),
        )


def _back_through_levels(levels: Levels, slopes: _Slopes, weight: Tensor, gradient: Tensor) -> Tensor:
    """[N, G * W] the gradient of the blocks, from the [N, W] gradient of the hidden states."""
    of_hidden = F.pad(gradient, (0, 0, 0, 1))  # the last row takes what flows to no node
    of_memory = torch.zeros_like(of_hidden)
    of_blocks = torch.empty_like(slopes.hidden_by_blocks)
    for span in reversed(levels.spans):
        hidden = of_hidden[span, None]  # [K, 1, W], complete now that all who read these nodes are done
        memory = torch.addcmul(of_memory[span, None], hidden, slopes.hidden_by_memory[span, None])
        through_hidden = hidden * slopes.hidden_by_blocks[span]
        torch.addcmul(through_hidden, memory, slopes.memory_by_blocks[span], out=of_blocks[span])

        sources = levels.sources[span].flatten()  # [K * S]
        of_hidden.index_add_(0, sources, (of_blocks[span].flatten(1) @ weight).view(len(sources), -1))
        of_memory.index_add_(0, sources, (memory * slopes.memory_by_sources[span]).flatten(0, 1))
    return of_blocks.flatten(1)


def spans_of(sizes: list[int]) -> list[slice]:
    """The rows of consecutive levels of these sizes."""
    ends = list(accumulate(sizes))
    return [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
