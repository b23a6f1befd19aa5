"""The exported model folder: the weights as safetensors and all else as JSON, in the manner of the Hugging Face Hub."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from maskrcnn_benchmark.checkpoint.content import Checkpoint, Origin, SavedRun
from maskrcnn_benchmark.common.digests import bytes_digest, file_digest
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import read_json, write_json
from maskrcnn_benchmark.config.compatibility import KeptSettings
from maskrcnn_benchmark.runs.record import Record
from maskrcnn_benchmark.runs.seen import Seen
from maskrcnn_benchmark.runs.upgrade import upgrade
from maskrcnn_benchmark.structures.calibration import Calibration
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.json"
THIS_FOLDER = "{folder}"  # in a setting, for a pretrained network that was copied in since it is not on the Hub

_FORMAT = "sgg-scr"
_VERSION = 1
# Tensors that are no weights. No weight has a slash in its name.
_STATISTICS = "statistics/"
_SCORERS = "scorers/"
SEEN_ARRAYS = {
    "training": "marks/training_images",
    "validation": "marks/validation_images",
    "triplets": "marks/triplets",
}


def write_model_folder(folder: Path, checkpoint: Checkpoint) -> None:
    """Write the two files. The checkpoint is stored as it is, so the caller leaves out what must not be shared."""
    run = checkpoint.run
    assert run is not None
    tensors = dict(checkpoint.weights)
    tensors |= {_STATISTICS + name: tensor for name, tensor in run.stats.tensors().items()}
    for scorer, state in checkpoint.scorer_states.items():
        tensors |= {f"{_SCORERS}{scorer}/{name}": tensor for name, tensor in state.items()}
    tensors |= {name: torch.from_numpy(getattr(run.origin.seen, field)) for field, name in SEEN_ARRAYS.items()}
    content = save(
        {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    )
    (folder / WEIGHTS_FILE).write_bytes(content)

    config = {
        "format": _FORMAT,
        "format_version": _VERSION,
        "weights_digest": bytes_digest(content),
        **run.stats.vocabulary.as_json(),
        "default_names": (checkpoint.default_names or run.stats.vocabulary).as_json(),
        "settings": run.config,
        "step": run.step,
        "saved_as": run.saved_as,
        "detector_is_trained": run.origin.detector_is_trained,
        "kept_defaults": run.origin.kept.defaults,
        "seen_names": asdict(run.origin.seen.names),
        "calibration": asdict(checkpoint.calibration),
        "record": None if run.origin.record is None else asdict(run.origin.record),
    }
    write_json(folder / CONFIG_FILE, config)


def read_model_folder(path: Path) -> Checkpoint:
    """`path` is the folder's safetensors file."""
    config_path = path.with_name(CONFIG_FILE)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    config = read_json(config_path)
    if not isinstance(config, dict) or config.get("format") != _FORMAT:
        raise InputError(
            f"{path.parent}: was not written by `sgg export`. A detector of the Hub goes in MODEL.HUB_DETECTOR.NAME"
        )
    if config.get("format_version") != _VERSION:
        raise InputError(f"{config_path}: has format {config.get('format_version')}, and this release reads {_VERSION}")
    if config.get("weights_digest") != file_digest(path):
        raise InputError(f"{path}: is damaged, or does not belong to the {CONFIG_FILE} beside it")
    with blame(config_path):
        try:
            return _checkpoint(path, upgrade(config, path), load_file(path))
        except KeyError as error:
            raise InputError(f"has no {error} entry") from None
        except (TypeError, AttributeError, ValueError, SafetensorError):
            raise InputError("its entries are not those that `sgg export` writes") from None


def _checkpoint(path: Path, config: dict[str, Any], tensors: Mapping[str, Tensor]) -> Checkpoint:
    scorers: dict[str, dict[str, Tensor]] = {}
    for name, tensor in _under(_SCORERS, tensors).items():
        scorer, _, tensor_name = name.partition("/")
        scorers.setdefault(scorer, {})[tensor_name] = tensor
    names = config["seen_names"]
    arrays = {field: tensors[name].numpy() for field, name in SEEN_ARRAYS.items() if name in tensors}
    origin = Origin(
        record=Record.from_dict(config["record"]) if config["record"] else None,
        kept=KeptSettings(dict(config["kept_defaults"])),
        detector_is_trained=bool(config["detector_is_trained"]),
        seen=Seen(names=Vocabulary(tuple(names["objects"]), tuple(names["predicates"])), **arrays),
    )
    run = SavedRun(
        config={key: _setting(value, path.parent) for key, value in config["settings"].items()},
        stats=DatasetStats(_vocabulary(config), **_under(_STATISTICS, tensors), original=None, triplet_counts=None),
        step=int(config["step"]),
        training={"scorers": scorers, "calibration": _calibration(config)},
        origin=origin,
        saved_as=str(config["saved_as"]),
    )
    weights = {name: tensor for name, tensor in tensors.items() if "/" not in name}
    return Checkpoint(path, weights, run, _vocabulary(config["default_names"]))


def _calibration(config: dict[str, Any]) -> dict[str, Any]:
    return asdict(Calibration(**config.get("calibration", {})))


def _vocabulary(content: dict[str, Any]) -> Vocabulary:
    return Vocabulary.from_lists(content["object_classes"], content["predicate_classes"])


def _setting(value: Any, folder: Path) -> Any:
    if isinstance(value, str):
        return value.replace(THIS_FOLDER, str(folder.absolute()))
    return tuple(value) if isinstance(value, list) else value


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
