"""What a model is built from, and what it may start from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from maskrcnn_benchmark.common.registry import Part
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

if TYPE_CHECKING:
    from maskrcnn_benchmark.checkpoint.content import Checkpoint


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """What every kind of model is told."""

    task: Task  # what it is trained for
    stats: DatasetStats  # the class names, and the counts of the training set
    options: Mapping[str, Any]  # the keyword-only arguments of its constructor
    settings: Mapping[str, Any]  # the whole config, by dotted key. A checkpoint saves it
    # The loss or the scorer that its `borrowed_keys` name, by key. `.build(stats)` makes one
    parts: Mapping[str, Part[Any]] = field(default_factory=dict)
    weight_decay: float  # the config's, for `parameter_groups`
    bias_weight_decay: float  # the same for biases
    bias_rate_factor: float  # the config's factor on the learning rate of biases
    is_new: bool = True  # False if a checkpoint is about to replace its weights, so pretrained ones need not be read
    takes_new_names: bool = False  # nothing in it belongs to one class or predicate, except the vector of its name

    @property
    def vocabulary(self) -> Vocabulary:
        """The names of the classes and the predicates."""
        return self.stats.vocabulary

    def with_stats(self, stats: DatasetStats) -> Self:
        """The spec of the same architecture for another training set, and perhaps other names."""
        return replace(self, stats=stats)


@dataclass(frozen=True)
class StartingWeights:
    """The checkpoint from which a new run starts."""

    checkpoint: "Checkpoint"
    names: Vocabulary  # what its rows stand for
    detector_only: bool  # only the weights of its detector are taken
    has_same_counts: bool  # it was trained on this run's training set
