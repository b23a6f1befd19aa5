"""The seam for relation heads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.registry import Configurable, Registry
from maskrcnn_benchmark.modeling.layers.labels import best_foreground, final_labels
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.objects import Objects
from maskrcnn_benchmark.structures.outputs import HeadOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

# Random embeddings get GloVe's spread. A wider one makes M noisy, which inflates SCR's estimates of rare predicates.
_GLOVE_STD = 0.4
IMPOSSIBLE = -1e4  # the logit of what cannot be: finite, so that a loss stays so


@dataclass(frozen=True)
class HeadSpec:
    """The data, the task, and the widths that Scene-Graph-Benchmark's heads share."""

    stats: DatasetStats
    task: Task
    feature_dim: int  # D, of object and union features
    embed_dim: int
    hidden_dim: int
    pooling_dim: int
    dropout: float
    object_layers: int
    edge_layers: int
    use_vision: bool
    soft_labels: bool  # embed the head's own label distribution, as Eq. 3's fusion does
    nms_threshold: float
    # Only a new model has the rest.
    word_vectors: Tensor | None = None  # [C, embed_dim]
    predicate_vectors: Callable[[], Tensor | None] = lambda: None  # [R, embed_dim], read when asked for
    imagenet: bool = False  # a head with a body of its own starts it from ImageNet weights

    @property
    def num_classes(self) -> int:
        return self.stats.vocabulary.num_objects

    @property
    def num_predicates(self) -> int:
        return self.stats.vocabulary.num_predicates

    @property
    def labels_given(self) -> bool:
        return self.task is Task.PREDCLS

    def label_embedding(self, start_row: bool = False) -> nn.Embedding:
        """A new table of word vectors. With `start_row`, row 0 starts a sequence and label l is row l + 1."""
        return self._embedding(self.num_classes + start_row, self.word_vectors)

    def predicate_embedding(self) -> nn.Embedding:
        return self._embedding(self.num_predicates, self.predicate_vectors())

    @torch.no_grad()
    def _embedding(self, rows: int, last_rows: Tensor | None) -> nn.Embedding:
        table = nn.Embedding(rows, self.embed_dim)
        if last_rows is None:
            table.weight *= _GLOVE_STD
        else:
            table.weight[-len(last_rows) :] = last_rows
        return table

    def commit_labels(self, logits: Tensor, objects: Objects) -> Tensor:
        """[N] the best foreground classes; at test time, detections go through late NMS."""
        training = objects.targets is not None
        return best_foreground(logits) if training else final_labels(logits, objects, self.nms_threshold)


class RelationHead(nn.Module, Configurable):
    """A head's constructor takes a HeadSpec, then its options as keyword-only arguments.

    Every trainable parameter must get a gradient at every step, so build only what the task uses.
    """

    uses_frequency: ClassVar[bool] = True  # under `sum` fusion
    trains_frequency: ClassVar[bool] = True
    embeds_labels: ClassVar[bool] = True  # otherwise fusion keeps a table of its own
    inference_options: ClassVar[tuple[str, ...]] = ()  # arguments that training does not read
    has_background: ClassVar[bool] = True  # otherwise it trains on related pairs alone
    default_embed_dim: ClassVar[int] = 200  # what EMBED_DIM auto stands for
    # For the methods that retrain the last layers only.
    output_layers: ClassVar[tuple[str, ...]] = ("classifier.",)  # the pair projection and the predicate classifier
    classifier_is_linear: ClassVar[bool] = False  # its logits are `classifier`, an nn.Linear, of its pair features

    reads_objects = True
    reads_unions = True
    refines_labels = True  # its object logits are its own, and get a loss unless labels are given
    feature_lr_factor = 1.0
    unused_weights: tuple[str, ...] = ()  # prefixes of tensors that a checkpoint may have and this task does not use
    # To load a checkpoint of a fork of Scene-Graph-Benchmark: parts of its tensors' names, and ours; None drops one.
    upstream_names: Mapping[str, str | None] = {}

    def forward(self, scene: Scene) -> HeadOutput:
        raise NotImplementedError

    def recount(self, stats: DatasetStats) -> None:
        """A head with buffers that are counted on the training set fills them from `stats`, those of another set."""


HEADS: Registry[RelationHead] = Registry("head", "maskrcnn_benchmark.modeling.heads")
