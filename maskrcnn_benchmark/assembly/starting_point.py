"""The weights from which a new run starts."""

from dataclasses import dataclass

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.trained import detector_classes, model_vocabulary
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.content import Checkpoint, KeptSettings
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.schema import Flat
from maskrcnn_benchmark.structures.annotations import Split, Task
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names


@dataclass(frozen=True)
class Start:
    """The checkpoint, if any, that a new run takes its first weights from."""

    checkpoint: Checkpoint | None = None
    detector_only: bool = True  # only the detector's weights are taken
    is_resumed: bool = False  # the checkpoint is the run's own

    @property
    def stored_config(self) -> Flat:
        return self.checkpoint.run.config if self.checkpoint and self.checkpoint.run else {}

    def takes_relation_model(self, cfg: CfgNode) -> bool:
        return cfg.MODEL.RELATION_ON and not self.detector_only

    def names_of_weights(self, cfg: CfgNode, of_data: Vocabulary) -> Vocabulary:
        """The names that the rows of the starting weights stand for."""
        names = model_vocabulary(self.checkpoint, of_data, self.takes_relation_model(cfg))
        if self.checkpoint is None or self.checkpoint.run is not None or self.takes_relation_model(cfg):
            return names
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
        if self.checkpoint is None or self.is_resumed:
            return of_weights
        keeps_unused = not schema.takes_new_names(cfg)
        has_frozen_detector = cfg.MODEL.RELATION_ON and schema.uses_faster_rcnn(cfg)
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
                f"stays frozen in {task}. Fine-tune it first, with MODEL.RELATION_ON False and it in MODEL.WEIGHT"
            )

    def training_images(self) -> np.ndarray:
        """The marks of the images that these weights have seen, as far as the checkpoint says."""
        run = self.checkpoint.run if self.checkpoint else None
        if run is None or run.origin.training_images is None:
            return np.zeros(0, np.int64)
        return run.origin.training_images.numpy()

    def kept_settings(self) -> KeptSettings:
        """The settings of an earlier release that these weights need, or all that a resumed run began with."""
        if self.checkpoint is None or self.checkpoint.run is None or self.detector_only:
            return KeptSettings()
        kept = self.checkpoint.run.origin.kept
        if self.is_resumed:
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
    location = weight or cfg.MODEL.PRETRAINED_DETECTOR_CKPT
    if not location:
        return Start()
    checkpoint = read_checkpoint(folder.checkpoint_at(location), verify)
    return Start(checkpoint, detector_only=not (weight and checkpoint.has_relation_model))
