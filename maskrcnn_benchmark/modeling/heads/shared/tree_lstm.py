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
    """Layers whose outputs are summed: block-orthogonal, with forget biases that total 1."""
    layers = [nn.Linear(width_in, gates * width) for width_in in widths_in]
    for layer in layers:
        for block in layer.weight.detach().split(width):
            nn.init.orthogonal_(block)
        nn.init.zeros_(layer.bias)
        nn.init.constant_(layer.bias.view(gates, width)[forget], 1 / len(layers))
    return layers


class UpwardCell(nn.Module):
    """Gates: input, output, left forget, right forget, candidate, highway."""

    def __init__(self, width_in: int, width: int):
        super().__init__()
        self.carry = nn.Linear(width_in, width)
        self.from_input, self.from_left, self.from_right = _gate_layers((width_in, width, width), width, 6, slice(2, 4))

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        levels = zip(
            forest.by_level(self.from_input(inputs)), forest.by_level(self.carry(inputs)), forest.children, strict=True
        )
        hidden = memory = inputs.new_zeros(0, self.carry.out_features)
        outputs = []
        for gates, carried, children in reversed(list(levels)):
            left, right = F.pad(torch.cat([hidden, memory], 1), (0, 0, 0, 1))[children].unbind(1)
            (left_hidden, left_memory), (right_hidden, right_memory) = left.chunk(2, 1), right.chunk(2, 1)
            gates = gates + self.from_left(left_hidden) + self.from_right(right_hidden)
            write, output, keep_left, keep_right, candidate, mix = gates.chunk(6, dim=1)
            memory = (
                write.sigmoid() * candidate.tanh()
                + keep_left.sigmoid() * left_memory
                + keep_right.sigmoid() * right_memory
            )
            hidden = highway(mix, output.sigmoid() * memory.tanh(), carried)
            outputs.append(hidden)
        return forest.by_object(outputs[::-1])


class DownwardCell(nn.Module):
    """Gates: input, output, forget, candidate, highway."""

    def __init__(self, width_in: int, width: int):
        super().__init__()
        self.carry = nn.Linear(width_in, width)
        self.from_input, self.from_parent = _gate_layers((width_in, width), width, 5, slice(2, 3))

    def step(self, gates: Tensor, carried: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """From the parents' state to the children's."""
        write, output, forget, candidate, mix = (gates + self.from_parent(hidden)).chunk(5, dim=1)
        memory = write.sigmoid() * candidate.tanh() + forget.sigmoid() * memory
        return highway(mix, output.sigmoid() * memory.tanh(), carried), memory

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        levels = zip(
            forest.by_level(self.from_input(inputs)), forest.by_level(self.carry(inputs)), forest.parents, strict=True
        )
        hidden = memory = inputs.new_zeros(1, self.carry.out_features)
        outputs = []
        for gates, carried, parents in levels:
            hidden, memory = self.step(gates, carried, hidden[parents], memory[parents])
            outputs.append(hidden)
        return forest.by_object(outputs)


class TreeEncoder(nn.Module):
    def __init__(self, width_in: int, width: int, layers: int):
        super().__init__()
        self.width = width
        self.layers = nn.ModuleList(
            nn.ModuleDict({"up": UpwardCell(own, width // 2), "down": DownwardCell(own, width - width // 2)})
            for own in [width_in] + [width] * (layers - 1)
        )

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        if not len(inputs):
            return inputs.new_zeros(0, self.width)
        for layer in self.layers:
            inputs = torch.cat([cell(inputs, forest) for cell in layer.children()], 1)
        return inputs


class TreeDecoder(nn.Module):
    """Names each object given its parent's label, which in training is sampled and never the true one."""

    def __init__(self, spec: HeadSpec, width_in: int):
        super().__init__()
        self.spec = spec
        self.embedding = spec.label_embedding(start_row=True)
        self.cell = DownwardCell(width_in + spec.embed_dim, spec.hidden_dim)
        self.classifier = nn.Linear(spec.hidden_dim, spec.num_classes)

    def forward(self, inputs: Tensor, forest: Forest, objects: Objects) -> tuple[Tensor, Tensor]:
        if not len(inputs):
            return objects.logits, objects.labels
        width, widths = self.spec.hidden_dim, [inputs.shape[1], self.spec.embed_dim]
        layers = self.cell.from_input, self.cell.carry
        own_weights, label_weights = zip(*(layer.weight.split(widths, dim=1) for layer in layers), strict=True)
        own = [F.linear(inputs, weight, layer.bias) for weight, layer in zip(own_weights, layers, strict=True)]
        keep = sequence_dropout(self.spec.dropout, self.training, inputs, len(objects.segments.counts), width)
        draws = objects.scores if objects.draws is None else objects.draws  # read only in training
        columns = (forest.by_level(values) for values in (*own, keep[objects.segments.image], draws))

        hidden = memory = inputs.new_zeros(1, width)
        passed = forest.rows.new_zeros(1)
        all_logits = []
        for gates, carried, kept, draw, parents in zip(*columns, forest.parents, strict=True):
            label = self.embedding(passed[parents])
            gates, carried = gates + F.linear(label, label_weights[0]), carried + F.linear(label, label_weights[1])
            hidden, memory = self.cell.step(gates, carried, hidden[parents], memory[parents])
            hidden = hidden * kept
            all_logits.append(self.classifier(hidden).float())
            passed = 1 + (
                _sample_foreground(all_logits[-1], draw) if self.training else best_foreground(all_logits[-1])
            )
        logits = forest.by_object(all_logits)
        return logits, best_foreground(logits)


def _sample_foreground(logits: Tensor, draws: Tensor) -> Tensor:
    return (logits[:, 1:].softmax(1).cumsum(1)[:, :-1] < draws[:, None]).sum(1) + 1
