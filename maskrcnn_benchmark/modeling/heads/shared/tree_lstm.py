"""Highway tree LSTMs. Each step handles one level of all trees."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.context import highway, sequence_dropout
from maskrcnn_benchmark.modeling.heads.shared.trees import Forest
from maskrcnn_benchmark.modeling.layers.labels import best_foreground
from maskrcnn_benchmark.structures.objects import Objects


def _gate_layers(widths_in: tuple[int, ...], width: int, gates: int, forget: slice) -> list[nn.Linear]:
    """One linear layer for each input of a cell, whose outputs are summed to give the gates.

    The weights are block-orthogonal, and the biases of the `forget` gates total 1.
    """
    layers = [nn.Linear(width_in, gates * width) for width_in in widths_in]
    for layer in layers:
        for block in layer.weight.detach().split(width):
            nn.init.orthogonal_(block)
        nn.init.zeros_(layer.bias)
        nn.init.constant_(layer.bias.view(gates, width)[forget], 1 / len(layers))
    return layers


class UpwardCell(nn.Module):
    """An LSTM from the leaves to the root. Its gates: input, output, left forget, right forget, candidate, highway."""

    def __init__(self, width_in: int, width: int):
        super().__init__()
        self.carry = nn.Linear(width_in, width)
        layers = _gate_layers((width_in, width, width), width, gates=6, forget=slice(2, 4))
        self.from_input, self.from_left, self.from_right = layers

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        """[N, width_in] to [N, width]."""
        input_gates = forest.by_level(self.from_input(inputs))
        carried = forest.by_level(self.carry(inputs))
        hidden = memory = inputs.new_zeros(0, self.carry.out_features)
        outputs = []
        for level in reversed(range(len(forest.level_sizes))):
            # The states of the level below, and a last row of zeros that stands for a missing child.
            below = F.pad(torch.cat([hidden, memory], 1), (0, 0, 0, 1))
            left, right = below[forest.children[level]].unbind(1)
            left_hidden, left_memory = left.chunk(2, 1)
            right_hidden, right_memory = right.chunk(2, 1)

            gates = input_gates[level] + self.from_left(left_hidden) + self.from_right(right_hidden)
            write, output, keep_left, keep_right, candidate, mix = gates.chunk(6, dim=1)
            memory = (
                write.sigmoid() * candidate.tanh()
                + keep_left.sigmoid() * left_memory
                + keep_right.sigmoid() * right_memory
            )
            hidden = highway(mix, output.sigmoid() * memory.tanh(), carried[level])
            outputs.append(hidden)
        return forest.by_object(outputs[::-1])


class DownwardCell(nn.Module):
    """An LSTM from the root to the leaves. Its gates: input, output, forget, candidate, highway."""

    def __init__(self, width_in: int, width: int):
        super().__init__()
        self.carry = nn.Linear(width_in, width)
        self.from_input, self.from_parent = _gate_layers((width_in, width), width, gates=5, forget=slice(2, 3))

    def step(self, gates: Tensor, carried: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden state and the memory of a level's nodes, from those of their parents."""
        write, output, forget, candidate, mix = (gates + self.from_parent(hidden)).chunk(5, dim=1)
        memory = write.sigmoid() * candidate.tanh() + forget.sigmoid() * memory
        return highway(mix, output.sigmoid() * memory.tanh(), carried), memory

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        """[N, width_in] to [N, width]."""
        input_gates = forest.by_level(self.from_input(inputs))
        carried = forest.by_level(self.carry(inputs))
        hidden = memory = inputs.new_zeros(1, self.carry.out_features)  # the parent of every root
        outputs = []
        for level, parents in enumerate(forest.parents):
            hidden, memory = self.step(input_gates[level], carried[level], hidden[parents], memory[parents])
            outputs.append(hidden)
        return forest.by_object(outputs)


class TreeEncoder(nn.Module):
    """A bidirectional tree LSTM, from [N, width_in] to [N, width]. Each direction gives half of the output."""

    def __init__(self, width_in: int, width: int, layers: int):
        super().__init__()
        self.width = width
        self.layers = nn.ModuleList()
        for layer_width_in in [width_in] + [width] * (layers - 1):
            up = UpwardCell(layer_width_in, width // 2)
            down = DownwardCell(layer_width_in, width - width // 2)
            self.layers.append(nn.ModuleDict({"up": up, "down": down}))

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        if not len(inputs):
            return inputs.new_zeros(0, self.width)
        for layer in self.layers:
            up, down = layer.children()
            inputs = torch.cat([up(inputs, forest), down(inputs, forest)], 1)
        return inputs


class TreeDecoder(nn.Module):
    """Classifies each object given its parent's label, which in training is sampled and never the true one."""

    def __init__(self, spec: HeadSpec, width_in: int):
        super().__init__()
        self.spec = spec
        self.embedding = spec.label_embedding(start_row=True)
        self.cell = DownwardCell(width_in + spec.embed_dim, spec.hidden_dim)
        self.classifier = nn.Linear(spec.hidden_dim, spec.num_classes)

    def forward(self, inputs: Tensor, forest: Forest, objects: Objects) -> tuple[Tensor, Tensor]:
        """[N, C] logits and [N] labels."""
        if not len(inputs):
            return objects.logits, objects.labels
        width = self.spec.hidden_dim
        segments = objects.segments

        # The cell reads [input; parent's label]. The input's part of its two linear maps runs once, for all levels.
        widths = [inputs.shape[1], self.spec.embed_dim]
        gate_input_weight, gate_label_weight = self.cell.from_input.weight.split(widths, dim=1)
        carry_input_weight, carry_label_weight = self.cell.carry.weight.split(widths, dim=1)
        input_gates = forest.by_level(F.linear(inputs, gate_input_weight, self.cell.from_input.bias))
        input_carried = forest.by_level(F.linear(inputs, carry_input_weight, self.cell.carry.bias))

        tree_masks = sequence_dropout(self.spec.dropout, self.training, inputs, len(segments.counts), width)
        dropout_masks = forest.by_level(tree_masks[segments.image])
        draws = forest.by_level(objects.scores if objects.draws is None else objects.draws)  # read only in training

        hidden = memory = inputs.new_zeros(1, width)  # the parent of every root
        passed_down = forest.rows.new_zeros(1)  # rows of `embedding`; 0 starts a tree
        all_logits = []
        for level, parents in enumerate(forest.parents):
            parent_label = self.embedding(passed_down[parents])
            gates = input_gates[level] + F.linear(parent_label, gate_label_weight)
            carried = input_carried[level] + F.linear(parent_label, carry_label_weight)
            hidden, memory = self.cell.step(gates, carried, hidden[parents], memory[parents])
            hidden = hidden * dropout_masks[level]

            level_logits = self.classifier(hidden).float()
            all_logits.append(level_logits)
            labels = _sample_foreground(level_logits, draws[level]) if self.training else best_foreground(level_logits)
            passed_down = labels + 1
        logits = forest.by_object(all_logits)
        return logits, best_foreground(logits)


def _sample_foreground(logits: Tensor, draws: Tensor) -> Tensor:
    """Sample [N] labels from the softmax of the foreground logits, with [N] uniform `draws`."""
    cumulative = logits[:, 1:].softmax(1).cumsum(1)
    return (cumulative[:, :-1] < draws[:, None]).sum(1) + 1
