"""What is shared of a model: no training state, and no path of the machine that trained it."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path, PureWindowsPath

import torch
from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint.content import Checkpoint, Origin, SavedRun
from maskrcnn_benchmark.checkpoint.model_folder import THIS_FOLDER
from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import KeptSettings
from maskrcnn_benchmark.config.hub_models import as_setting, hub_models
from maskrcnn_benchmark.config.in_use import unused_options
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.schema import BODY, HUB_DETECTOR, TEXT_ENCODER, Flat
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.modeling.models.two_stage.spec import TwoStageSpec
from maskrcnn_benchmark.runs.record import Record
from maskrcnn_benchmark.runs.seen import Seen
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_DETECTIONS = "DATASETS.DETECTIONS"
_BATCH_SIZE = "TEST.IMS_PER_BATCH"
_SUBFOLDERS = {HUB_DETECTOR: "detector", BODY: "backbone", TEXT_ENCODER: "text_encoder"}


def slim_checkpoint(cfg: CfgNode, model: Model, source: Checkpoint, default_names: Vocabulary) -> Checkpoint:
    """The loaded `model` of the checkpoint `source`, as its folder holds it."""
    settings = _shared_settings(cfg)
    run = source.run
    if run is None:
        origin = Origin(record=None, kept=KeptSettings(), detector_is_trained=True, seen=Seen())
    else:
        record = run.origin.record
        origin = replace(run.origin, record=None if record is None else _shared_record(record, settings))
    calibration = source.calibration_for(settings, schema.task_of(cfg))
    slim = SavedRun(
        config=settings,
        stats=_needed_statistics(model),
        step=0 if run is None else run.step,
        training={"scorers": source.scorer_states, "calibration": asdict(calibration)},
        origin=origin,
        saved_as=source.path.name if run is None else run.saved_as,
    )
    return Checkpoint(source.path, model.weights(), slim, default_names)


def copy_local_networks(cfg: CfgNode, folder: Path) -> None:
    """A pretrained network that came from a folder cannot be fetched by its name, so it goes with the model."""
    for key, name in hub_models(cfg).items():
        if hub.is_folder(name):
            (folder / _SUBFOLDERS[key]).mkdir()
            for file in hub.model_files(hub.model_folder(name)):
                shutil.copyfile(file, folder / _SUBFOLDERS[key] / file.name)


def _shared_settings(cfg: CfgNode) -> Flat:
    values = schema.resolved(cfg)
    declared = schema.declarations()
    unused = unused_options(values)
    settings = {}
    for name, value in values.items():
        key = declared[name]
        if name not in unused and not key.role & Role.WITHOUT_EFFECT:
            settings[name] = key.default if key.file else value
    settings[_BATCH_SIZE] = values[_BATCH_SIZE]  # it decides how the scores round
    settings[_DETECTIONS] = _last_part(values[_DETECTIONS])  # it says that the boxes come from a file
    for key_name, network in hub_models(cfg).items():
        network = hub.pinned(network)
        if hub.is_folder(network):
            _, revision = hub.split_revision(network)
            network = f"{THIS_FOLDER}/{_SUBFOLDERS[key_name]}@{revision}"
        settings[key_name] = as_setting(key_name, network)
    return settings


def _shared_record(record: Record, settings: Flat) -> Record:
    """Files keep their digests, which is what is compared, and of their paths only the last part."""
    inputs = {}
    for key, content in record.inputs.items():
        is_on_hub = key in _SUBFOLDERS and not hub.is_folder(content.name) and not Path(content.name).is_absolute()
        names = [name if is_on_hub else _last_part(name) for name in content.name.split(", ")]
        inputs[key] = replace(content, name=", ".join(names))
    in_use = {key: settings[key] if key == BODY else value for key, value in record.settings.items()}
    history = ("it did not run from start to end under these settings",) if record.history else ()
    return replace(record, settings=in_use, inputs=inputs, history=history)


def _needed_statistics(model: Model) -> DatasetStats:
    """The counts of class pairs would be most of the file of a model that takes new names. Only a scorer reads them."""
    spec, stats = model.spec, model.spec.stats
    if not isinstance(spec, TwoStageSpec) or not spec.takes_new_names:
        return stats
    empty = DatasetStats.unknown(stats.vocabulary)
    fewer = replace(empty, predicate_counts=stats.predicate_counts, seen_triplets=stats.seen_triplets)
    try:
        with_all, with_fewer = (spec.inference.scorer.build(each).buffers() for each in (stats, fewer))
    except InputError:
        return stats
    return fewer if all(map(torch.equal, with_all, with_fewer)) else stats


def _last_part(path: str) -> str:
    return PureWindowsPath(path).name  # it knows both kinds of slash
