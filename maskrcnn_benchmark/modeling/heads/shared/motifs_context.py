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
    """Packed order: every image's first object, longest sequence first, then every second object, and so on."""

    rows: Tensor  # [N] the object at each packed position
    positions: Tensor  # [N] the packed position of each object
    step_sizes: list[int]  # images that still have an object at each step

    @classmethod
    def of(cls, objects: Objects) -> "ReadingOrder":
        segments, device = objects.segments, objects.boxes.device
        counts = np.array(segments.counts)
        step_sizes = (counts > np.arange(counts.max())[:, None]).sum(1)
        centres = segments.pad(objects.boxes[:, 0] + objects.boxes[:, 2], -torch.inf)
        step = segments.unpad(centres.argsort(dim=1, descending=True, stable=True).argsort(dim=1))
        step_starts = to_device(step_sizes.cumsum() - step_sizes, device)
        sequence = to_device(np.argsort(-counts, kind="stable").argsort(), device)
        positions = step_starts[step] + sequence[segments.image]
        return cls(positions.argsort(), positions, step_sizes.tolist())


class BidirectionalEncoder(nn.Module):
    def __init__(self, width_in: int, width: int, layers: int, dropout: float):
        super().__init__()
        self.lstm = nn.LSTM(width_in, width, layers, dropout=dropout if layers > 1 else 0, bidirectional=True)
        self.project = nn.Linear(2 * width, width)

    def forward(self, inputs: Tensor, order: ReadingOrder) -> Tensor:
        if not len(inputs):
            return inputs.new_zeros(0, self.project.out_features)
        packed = PackedSequence(
            inputs.index_select(0, order.rows).float(), torch.tensor(order.step_sizes, device="cpu")
        )
        # Autocast would run cuDNN's LSTM in float16 whatever was asked for, and oneDNN's not at all on some CPUs.
        with torch.autocast(inputs.device.type, enabled=False):
            states = self.lstm(packed)[0].data
        return self.project(states).index_select(0, order.positions)


class LabelDecoder(nn.Module):
    """A highway LSTM that is fed the previous label: the true one in training, otherwise its own best."""

    def __init__(self, spec: HeadSpec, width_in: int):
        super().__init__()
        self.spec = spec
        self.embedding = spec.label_embedding(start_row=True)
        # Blocks: input, forget, candidate, output and highway gates; then what the highway carries.
        self.from_input = nn.Linear(width_in + spec.embed_dim, 6 * spec.hidden_dim)
        self.from_state = nn.Linear(spec.hidden_dim, 5 * spec.hidden_dim)
        self.classifier = nn.Linear(spec.hidden_dim, spec.num_classes)

    def forward(self, inputs: Tensor, order: ReadingOrder, objects: Objects) -> tuple[Tensor, Tensor]:
        if not len(inputs):
            return objects.logits, objects.labels
        width, sequences = self.spec.hidden_dim, order.step_sizes[0]
        own_weight, label_weight = self.from_input.weight.split([inputs.shape[1], self.spec.embed_dim], dim=1)
        steps = F.linear(inputs.index_select(0, order.rows), own_weight, self.from_input.bias).split(order.step_sizes)
        truth = None if objects.targets is None else objects.targets[order.rows].split(order.step_sizes)
        keep = sequence_dropout(self.spec.dropout, self.training, inputs, sequences, width)
        hidden = memory = inputs.new_zeros(sequences, width)
        previous = order.rows.new_zeros(sequences)
        all_logits, all_labels = [], []
        for number, projected in enumerate(steps):
            alive = len(projected)
            projected = projected + F.linear(self.embedding(previous[:alive]), label_weight)
            gates, carried = projected.split([5 * width, width], dim=1)
            write, forget, candidate, output, mix = (gates + self.from_state(hidden[:alive])).chunk(5, dim=1)
            memory = write.sigmoid() * candidate.tanh() + forget.sigmoid() * memory[:alive]
            hidden = highway(mix, output.sigmoid() * memory.tanh(), carried) * keep[:alive]
            all_logits.append(self.classifier(hidden))
            labels = best_foreground(all_logits[-1])
            all_labels.append(labels if truth is None else truth[number].where(truth[number] > 0, labels))
            previous = all_labels[-1] + 1
        logits = torch.cat(all_logits).index_select(0, order.positions).float()
        if truth is None:
            return logits, self.spec.commit_labels(logits, objects)
        return logits, torch.cat(all_labels)[order.positions]


class MotifsContext(TwoStageContext):
    def __init__(self, spec: HeadSpec):
        super().__init__(spec)
        width = spec.hidden_dim
        self.encoder = BidirectionalEncoder(self.inputs.width, width, spec.object_layers, spec.dropout)
        self.decoder = None if spec.labels_given else LabelDecoder(spec, self.decoder_width)
        self.edge_encoder = BidirectionalEncoder(self.edge_input_width + width, width, spec.edge_layers, spec.dropout)

    def arrange(self, scene: Scene, inputs: Tensor) -> tuple[ReadingOrder, dict[str, Tensor]]:
        return ReadingOrder.of(scene.objects), {}
