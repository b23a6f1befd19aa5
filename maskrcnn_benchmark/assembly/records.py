"""Making the record of a run and of a test, from the config and the content of the files that it names."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from yacs.config import CfgNode

from maskrcnn_benchmark import __version__
from maskrcnn_benchmark.assembly.data import build_catalog
from maskrcnn_benchmark.assembly.mirroring import build_flip
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.content import SavedRun
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.digests import arrays_digest, bytes_digest, data_digest, file_digest
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.plugins import sources_of
from maskrcnn_benchmark.config.schema import BODY_WEIGHTS, FIRST_MODEL, HUB_DETECTOR, TEXT_ENCODER, Flat
from maskrcnn_benchmark.config.settings import keys_in_use, settings_in_use, validation_metric
from maskrcnn_benchmark.data.readers.word_vectors import word_vector_file
from maskrcnn_benchmark.runs.record import TEST_SET, UNSET, WEIGHTS, Content, Record, ResultRecord, shown
from maskrcnn_benchmark.structures.annotations import Split, View, annotations_digest

TRAINING_SET = "DATASETS.TRAIN"
VALIDATION_SET = "DATASETS.VAL"
_DETECTIONS = "DATASETS.DETECTIONS"
_ZERO_SHOT = "TEST.ZERO_SHOT_TRIPLETS"
_DETECTOR = "MODEL.PRETRAINED_DETECTOR_CKPT"
_OF_A_RUN = Role.OF_WEIGHTS | Role.OF_TRAINING
_OF_A_TEST = Role.OF_WEIGHTS | Role.TEST
_IMAGENET = Content("ImageNet", {"weights": "ImageNet"})
_IMAGES_READ = 100


def training_record(cfg: CfgNode, training: Split, validation: Split | None) -> Record:
    """The record of a new run with this config.

    `training` is numbered as the model is. A file that only step 0 reads may be gone, and then has no digest.
    """
    values = schema.flatten(cfg)
    settings = settings_in_use(values, _OF_A_RUN)
    settings["INPUT.HORIZONTAL_FLIP_PROB_TRAIN"] = build_flip(cfg, training.vocabulary).probability
    inputs = {
        TRAINING_SET: _training_set(cfg, training),
        VALIDATION_SET: UNSET if validation is None else _validation_set(cfg, validation),
        _DETECTIONS: _data_file(cfg, cfg.DATASETS.DETECTIONS),
        "GLOVE_DIR": _word_vectors(cfg),
        TEXT_ENCODER: _pretrained(cfg.TEXT_ENCODER),
        HUB_DETECTOR: _pretrained(cfg.MODEL.HUB_DETECTOR.NAME),
        "MODEL.WEIGHT": _starting_weights(cfg.MODEL.WEIGHT),
        _DETECTOR: _starting_weights(_detector_in_use(values)),
        BODY_WEIGHTS: _starting_weights(values[BODY_WEIGHTS]),
        FIRST_MODEL: _first_model(values[FIRST_MODEL], cfg.SEED),
    }
    return Record(settings, _in_use(inputs, values, _OF_A_RUN), plugin_contents(cfg), software=_software())


def test_record(cfg: CfgNode, data: Mapping[str, Content]) -> Record:
    """The record of a test with this config. `data` has the weights and the splits."""
    values = schema.flatten(cfg)
    files = {key: _data_file(cfg, values[key]) for key in (_DETECTIONS, _ZERO_SHOT)}
    files[HUB_DETECTOR] = _pretrained(cfg.MODEL.HUB_DETECTOR.NAME)
    inputs = {**data, **_in_use(files, values, _OF_A_TEST)}
    return Record(settings_in_use(values, _OF_A_TEST), inputs, plugin_contents(cfg), software=_software())


def result_record(training: Record | None, test: Record) -> ResultRecord:
    """The record of a result. Validation is left out of it where that had no bearing on the weights."""
    if training and not depends_on_validation(training) and test.inputs[WEIGHTS].name != folder.BEST:
        training = training.without(keys_with(Role.VALIDATION))
    return ResultRecord(training, test)


def depends_on_validation(training: Record) -> bool:
    """Whether validation steered the run's learning rate."""
    return training.settings["SOLVER.SCHEDULE.TYPE"] == "WarmupReduceLROnPlateau"


def keys_with(role: Role) -> set[str]:
    return {name for name, key in schema.declarations().items() if key.role & role}


def record_of_run(run: SavedRun) -> Record | None:
    """The record that a checkpoint holds, or for format 2 one that is made from its config.

    Of the data, format 2 knows only the training annotations by content. An export of another framework's
    checkpoint has no record.
    """
    if run.origin.record is not None or "annotations" not in run.training:
        return run.origin.record
    record = named_training_record(run.config)
    digests = {
        "annotations": run.training["annotations"],
        "counts": data_digest(run.stats.predicate_counts[1:].tolist()),
    }
    training_set = Content(record.inputs[TRAINING_SET].name, digests)
    return replace(record, inputs={**record.inputs, TRAINING_SET: training_set}, history=run.training["history"])


def named_training_record(values: Flat) -> Record:
    """What a config alone says about a run: its files are known by their names only."""
    values = schema.defaults() | values
    names = {key: values[key] for key in (TRAINING_SET, _DETECTIONS, "MODEL.WEIGHT", BODY_WEIGHTS, FIRST_MODEL)}
    names |= {key: values[key] for key in ("GLOVE_DIR", TEXT_ENCODER, HUB_DETECTOR)}
    names[VALIDATION_SET] = values[VALIDATION_SET] if values["SOLVER.TO_VAL"] else ""
    names[_DETECTOR] = _detector_in_use(values)
    inputs = _in_use({key: _named(name) for key, name in names.items()}, values, _OF_A_RUN)
    return Record(settings_in_use(values, _OF_A_RUN), inputs, _named_plugins(values))


def named_test_record(values: Flat, data: Mapping[str, Content]) -> Record:
    """As `named_training_record`, for a test."""
    values = schema.defaults() | values
    files = _in_use({key: _named(values[key]) for key in (_DETECTIONS, _ZERO_SHOT)}, values, _OF_A_TEST)
    return Record(settings_in_use(values, _OF_A_TEST), {**data, **files}, _named_plugins(values))


def weights_content(path: Path, saved_as: str) -> Content:
    return Content(saved_as, {"contents": file_digest(path)})


def validation_record(cfg: CfgNode, split: Split) -> Record:
    """What a validation metric depends on, besides the weights."""
    record = test_record(cfg, {VALIDATION_SET: _validation_set(cfg, split)})
    return _for_validation(record, schema.flatten(cfg))


def validation_record_of(run: SavedRun) -> Record | None:
    """The `validation_record` of a checkpoint's run, or None if it did not validate."""
    if run.origin.record is not None:
        stored = run.training["validation"]
        return Record.from_dict(stored) if stored else None
    if not (run.config["SOLVER.TO_VAL"] and run.config[VALIDATION_SET]):
        return None
    record = named_test_record(run.config, {VALIDATION_SET: _named(run.config[VALIDATION_SET])})
    return _for_validation(record, run.config)


def _for_validation(test: Record, values: Flat) -> Record:
    metric = validation_metric(values)
    of_validation = {"SOLVER.VAL_METRIC": metric, "SOLVER.VAL_AS_TEST": values.get("SOLVER.VAL_AS_TEST", False)}
    record = replace(test, settings={**test.settings, **of_validation}, plugins=())
    return record if "zR" in metric else record.without([_ZERO_SHOT])


def test_inputs(cfg: CfgNode, weights: Content, split: Split) -> dict[str, Content]:
    return {WEIGHTS: weights, TEST_SET: data_content(cfg, [split])}


def data_content(cfg: CfgNode, splits: Sequence[Split]) -> Content:
    """The digests of splits: of their annotations, and of their image files if the model reads those."""
    digests = {"annotations": data_digest([annotations_digest(split) for split in splits])}
    if schema.reads_pixels(cfg):
        digests["image files"] = data_digest([_image_files_digest(split) for split in splits])
    return Content(", ".join(split.name for split in splits), digests)


def _image_files_digest(split: Split) -> str:
    """A digest of 100 evenly spaced files, since all would take minutes, and of which ones EXIF turns."""
    rows = np.unique(np.linspace(0, len(split) - 1, _IMAGES_READ).astype(int))
    files = [split[row].file for row in rows]
    turned = [] if split.views is None else np.flatnonzero(split.views == View.SHOWN).tolist()
    file_digests = [file_digest(Path(file)) if os.path.isfile(file) else "" for file in files]
    return data_digest([file_digests, turned])


def _training_set(cfg: CfgNode, split: Split) -> Content:
    counts = np.bincount(split.relations.rows[:, 2], minlength=split.vocabulary.num_predicates)[1:]
    digests = {
        "annotations": split.digest(),
        "counts": data_digest(counts.tolist()),  # all that a result of release 0.2 says of them
        "class names": data_digest(split.vocabulary.as_json()),
        "image sizes": arrays_digest([split.sizes]),
    }
    if schema.reads_pixels(cfg):
        digests["image files"] = _image_files_digest(split)
    return Content(shown(cfg.DATASETS.TRAIN), digests)


def _validation_set(cfg: CfgNode, split: Split) -> Content:
    return replace(data_content(cfg, [split]), name=shown(cfg.DATASETS.VAL))


def _data_file(cfg: CfgNode, name: str) -> Content:
    if not name:
        return UNSET
    return Content(name, {"contents": file_digest(build_catalog(cfg).locate(name))})


def _word_vectors(cfg: CfgNode) -> Content:
    if not cfg.GLOVE_DIR:
        return UNSET
    file = word_vector_file(Path(cfg.GLOVE_DIR).expanduser(), cfg.MODEL.ROI_RELATION_HEAD.EMBED_DIM)
    return Content(cfg.GLOVE_DIR, {"word vectors": file_digest(file)} if file.is_file() else {})


def _pretrained(name: str) -> Content:
    """A network of the Hub or a folder, by the revision to which the config has pinned it."""
    model, revision = hub.split_revision(name)
    return Content(model, {"weights": revision} if revision else {})


def _detector_in_use(values: Flat) -> str:
    """PRETRAINED_DETECTOR_CKPT, or nothing if a checkpoint in MODEL.WEIGHT goes before it."""
    weight = values["MODEL.WEIGHT"]
    if weight and not weight.startswith("catalog://"):
        return ""
    return values[_DETECTOR]


def _checkpoint_if_any(location: str) -> Path | None:
    try:
        path = folder.checkpoint_at(location)
    except InputError:
        return None
    return path if path.is_file() else None


def _starting_weights(location: str) -> Content:
    path = _checkpoint_if_any(location) if location else None
    return _named(location) if path is None else Content(location, {"weights": file_digest(path)})


def _first_model(location: str, seed: int) -> Content:
    """The content of a first stage's checkpoint.

    A first model of the run's own seed is a stage of the method, so the seeds of a sweep each have their own.
    Its "recipe" says how it was trained, apart from that seed.
    """
    content = _starting_weights(location)
    if "weights" not in content.digests:
        return content
    run = read_checkpoint(folder.checkpoint_at(location), verify=False).run
    record = None if run is None else record_of_run(run)
    if run is None or record is None or run.config["SEED"] != seed:
        return content
    recipe = data_digest([record.without(["SEED"]).digest(), run.saved_as])
    return Content(location, {**content.digests, "recipe": recipe})


def _named(name: str | tuple[str, ...]) -> Content:
    """A file or a data set that is known by its name alone."""
    if not name:
        return UNSET
    return _IMAGENET if shown(name).startswith("catalog://") else Content(shown(name))


def _in_use(inputs: dict[str, Content], values: Flat, roles: Role) -> dict[str, Content]:
    in_use = keys_in_use(values, roles)
    return {key: content for key, content in inputs.items() if key in in_use}


def plugin_contents(cfg: CfgNode) -> tuple[Content, ...]:
    """The source files of the config's plug-ins, each once, in order of name."""
    files = set()
    for plugin in cfg.PLUGINS:
        for name, source in sources_of(plugin).items():
            files.add((name, bytes_digest(source)))
    return tuple(Content(name, {"source": digest}) for name, digest in sorted(files))


def _named_plugins(values: Flat) -> tuple[Content, ...]:
    return tuple(Content(Path(plugin).name) for plugin in values["PLUGINS"])


@cache
def _software() -> dict[str, str]:
    """The versions, and the commit if the package runs from a git checkout."""
    software = {"version": __version__, "torch": str(torch.__version__)}
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists() and shutil.which("git"):
        command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        software["git"] = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return software
