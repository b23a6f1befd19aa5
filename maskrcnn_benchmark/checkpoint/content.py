"""What a checkpoint holds, whichever file it was read from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.compat.tensor_names import Renames, complete_translation
from maskrcnn_benchmark.config.compatibility import KeptSettings
from maskrcnn_benchmark.config.in_use import settings_in_use
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.runs.record import Record, names_first
from maskrcnn_benchmark.runs.seen import Seen
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.calibration import UNCALIBRATED, Calibration
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


@dataclass(frozen=True)
class Origin:
    """Where a run's weights come from. It is settled at the start, and is the same in all of its checkpoints."""

    record: Record | None  # None in an export of another framework's checkpoint
    kept: KeptSettings
    detector_is_trained: bool
    seen: Seen  # but for the triplets of its own training set, which are among its statistics


@dataclass(frozen=True)
class SavedRun:
    """All that our checkpoints hold besides the weights."""

    config: dict[str, Any]  # by dotted key, with the fusion and the perception resolved
    stats: DatasetStats  # of the training set
    step: int  # how many updates the weights have had
    training: dict[str, Any]  # the state of the optimiser, the schedule, the loss and the scorers; rewritten relations
    origin: Origin
    saved_as: str  # such as model_best.pth, whatever the file is called now

    @property
    def validated_with(self) -> Record | None:
        """What its best validation score was measured on."""
        stored = self.training.get("validation")
        return Record.from_dict(stored) if stored else None

    @property
    def calibration(self) -> Calibration:
        """That of the last validation before it was saved, if there was one."""
        return Calibration(**self.training.get("calibration", {}))

    @property
    def seen(self) -> Seen:
        """All that the weights have seen."""
        return self.origin.seen | Seen(names=self.stats.vocabulary, triplets=self.stats.seen_triplets.numpy())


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
        return {} if self.run is None else self.run.training.get("scorers", {})

    @property
    def calibration(self) -> Calibration:
        return self.run.calibration if self.run else UNCALIBRATED

    def calibration_for(self, settings: Mapping[str, Any], task: Task) -> Calibration:
        """Its calibration as far as it holds: not for another scorer, nor for boxes that validation was given."""
        if self.run is None or _scorer(self.run.config) != _scorer(settings):
            return UNCALIBRATED
        if task is Task.SGDET and self.run.config[f"{RELATION}.USE_GT_BOX"]:
            return UNCALIBRATED
        return self.calibration

    def only(self, prefix: str) -> "Checkpoint":
        """The same with only the tensors whose names start so."""
        return replace(self, weights={name: tensor for name, tensor in self.weights.items() if name.startswith(prefix)})

    @property
    def detector_is_trained(self) -> bool:
        return self.run is None or self.run.origin.detector_is_trained

    def check_same_detector(self, settings: Mapping[str, Any]) -> None:
        """Refuse a config under which this checkpoint's detector would be another."""
        self._check_same(settings, Role.DETECTOR, "")

    def check_same_model(self, settings: Mapping[str, Any], free: Collection[str] = ()) -> None:
        """Likewise for the whole model. The `free` keys may differ."""
        self._check_same(settings, Role.OF_WEIGHTS, "; use the config.yml of its run", free)

    def _check_same(self, settings: Mapping[str, Any], roles: Role, advice: str, free: Collection[str] = ()) -> None:
        """Some keys change no tensor's shape, so loading alone would not notice."""
        if self.run is None:
            return
        old = settings_in_use(self.run.config | {key: settings[key] for key in free}, roles)
        new = settings_in_use(dict(settings), roles)
        for key in names_first(new):
            if key in old and old[key] != new[key]:
                raise InputError(
                    f"{self.path}: was trained with {key} {old[key]}, but the config has {new[key]}{advice}"
                )

    def fitting(
        self, wanted: Mapping[str, Tensor], head_renames: Renames | None = None, unused: tuple[str, ...] = ()
    ) -> dict[str, Tensor]:
        """Its tensor for each of the `wanted` ones. It may have others only under the `unused` prefixes."""
        weights = self.weights
        if self.run is None:
            weights = complete_translation(weights, head_renames or {}, wanted)
        if problem := _first_misfit(weights, wanted, unused):
            raise InputError(
                f"{self.path}: does not fit the model: {problem}. "
                "Are the head, the task, the widths and the classes those it was trained with?"
            )
        return {name: weights[name] for name in wanted}


def _scorer(settings: Mapping[str, Any]) -> dict[str, Any]:
    in_use = settings_in_use(dict(settings), Role.TEST)
    return {key: value for key, value in in_use.items() if key.startswith("TEST.RELATION.SCORER.")}


def _first_misfit(weights: Mapping[str, Tensor], wanted: Mapping[str, Tensor], unused: tuple[str, ...]) -> str:
    """Why the weights do not fit, or an empty string if they do."""
    missing = [name for name in wanted if name not in weights]
    if missing:
        return f"it has no tensor {first_few(missing, 2)}"
    for name, tensor in wanted.items():
        if weights[name].shape != tensor.shape:
            return f"its {name} has shape {list(weights[name].shape)}, not {list(tensor.shape)}"
    surplus = [name for name in weights if name not in wanted and not name.startswith(unused)]
    return f"the model has no place for its {first_few(surplus, 2)}" if surplus else ""
