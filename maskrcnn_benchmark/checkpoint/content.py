"""What a checkpoint holds, whichever file it was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from maskrcnn_benchmark.runs.record import Record
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


@dataclass(frozen=True)
class KeptSettings:
    """What a run of an earlier release needs to go on as it began, where its own command now means something else."""

    defaults: dict[str, Any] = field(default_factory=dict)  # by dotted key. Each applies in place of today's default
    recipe: dict[str, Any] = field(default_factory=dict)  # these apply together, to a config that has all of:
    instead_of: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    """Where a run's weights come from. It is settled at the start, and is the same in all of its checkpoints."""

    record: Record | None  # None in format 2
    kept: KeptSettings
    detector_is_trained: bool
    training_images: Tensor | None  # [K] the marks of the images that the weights have seen; None in format 2


@dataclass(frozen=True)
class SavedRun:
    """All that our checkpoints hold besides the weights."""

    config: dict[str, Any]  # by dotted key, with the fusion and the perception resolved
    stats: DatasetStats  # of the training set
    step: int  # how many updates the weights have had
    training: dict[str, Any]  # the state of the optimiser, the schedule, the loss and the scorers; rewritten relations
    origin: Origin
    saved_as: str  # such as model_best.pth, whatever the file is called now


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint file's content, whichever framework wrote it."""

    path: Path
    weights: Mapping[str, Tensor]
    run: SavedRun | None  # None for Scene-Graph-Benchmark's and PySGG's files, whose head keeps their names
    default_names: Vocabulary | None = None  # of an exported model: what it predicts unless it is given other names

    @property
    def has_relation_model(self) -> bool:
        return any(not name.startswith("detector.") for name in self.weights)

    @property
    def scorer_states(self) -> dict[str, Any]:
        """What each scorer that watches training has observed, by its name."""
        return {} if self.run is None else self.run.training["scorers"]

    def only(self, prefix: str) -> "Checkpoint":
        """The same with only the tensors whose names start so."""
        return replace(self, weights={name: tensor for name, tensor in self.weights.items() if name.startswith(prefix)})

    @property
    def detector_is_trained(self) -> bool:
        return self.run is None or self.run.origin.detector_is_trained
