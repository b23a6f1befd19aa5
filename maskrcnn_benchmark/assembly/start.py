"""The weights from which a new run starts."""

import logging
from dataclasses import dataclass

import torch
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.loader import detector_classes, model_vocabulary
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.content import Checkpoint, SavedRun
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import KeptSettings, with_kept_settings
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.data.catalog import NAMES
from maskrcnn_benchmark.modeling.models.spec import StartingWeights
from maskrcnn_benchmark.runs.record import UNSET, Record
from maskrcnn_benchmark.structures.annotations import Split, Task
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    """The checkpoint, if any, that a new run takes its first weights from."""

    checkpoint: Checkpoint | None = None
    detector_only: bool = True  # only the detector's weights are taken
    resumed: SavedRun | None = None  # that of the checkpoint, if it is the run's own

    def config_to_go_on_with(self, cfg: CfgNode) -> CfgNode:
        """The config with its networks pinned, and with the settings of the release that these weights come from."""
        kept = self.kept_settings()
        changed = with_kept_settings(cfg, kept)
        for key, value in (kept.defaults | kept.recipe).items():
            if schema.lookup(cfg, key) != schema.lookup(changed, key):
                logger.info(f"These weights come from an earlier release, so the run goes on with {key} {value}")
        run = self.checkpoint.run if self.checkpoint else None
        return with_revisions(changed, run.config if run else None)

    def announce(self) -> None:
        if self.checkpoint and self.resumed:
            logger.info(f"Resuming from {self.checkpoint.path}, at step {self.resumed.step}")
        elif self.checkpoint:
            logger.info(f"Starting from {'the detector of ' if self.detector_only else ''}{self.checkpoint.path}")

    def weights(self, cfg: CfgNode, names: Vocabulary, stats: DatasetStats) -> StartingWeights | None:
        """For a model whose training set has these `stats`. `names` are those of the weights."""
        if self.checkpoint is None:
            _check_backbone_is_pretrained(cfg)
            return None
        if self.checkpoint.run is None:  # its FREQ is kept where the run is on Visual Genome, as it was
            has_same_counts = stats.vocabulary == VG150 and all(name in NAMES for name in cfg.DATASETS.TRAIN)
        else:
            stored = self.checkpoint.run.stats.tensors()
            has_same_counts = all(torch.equal(counts, stored[name]) for name, counts in stats.tensors().items())
        return StartingWeights(self.checkpoint, names, self.detector_only, has_same_counts)

    def names_of_weights(self, cfg: CfgNode, of_data: Vocabulary) -> Vocabulary:
        """The names that the rows of the starting weights stand for. A new run spells them as its data does."""
        takes_relations = schema.has_relations(cfg) and not self.detector_only
        names = model_vocabulary(self.checkpoint, of_data, takes_relations)
        if self.checkpoint is None or self.checkpoint.run is not None or takes_relations:
            return names if self.resumed else names.spelt_as(of_data)
        count = detector_classes(self.checkpoint)
        if count in (0, names.num_objects):
            return names
        unnamed = tuple(f"(unnamed class {label})" for label in range(1, count))  # another framework's file has none
        return Vocabulary(unnamed, names.predicates)

    def vocabulary(self, cfg: CfgNode, training: Split) -> Vocabulary:
        """The vocabulary of a model that starts here: the training set's, in the weights' order if they are the same.

        A model keeps the names that the data merely happens not to use, and a frozen detector keeps its classes.
        """
        of_data = training.vocabulary
        of_weights = self.names_of_weights(cfg, of_data)
        if self.checkpoint is None or self.resumed:
            return of_weights
        keeps_unused = not schema.takes_new_names(cfg)
        has_frozen_detector = schema.has_head(cfg) and schema.uses_faster_rcnn(cfg)
        keeps_classes = has_frozen_detector or (keeps_unused and not training.lists_objects)
        if has_frozen_detector:
            self._check_detector_knows(cfg, of_data, of_weights)
        return Vocabulary(
            _names(of_data.objects, of_weights.objects, keeps_classes),
            _names(of_data.predicates, of_weights.predicates, keeps_unused and not training.lists_predicates),
        )

    def _check_detector_knows(self, cfg: CfgNode, of_data: Vocabulary, of_weights: Vocabulary) -> None:
        assert self.checkpoint is not None
        task = schema.task_of(cfg)
        new = absent_names(of_data.objects, of_weights.objects)
        if new and task is not Task.PREDCLS and not cfg.DATASETS.DETECTIONS:
            raise InputError(
                f"{self.checkpoint.path}: its detector has no class {first_few([repr(name) for name in new])}, and it "
                f"stays frozen in {task}. Fine-tune it first, with {schema.SGB_SWITCH} False and it in MODEL.WEIGHT"
            )

    def kept_settings(self) -> KeptSettings:
        """The settings of an earlier release that these weights need, or all that a resumed run began with."""
        if self.checkpoint is None or self.checkpoint.run is None or self.detector_only:
            return KeptSettings()
        kept = self.checkpoint.run.origin.kept
        if self.resumed:
            return kept
        declared = schema.declarations()
        of_weights = {key: value for key, value in kept.defaults.items() if declared[key].role & Role.OF_WEIGHTS}
        return KeptSettings(of_weights)


def _names(of_data: tuple[str, ...], of_weights: tuple[str, ...], keeps_unused: bool) -> tuple[str, ...]:
    has_new = bool(absent_names(of_data, of_weights))
    has_unused = bool(absent_names(of_weights, of_data))
    return of_data if has_new or (has_unused and not keeps_unused) else of_weights


def starting_point(cfg: CfgNode, verify: bool = True) -> Start:
    """Read the checkpoint in MODEL.WEIGHT, or else the one in MODEL.PRETRAINED_DETECTOR_CKPT."""
    weight = "" if schema.wants_imagenet(cfg) else cfg.MODEL.WEIGHT
    location = weight or (cfg.MODEL.PRETRAINED_DETECTOR_CKPT if schema.has_perception(cfg) else "")
    if not location:
        return Start()
    checkpoint = read_checkpoint(folder.checkpoint_at(location), verify)
    return Start(checkpoint, detector_only=not (weight and checkpoint.has_relation_model))


def first_model(cfg: CfgNode, verify: bool = True) -> Checkpoint | None:
    """The checkpoint in STAGES.FIRST_MODEL."""
    location = schema.lookup(cfg, schema.FIRST_MODEL)
    if not location or not schema.has_first_stage(cfg):
        return None
    with blame(schema.FIRST_MODEL):
        return read_checkpoint(folder.checkpoint_at(location), verify)


def has_random_backbone(cfg: CfgNode, training: Record | None) -> bool:
    """Whether a run froze a backbone that had no pretrained weights, and its config does not say that this is meant."""
    if training is None or not _has_frozen_backbone(cfg) or cfg.MODEL.BACKBONE.RANDOM:
        return False
    return all(training.inputs.get(key) == UNSET for key in (schema.WEIGHT, schema.DETECTOR_WEIGHTS))


def _has_frozen_backbone(cfg: CfgNode) -> bool:
    return schema.has_head(cfg) and schema.has_backbone(cfg) and not schema.works_per_object(cfg)


def _check_backbone_is_pretrained(cfg: CfgNode) -> None:
    """For a run that starts from no checkpoint."""
    if not _has_frozen_backbone(cfg):
        return
    if schema.wants_imagenet(cfg) and schema.uses_faster_rcnn(cfg):
        raise InputError(
            "MODEL.PRETRAINED_DETECTOR_CKPT is not set. Relation training freezes the detector, "
            "and ImageNet weights would leave its FPN and its heads random"
        )
    if not schema.wants_imagenet(cfg) and not cfg.MODEL.BACKBONE.RANDOM:
        logger.warning(
            "MODEL.WEIGHT and MODEL.PRETRAINED_DETECTOR_CKPT are empty: the frozen backbone is random, and every "
            "result will be marked so. If that is meant, set MODEL.BACKBONE.RANDOM True"
        )
