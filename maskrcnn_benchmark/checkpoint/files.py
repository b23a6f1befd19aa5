"""The checkpoint format. It holds tensors and plain data only."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from maskrcnn_benchmark.checkpoint.upstream import upstream_weights
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.files import atomic_path
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.torch_files import read_torch_file
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

FORMAT_VERSION = 2
_ONE_STAGE = {"NAME": "single", "FIRST_MODEL": ""}


@dataclass(frozen=True)
class RunRecord:
    """All that our checkpoints hold besides the weights."""

    config: dict[str, Any]  # by dotted key
    stats: DatasetStats
    step: int
    training: dict[str, Any]  # the state of the optimiser, the schedule, the loss and the scorers; rewritten relations


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    weights: Mapping[str, Tensor]
    run: RunRecord | None  # None for Scene-Graph-Benchmark's and PySGG's files, whose head keeps their names

    @property
    def has_relation_model(self) -> bool:
        return any(not name.startswith("detector.") for name in self.weights)


def write_checkpoint(path: Path, weights: Mapping[str, Tensor], run: RunRecord) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "model": dict(weights),
        "iteration": run.step,
        "config": run.config,
        "vocabulary": asdict(run.stats.vocabulary),
        "statistics": run.stats.tensors(),
        "training": run.training,
    }
    try:
        with atomic_path(path) as partial, partial.open("wb") as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:  # torch replaces the OSError of a failed write with its own
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise InputError(f"{path}: cannot be written: {cause}. Earlier checkpoints are intact") from None


def read_checkpoint(path: Path) -> Checkpoint:
    content = read_torch_file(path)
    with blame(path):
        if not isinstance(content, dict) or "format_version" not in content:
            return Checkpoint(path, upstream_weights(content), None)
        if (version := content["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"has format {version}; this release reads up to {FORMAT_VERSION}, so upgrade")
        try:
            if version == 1:
                _migrate_from_1(content)
            stats = DatasetStats(Vocabulary(**content["vocabulary"]), **content["statistics"])
            run = RunRecord(dict(content["config"]), stats, int(content["iteration"]), dict(content["training"]))
            if not all(isinstance(tensor, Tensor) for tensor in content["model"].values()):
                raise TypeError
            return Checkpoint(path, content["model"], run)
        except KeyError as error:
            raise InputError(f"has no {error} entry") from None
        except (TypeError, AttributeError, ValueError):
            raise InputError(f"its entries are not those of format {version}") from None


def _migrate_from_1(content: dict[str, Any]) -> None:
    """Format 1 has no counts of classes that occur together, no stages, and no state of a scorer or of SCR."""
    content["statistics"] |= dict.fromkeys(("together_codes", "together_counts"), torch.zeros(0, dtype=torch.int64))
    content["config"] |= {f"MODEL.ROI_RELATION_HEAD.STAGES.{key}": value for key, value in _ONE_STAGE.items()}
    if content["config"]["MODEL.RELATION_ON"] and content["config"]["MODEL.ROI_RELATION_HEAD.LOSS.NAME"] == "scr":
        content["training"]["loss"]["recent"] = torch.zeros(len(content["statistics"]["predicate_counts"]), 3)
    content["training"] |= {"scorers": {}, "relations": None, "owes_validation": False}
