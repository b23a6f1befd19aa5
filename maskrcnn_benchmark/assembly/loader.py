"""The one loader: from a checkpoint, a run, a folder or a name on the Hub to its config, its names and its model."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import build_catalog
from maskrcnn_benchmark.assembly.spec import model_spec
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import with_kept_settings, with_training_of
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.settings import output_folder
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.modeling.models.spec import StartingWeights
from maskrcnn_benchmark.runs.record import TRAINING_SET, VALIDATION_SET
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

CHOSEN_ON_TRAINING_IMAGES = ", so it would favour whatever overfits most. Give other images in DATASETS.VAL"
_UPSTREAM_RELATIONS = "configs/e2e_relation_X_101_32_8_FPN_1x.yaml"
_UPSTREAM_DETECTOR = "configs/e2e_relation_detector_X_101_32_8_FPN_1x.yaml"


class WeightSource(Enum):
    """Where the value of MODEL.WEIGHT comes from. In a file it may name the start of a run, not what to test."""

    COMMAND_LINE = auto()
    SAVED_CONFIG = auto()
    OTHER_FILE = auto()


def load_model(cfg: CfgNode, checkpoint: Checkpoint, stats: DatasetStats, runtime: Runtime) -> Model:
    return schema.KIND.entry(cfg).part.loaded(model_spec(cfg, stats), checkpoint, runtime)


def new_model(cfg: CfgNode, stats: DatasetStats, runtime: Runtime, start: StartingWeights | None = None) -> Model:
    """The model at step 0. The caller seeds the initial weights."""
    return schema.KIND.entry(cfg).part.for_new_run(model_spec(cfg, stats), start, runtime)


def names_weights(overrides: Sequence[str]) -> bool:
    return not {"MODEL.WEIGHT", "WEIGHT"}.isdisjoint(overrides[::2])


def checkpoint_for_config(cfg: CfgNode, weight_source: WeightSource) -> tuple[Checkpoint, CfgNode]:
    """The checkpoint that a test's config means, and the config with that checkpoint's way of training."""
    checkpoint = read_checkpoint(_weights_to_test(cfg, weight_source))
    return checkpoint, _as_trained(cfg, checkpoint)


def config_for_weights(
    weights: str | None, config_file: str | None, overrides: Sequence[str]
) -> tuple[Checkpoint, CfgNode]:
    """The checkpoint at `weights`, and its own config with the file's and the command line's values on top.

    Without `weights` it is the ready model, unless the other arguments suggest that another one was meant.
    """
    if weights is None and (config_file is not None or names_weights(overrides)):
        given = "a config file" if config_file is not None else "MODEL.WEIGHT"
        raise InputError(f"{given} does not choose the model here; give its weights, which may be {folder.READY}")
    checkpoint = read_checkpoint(folder.checkpoint_at(folder.READY if weights is None else weights))
    if checkpoint.run is not None:
        of_machine = schema.keys_with(Role.MACHINE)
        stored = {key: value for key, value in checkpoint.run.config.items() if key not in of_machine}
        cfg = load_config(config_file, overrides, stored, for_training=False)
        return checkpoint, _as_trained(cfg, checkpoint)

    beside = checkpoint.path.with_name("config.yml")
    usual = _UPSTREAM_RELATIONS if checkpoint.has_relation_model else _UPSTREAM_DETECTOR
    file = config_file or (str(beside) if beside.is_file() else usual)
    logger.info(f"{checkpoint.path} holds no config; using {file}")
    return checkpoint, load_config(file, overrides, trusted=config_file is not None, for_training=False)


def model_vocabulary(checkpoint: Checkpoint | None, of_data: Vocabulary, with_head: bool) -> Vocabulary:
    """The classes in the order in which the weights know them. Predicates matter only `with_head`."""
    if checkpoint is None:
        return of_data
    if checkpoint.run is not None:
        of_weights = checkpoint.run.stats.vocabulary
    else:
        of_weights = _guessed_vocabulary(checkpoint, of_data)
    if with_head and checkpoint.has_relation_model:
        return of_weights
    return Vocabulary(of_weights.objects, of_data.predicates)


def vocabulary_without_data(checkpoint: Checkpoint, cfg: CfgNode) -> Vocabulary:
    """Another framework's file has no names: they are those of the config's data if that is at hand, or VG150's."""
    if checkpoint.run is not None:
        return checkpoint.run.stats.vocabulary
    catalog = build_catalog(cfg)
    for name in (*cfg.DATASETS.VAL, *cfg.DATASETS.TEST):
        if catalog.has(name):
            return model_vocabulary(checkpoint, catalog.read(name).vocabulary, schema.has_relations(cfg))
    if detector_classes(checkpoint) != VG150.num_objects:
        raise InputError(
            f"{checkpoint.path}: holds no class names, and its classes are not VG150's; "
            "name a data set that has them in DATASETS.VAL"
        )
    return VG150


def stored_statistics(checkpoint: Checkpoint, vocabulary: Vocabulary) -> DatasetStats:
    """The checkpoint's counts of its training set, if it has any for these classes."""
    if checkpoint.run is not None and checkpoint.run.stats.vocabulary == vocabulary:
        return checkpoint.run.stats
    return DatasetStats.unknown(vocabulary)


def statistics_for_testing(cfg: CfgNode, checkpoint: Checkpoint, vocabulary: Vocabulary) -> DatasetStats:
    """Those, or for a file without any, the counts of the config's training set if that is at hand."""
    catalog, names = build_catalog(cfg), cfg.DATASETS.TRAIN
    is_stored = checkpoint.run is not None and checkpoint.run.stats.vocabulary == vocabulary
    if not is_stored and schema.has_relations(cfg) and names and all(catalog.has(name) for name in names):
        return count_statistics(catalog.read_together(names).in_vocabulary(vocabulary))
    return stored_statistics(checkpoint, vocabulary)


def seen_by(cfg: CfgNode, checkpoint: Checkpoint) -> Seen:
    """What a checkpoint has seen. Where it does not say, its data sets stand in, if they are at hand."""
    run = checkpoint.run
    if run is None:
        return Seen(_marks_if_at_hand(cfg, cfg.DATASETS.TRAIN))
    seen = run.seen
    if not len(seen.training):
        seen |= Seen(training=_marks_if_at_hand(cfg, run.config[TRAINING_SET]))
    if not len(seen.validation) and run.validated_with:
        seen |= Seen(validation=_marks_if_at_hand(cfg, run.config[VALIDATION_SET]))
    return seen


def refuse_testing_on_seen(images: Images, seen: Seen, weights: Path | str) -> None:
    advice = ". Test on other images. To score a training set on purpose, use `sgg test` with DATASETS.TO_TEST train"
    images.refuse(images.among(seen.training), f"the training set of {weights}", advice)


def refuse_validating_on_seen(images: Images, seen: Seen, weights: Path | str) -> None:
    """Visual Genome's standard detector has trained on some of the images that validate a relation model."""
    ids = images.among(seen.training)
    if not images.split.benchmark or len(ids) > len(images.split) / 2:
        images.refuse(ids, f"the training set of {weights}", CHOSEN_ON_TRAINING_IMAGES)


def _marks_if_at_hand(cfg: CfgNode, names: Sequence[str]) -> np.ndarray:
    if names:
        with suppress(InputError):
            return Images(build_catalog(cfg).read_together(names)).marks
    return np.zeros(0, np.int64)


def _weights_to_test(cfg: CfgNode, weight_source: WeightSource) -> Path:
    output = output_folder(cfg)
    named = "" if schema.wants_imagenet(cfg) else cfg.MODEL.WEIGHT
    if named and weight_source is WeightSource.COMMAND_LINE:
        return folder.checkpoint_at(named)
    last = folder.last_checkpoint(output)
    if named:
        run = read_checkpoint(last, verify=False).run if last else None
        if run is None or run.config["MODEL.WEIGHT"] != named:
            return folder.checkpoint_at(named)
        if weight_source is WeightSource.OTHER_FILE:
            raise InputError(
                f"the config's MODEL.WEIGHT, {named}, is what the run in {output} started from. "
                f"Say on the command line which to test: MODEL.WEIGHT {last} is the trained model"
            )
    if last:
        return last
    if cfg.MODEL.PRETRAINED_DETECTOR_CKPT:  # Scene-Graph-Benchmark's test commands name the trained model's folder here
        return folder.checkpoint_at(cfg.MODEL.PRETRAINED_DETECTOR_CKPT)
    raise InputError(f"nothing to test: {output} holds no checkpoint, and MODEL.WEIGHT names none")


def _as_trained(cfg: CfgNode, checkpoint: Checkpoint) -> CfgNode:
    if checkpoint.run is None:
        return cfg
    cfg = with_revisions(cfg, checkpoint.run.config)
    origin = checkpoint.run.origin
    trained_with = {file.name: file for file in origin.record.plugins} if origin.record else {}
    for file in records.plugin_contents(cfg):
        if trained_with.get(file.name, file) != file:
            logger.warning(f"The plug-in {file.name} has been edited since training; its run has a copy in plugins/")
    return with_training_of(with_kept_settings(cfg, origin.kept), checkpoint.run.config)


def _guessed_vocabulary(checkpoint: Checkpoint, of_data: Vocabulary) -> Vocabulary:
    """For a file without names: the data's, in VG150's order if they are VG150's or if the weights must be."""
    if detector_classes(checkpoint) == VG150.num_objects != of_data.num_objects:
        return VG150
    objects = VG150.objects if set(of_data.objects) == set(VG150.objects) else of_data.objects
    predicates = VG150.predicates if set(of_data.predicates) == set(VG150.predicates) else of_data.predicates
    return Vocabulary(objects, predicates)


def detector_classes(checkpoint: Checkpoint) -> int:
    """C of the checkpoint's Faster R-CNN, or 0 if it has none."""
    return len(checkpoint.weights.get("detector.box_head.classifier.bias", ()))
