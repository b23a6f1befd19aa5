"""The checkpoint format. It holds tensors and plain data only."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.checkpoint.content import Checkpoint, Origin, SavedRun
from maskrcnn_benchmark.checkpoint.model_folder import SEEN_ARRAYS, read_model_folder
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.common.torch_files import read_torch_file
from maskrcnn_benchmark.compat.tensor_names import upstream_weights
from maskrcnn_benchmark.config.compatibility import KeptSettings
from maskrcnn_benchmark.runs.record import Record
from maskrcnn_benchmark.runs.seen import Seen
from maskrcnn_benchmark.runs.upgrade import CHECKPOINT_VERSION, upgrade
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def write_checkpoint(path: Path, weights: Mapping[str, Tensor], run: SavedRun, aside: Path | None = None) -> None:
    """Once the new file is whole, the one that it replaces moves to `aside`."""
    seen = run.origin.seen
    arrays = {name: torch.from_numpy(getattr(seen, name)) for name in SEEN_ARRAYS}
    content = {
        "format_version": CHECKPOINT_VERSION,
        "model": dict(weights),
        "iteration": run.step,
        "config": run.config,
        "vocabulary": asdict(run.stats.vocabulary),
        "statistics": run.stats.tensors(),
        "training": run.training,
        "origin": asdict(run.origin) | {"seen": {"names": asdict(seen.names), **arrays}},
        "saved_as": run.saved_as,
    }
    try:
        with atomic_path(path) as partial, partial.open("wb") as file:
            torch.save(content, file)
            if aside is not None:
                file.flush()
                path.rename(aside)
    except (OSError, RuntimeError) as error:  # torch replaces the OSError of a failed write with its own
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise InputError(f"{path}: cannot be written: {cause}. Earlier checkpoints are intact") from None


def read_checkpoint(path: Path, verify: bool = True) -> Checkpoint:
    """Read an exported model, or a checkpoint of ours, of Scene-Graph-Benchmark or of PySGG.

    Without `verify`, the file's checksums are skipped, and only the tensors that get used are read from the disk.
    """
    if path.suffix == ".safetensors":
        return read_model_folder(path)
    content = read_torch_file(path, verify)
    with blame(path):
        if not isinstance(content, dict) or "format_version" not in content:
            return Checkpoint(path, upstream_weights(content), None)
        version = content["format_version"]
        if version not in range(2, CHECKPOINT_VERSION + 1):
            raise InputError(f"has format {version}, and this release reads formats 2 to {CHECKPOINT_VERSION}")
        try:
            upgrade(content, path)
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
    origin["kept"] = KeptSettings(**origin["kept"])
    arrays = {name: np.array(origin["seen"][name].numpy()) for name in SEEN_ARRAYS if name in origin["seen"]}
    origin["seen"] = Seen(names=Vocabulary(**origin["seen"]["names"]), **arrays)
    return SavedRun(
        config=dict(content["config"]),
        stats=DatasetStats(Vocabulary(**content["vocabulary"]), **content["statistics"]),
        step=int(content["iteration"]),
        training=dict(content["training"]),
        origin=Origin(**origin),
        saved_as=content["saved_as"],
    )
