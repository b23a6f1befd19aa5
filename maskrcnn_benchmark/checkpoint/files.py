"""The checkpoint format. It holds tensors and plain data only."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from maskrcnn_benchmark.checkpoint.migration import migrate_from_2
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.common.torch_files import read_torch_file
from maskrcnn_benchmark.compat.tensor_names import upstream_weights
from maskrcnn_benchmark.structures.record import Record
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Origin:
    """Where a run's weights come from. It is settled at the start, and is the same in all of its checkpoints."""

    record: Record | None  # None in format 2
    kept_defaults: dict[str, Any]  # the defaults of an earlier release, under which the run began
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


def write_checkpoint(path: Path, weights: Mapping[str, Tensor], run: SavedRun) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "model": dict(weights),
        "iteration": run.step,
        "config": run.config,
        "vocabulary": asdict(run.stats.vocabulary),
        "statistics": run.stats.tensors(),
        "training": run.training,
        "origin": asdict(run.origin),
        "saved_as": run.saved_as,
    }
    try:
        with atomic_path(path) as partial, partial.open("wb") as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:  # torch replaces the OSError of a failed write with its own
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise InputError(f"{path}: cannot be written: {cause}. Earlier checkpoints are intact") from None


def read_checkpoint(path: Path, verify: bool = True) -> Checkpoint:
    """Read a checkpoint of ours, of Scene-Graph-Benchmark or of PySGG.

    Without `verify`, the file's checksums are skipped, and only the tensors that get used are read from the disk.
    """
    content = read_torch_file(path, verify)
    with blame(path):
        if not isinstance(content, dict) or "format_version" not in content:
            return Checkpoint(path, upstream_weights(content), None)
        version = content["format_version"]
        if version not in range(2, FORMAT_VERSION + 1):
            raise InputError(f"has format {version}, and this release reads formats 2 to {FORMAT_VERSION}")
        try:
            if version == 2:
                migrate_from_2(content, path.name)
            if not all(isinstance(tensor, Tensor) for tensor in content["model"].values()):
                raise TypeError
            return Checkpoint(path, content["model"], _run_of(content))
        except KeyError as error:
            raise InputError(f"has no {error} entry") from None
        except (TypeError, AttributeError, ValueError):
            raise InputError(f"its entries are not those of format {version}") from None


def _run_of(content: dict[str, Any]) -> SavedRun:
    origin = {**content["origin"]}
    if origin["record"]:
        origin["record"] = Record.from_dict(origin["record"])
    return SavedRun(
        config=dict(content["config"]),
        stats=DatasetStats(Vocabulary(**content["vocabulary"]), **content["statistics"]),
        step=int(content["iteration"]),
        training=dict(content["training"]),
        origin=Origin(**origin),
        saved_as=content["saved_as"],
    )
