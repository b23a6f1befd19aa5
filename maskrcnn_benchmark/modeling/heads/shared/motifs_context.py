"""MOTIFS' context: LSTMs that read each image's objects from right to left, all images at once."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.heads.shared.context import TwoStageContext, highway, sequence_dropout
from maskrcnn_benchmark.modeling.layers.labels import best_foreground
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Objects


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
        # Blocks: input, forget, candidate, output and highway gates; then what the highway carries.
        self.from_input = nn.Linear(width_in + spec.embed_dim, 6 * spec.hidden_dim)
        self.from_state = nn.Linear(spec.hidden_dim, 5 * spec.hidden_dim)
        self.classifier = nn.Linear(spec.hidden_dim, spec.num_classes)

    def forward(self, inputs: Tensor, order: ReadingOrder, objects: Objects) -> tuple[Tensor, Tensor]:
        """[N, C] logits and [N] labels. In training the labels are the true ones, where an object has one."""
        if not len(inputs):
            return objects.logits, objects.labels
        width = self.spec.hidden_dim
        num_sequences = order.step_sizes[0]

        # The part of `from_input` that does not depend on the previous label runs once, for all steps.
        input_weight, label_weight = self.from_input.weight.split([inputs.shape[1], self.spec.embed_dim], dim=1)
        projected_inputs = F.linear(inputs.index_select(0, order.rows), input_weight, self.from_input.bias)
        targets = None if objects.targets is None else objects.targets[order.rows].split(order.step_sizes)
        dropout_mask = sequence_dropout(self.spec.dropout, self.training, inputs, num_sequences, width)

        hidden = memory = inputs.new_zeros(num_sequences, width)
        previous = order.rows.new_zeros(num_sequences)  # rows of `embedding`; 0 starts a sequence
        all_logits, all_labels = [], []
        for step, projected in enumerate(projected_inputs.split(order.step_sizes)):
            active = len(projected)  # the sequences that have not ended, which are the first ones
            projected = projected + F.linear(self.embedding(previous[:active]), label_weight)
            hidden, memory = self._step(projected, hidden[:active], memory[:active])
            hidden = hidden * dropout_mask[:active]

            step_logits = self.classifier(hidden)
            labels = best_foreground(step_logits)
            if targets is not None:
                labels = torch.where(targets[step] > 0, targets[step], labels)
            all_logits.append(step_logits)
            all_labels.append(labels)
            previous = labels + 1

        logits = torch.cat(all_logits).index_select(0, order.positions).float()
        if targets is None:
            return logits, self.spec.commit_labels(logits, objects)
        return logits, torch.cat(all_labels)[order.positions]

    def _step(self, projected: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The next hidden state and memory, given `from_input` of this step's input."""
        width = self.spec.hidden_dim
        gates, carried = projected.split([5 * width, width], dim=1)
        write, forget, candidate, output, mix = (gates + self.from_state(hidden)).chunk(5, dim=1)
        memory = write.sigmoid() * candidate.tanh() + forget.sigmoid() * memory
        hidden = highway(mix, output.sigmoid() * memory.tanh(), carried)
        return hidden, memory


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
