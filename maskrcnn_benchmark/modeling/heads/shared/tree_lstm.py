"""VCTree's highway tree LSTMs. Between `forest.rows` and `forest.positions`, the objects are in level order."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.context import sequence_dropout
from maskrcnn_benchmark.modeling.heads.shared.highway_lstm import Cell, Feedback, highway_lstm
from maskrcnn_benchmark.modeling.heads.shared.trees import Forest
from maskrcnn_benchmark.modeling.layers.labels import best_foreground
from maskrcnn_benchmark.structures.objects import Objects

_UPWARD = Cell(write=0, output=1, forget=(2, 3), candidate=4, mix=5, carried=6)
_DOWNWARD = Cell(write=0, output=1, forget=(2,), candidate=3, mix=4, carried=5)


def _gate_layers(widths_in: tuple[int, ...], width: int, cell: Cell) -> list[nn.Linear]:
    """One linear layer for each input of a cell, whose outputs are summed to give the gates.

    The weights are block-orthogonal, and the biases of the forget gates total 1.
    """
    num_gates = cell.carried
    layers = [nn.Linear(width_in, num_gates * width) for width_in in widths_in]
    for layer in layers:
        for block in layer.weight.detach().split(width):
            nn.init.orthogonal_(block)
        nn.init.zeros_(layer.bias)
        for forget in cell.forget:
            nn.init.constant_(layer.bias.view(num_gates, width)[forget], 1 / len(layers))
    return layers


def _carry_layer(width_in: int, width: int) -> nn.Linear:
    """The highway's map of a cell's input, with orthogonal weights."""
    layer = nn.Linear(width_in, width)
    nn.init.orthogonal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class UpwardCell(nn.Module):
    """An LSTM from the leaves to the root."""

    def __init__(self, width_in: int, width: int):
        super().__init__()
        self.carry = _carry_layer(width_in, width)
        self.from_input, self.from_left, self.from_right = _gate_layers((width_in, width, width), width, _UPWARD)

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        """[N, width_in] to [N, width]."""
        gates = self.from_input(inputs) + (self.from_left.bias + self.from_right.bias)
        weight = torch.cat([self.from_left.weight, self.from_right.weight], 1)
        hidden, _ = highway_lstm(_UPWARD, forest.upward, torch.cat([gates, self.carry(inputs)], 1), weight)
        return hidden


class DownwardCell(nn.Module):
    """An LSTM from the root to the leaves."""

    def __init__(self, width_in: int, width: int):
        super().__init__()
        self.carry = _carry_layer(width_in, width)
        self.from_input, self.from_parent = _gate_layers((width_in, width), width, _DOWNWARD)

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        """[N, width_in] to [N, width]."""
        hidden, _ = highway_lstm(_DOWNWARD, forest.downward, self.blocks(inputs), self.from_parent.weight)
        return hidden

    def blocks(self, inputs: Tensor, columns: slice = slice(None), with_biases: bool = True) -> Tensor:
        """[K, 6 * width] the gates and what is carried, from these `columns` of the cell's input."""
        gates = F.linear(inputs, self.from_input.weight[:, columns])
        blocks = torch.cat([gates, F.linear(inputs, self.carry.weight[:, columns])], 1)
        if not with_biases:
            return blocks
        return blocks + torch.cat([self.from_input.bias + self.from_parent.bias, self.carry.bias])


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
        states = inputs.index_select(0, forest.rows)
        for layer in self.layers:
            up, down = layer.children()
            states = torch.cat([up(states, forest), down(states, forest)], 1)
        return states.index_select(0, forest.positions)


class TreeDecoder(nn.Module):
    """Classifies each object given its parent's label, which in training is sampled and never the true one."""

    def __init__(self, spec: HeadSpec, width_in: int):
        super().__init__()
        self.spec = spec
        self.embedding = spec.label_embedding(start_row=True)
        self.cell = DownwardCell(width_in + spec.embed_dim, spec.hidden_dim)  # it reads [input; parent's label]
        self.classifier = nn.Linear(spec.hidden_dim, spec.num_classes)

    def forward(self, inputs: Tensor, forest: Forest, objects: Objects) -> tuple[Tensor, Tensor]:
        """[N, C] logits and [N] labels."""
        if not len(inputs):
            return objects.logits, objects.labels
        width_in = inputs.shape[1]
        blocks = self.cell.blocks(inputs.index_select(0, forest.rows), slice(width_in))
        of_labels = self.cell.blocks(self.embedding.weight, slice(width_in, None), with_biases=False)
        draws = (objects.scores if objects.draws is None else objects.draws)[forest.rows]  # read only in training

        def choose(foreground_logits: Tensor, span: slice) -> Tensor:
            return _sample(foreground_logits, draws[span]) if self.training else foreground_logits.argmax(1)

        images = objects.segments.image[forest.rows]
        dropout_mask = sequence_dropout(self.spec, self.training, images, len(objects.segments.counts))
        feedback = Feedback(of_labels, self.classifier, choose)
        weight = self.cell.from_parent.weight
        hidden, _ = highway_lstm(_DOWNWARD, forest.downward, blocks, weight, dropout_mask, feedback)
        logits = self.classifier(hidden).float().index_select(0, forest.positions)
        return logits, best_foreground(logits)


def _sample(logits: Tensor, draws: Tensor) -> Tensor:
    """Sample [K] columns from the softmax of the logits, with [K] uniform `draws`."""
    cumulative = logits.softmax(1).cumsum(1)
    return (cumulative[:, :-1] < draws[:, None]).sum(1)
