"""The weights from which a new run starts."""

from dataclasses import dataclass

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.build.trained import model_vocabulary
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import Checkpoint, read_checkpoint
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.schema import Flat
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


@dataclass(frozen=True)
class Start:
    """The checkpoint, if any, that a new run takes its first weights from."""

    checkpoint: Checkpoint | None = None
    detector_only: bool = True  # only the detector's weights are taken

    def vocabulary(self, cfg: CfgNode, of_data: Vocabulary) -> Vocabulary:
        """The vocabulary of a model that starts here, and trains on data with the vocabulary `of_data`."""
        takes_relation_model = cfg.MODEL.RELATION_ON and not self.detector_only
        return model_vocabulary(self.checkpoint, of_data, takes_relation_model)

    def training_images(self) -> np.ndarray:
        """The marks of the images that these weights have seen, as far as the checkpoint says."""
        run = self.checkpoint.run if self.checkpoint else None
        if run is None or run.origin.training_images is None:
            return np.zeros(0, np.int64)
        return run.origin.training_images.numpy()

    def kept_defaults(self) -> Flat:
        """The defaults of an earlier release that these weights need."""
        if self.checkpoint is None or self.checkpoint.run is None or self.detector_only:
            return {}
        kept = self.checkpoint.run.origin.kept_defaults
        declared = schema.declarations()
        return {key: value for key, value in kept.items() if declared[key].role & Role.OF_WEIGHTS}


def starting_point(cfg: CfgNode, verify: bool = True) -> Start:
    """Read the checkpoint in MODEL.WEIGHT, or else the one in MODEL.PRETRAINED_DETECTOR_CKPT."""
    weight = "" if schema.wants_imagenet(cfg) else cfg.MODEL.WEIGHT
    location = weight or cfg.MODEL.PRETRAINED_DETECTOR_CKPT
    if not location:
        return Start()
    checkpoint = read_checkpoint(folder.checkpoint_at(location), verify)
    return Start(checkpoint, detector_only=not (weight and checkpoint.has_relation_model))
