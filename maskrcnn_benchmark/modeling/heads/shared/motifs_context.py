"""MOTIFS' context: LSTMs that read each image's objects from right to left, all images at once."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.context import TwoStageContext, sequence_dropout
from maskrcnn_benchmark.modeling.heads.shared.highway_lstm import Cell, Feedback, Levels, highway_lstm, spans_of
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Objects

_CELL = Cell(write=0, forget=(1,), candidate=2, output=3, mix=4, carried=5)


@dataclass(frozen=True)
class ReadingOrder:
    """The order of the objects in a PackedSequence.

    Every image's first object comes first, the longest sequence leading, then every second object, and so on.
    """

    rows: Tensor  # [N] the object at each packed position
    positions: Tensor  # [N] the packed position of each object
    step_sizes: list[int]  # images that still have an object at each step

    @classmethod
    def of(cls, objects: Objects) -> "ReadingOrder":
        segments = objects.segments
        device = objects.boxes.device
        counts = np.array(segments.counts)
        step_sizes = (counts > np.arange(counts.max())[:, None]).sum(1)
        step_starts = to_device(step_sizes.cumsum() - step_sizes, device)

        # The argsort of an order gives each item's rank in that order.
        doubled_centres = segments.pad(objects.boxes[:, 0] + objects.boxes[:, 2], -torch.inf)  # [B, L]
        right_to_left = doubled_centres.argsort(dim=1, descending=True, stable=True)
        step = segments.unpad(right_to_left.argsort(dim=1))  # [N] when each object is read
        longest_first = np.argsort(-counts, kind="stable")
        place_in_step = to_device(longest_first.argsort(), device)  # [B]

        positions = step_starts[step] + place_in_step[segments.image]
        return cls(rows=positions.argsort(), positions=positions, step_sizes=step_sizes.tolist())

    def steps(self) -> tuple[Levels, Tensor]:
        """The steps of an LSTM in which each object reads the one before it, and the [N] sequence of each position."""
        sizes = np.array(self.step_sizes)
        starts = sizes.cumsum() - sizes
        step = np.repeat(np.arange(len(sizes)), sizes)  # [N]
        sequences = np.arange(len(step)) - starts[step]
        before = np.where(step > 0, starts[step - 1] + sequences, len(step))
        device = self.rows.device
        return Levels(spans_of(self.step_sizes), to_device(before[:, None], device)), to_device(sequences, device)


class BidirectionalEncoder(nn.Module):
    """A bidirectional LSTM over each image's objects, from [N, width_in] to [N, width]."""

    def __init__(self, width_in: int, width: int, layers: int, dropout: float):
        super().__init__()
        self.lstm = nn.LSTM(width_in, width, layers, dropout=dropout if layers > 1 else 0, bidirectional=True)
        self.project = nn.Linear(2 * width, width)

    def forward(self, inputs: Tensor, order: ReadingOrder) -> Tensor:
        if not len(inputs):
            return inputs.new_zeros(0, self.project.out_features)
        ordered = inputs.index_select(0, order.rows).float()
        packed = PackedSequence(ordered, torch.tensor(order.step_sizes, device="cpu"))
        # Autocast would run cuDNN's LSTM in float16 whatever was asked for, and oneDNN's not at all on some CPUs.
        with torch.autocast(inputs.device.type, enabled=False):
            states, _ = self.lstm(packed)
        return self.project(states.data).index_select(0, order.positions)


class LabelDecoder(nn.Module):
    """A highway LSTM that is fed the previous label: the true one in training, otherwise the predicted one."""

    def __init__(self, spec: HeadSpec, width_in: int):
        super().__init__()
        self.spec = spec
        self.embedding = spec.label_embedding(start_row=True)
        self.from_input = nn.Linear(width_in + spec.embed_dim, 6 * spec.hidden_dim)
        self.from_state = nn.Linear(spec.hidden_dim, 5 * spec.hidden_dim)
        nn.init.zeros_(self.from_input.bias)
        nn.init.zeros_(self.from_state.bias)
        self.classifier = nn.Linear(spec.hidden_dim, spec.num_classes)

    def forward(self, inputs: Tensor, order: ReadingOrder, objects: Objects) -> tuple[Tensor, Tensor]:
        """[N, C] logits and [N] labels. In training the labels are the true ones, where an object has one."""
        if not len(inputs):
            return objects.logits, objects.labels
        input_weight, label_weight = self.from_input.weight.split([inputs.shape[1], self.spec.embed_dim], dim=1)
        biases = self.from_input.bias + F.pad(self.from_state.bias, (0, self.spec.hidden_dim))
        blocks = F.linear(inputs.index_select(0, order.rows), input_weight, biases)
        true_columns = None if objects.targets is None else objects.targets[order.rows] - 1  # -1 without a label

        def choose(foreground_logits: Tensor, span: slice) -> Tensor:
            best = foreground_logits.argmax(1)
            return best if true_columns is None else torch.where(true_columns[span] < 0, best, true_columns[span])

        steps, sequences = order.steps()
        dropout_mask = sequence_dropout(self.spec, self.training, sequences, order.step_sizes[0])
        feedback = Feedback(F.linear(self.embedding.weight, label_weight), self.classifier, choose)
        hidden, labels = highway_lstm(_CELL, steps, blocks, self.from_state.weight, dropout_mask, feedback)

        logits = self.classifier(hidden).index_select(0, order.positions).float()
        if objects.targets is None:
            return logits, self.spec.commit_labels(logits, objects)
        return logits, labels[order.positions]


class MotifsContext(TwoStageContext):
    """Two bidirectional LSTMs, with a label decoder between them."""

    def __init__(self, spec: HeadSpec):
        super().__init__(spec)
        width = spec.hidden_dim
        self.encoder = BidirectionalEncoder(self.inputs.width, width, spec.object_layers, spec.dropout)
        self.decoder = None if spec.labels_given else LabelDecoder(spec, self.decoder_width)
        self.edge_encoder = BidirectionalEncoder(self.edge_input_width + width, width, spec.edge_layers, spec.dropout)

    def arrange(self, scene: Scene, inputs: Tensor) -> tuple[ReadingOrder, dict[str, Tensor]]:
        return ReadingOrder.of(scene.objects), {}
