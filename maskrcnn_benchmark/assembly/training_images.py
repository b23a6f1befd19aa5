"""Keeping a model from being tested on the images that it was trained on."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import build_catalog
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.data.seen_images import image_marks, seen_ids
from maskrcnn_benchmark.structures.annotations import Split


def marks_of_training(cfg: CfgNode, checkpoint: Checkpoint) -> np.ndarray:
    """The marks that the checkpoint holds. For one without any, those of the training set, if that is at hand."""
    if checkpoint.run is not None and checkpoint.run.origin.training_images is not None:
        return checkpoint.run.origin.training_images.numpy()
    if cfg.DATASETS.TRAIN:
        with suppress(InputError):
            return image_marks(build_catalog(cfg).read_together(cfg.DATASETS.TRAIN)).ravel()
    return np.zeros(0, np.int64)


def refuse_training_images(splits: Sequence[Split], marks: np.ndarray, weights: Path | str) -> None:
    for split in splits:
        if seen := seen_ids(split, marks):
            raise InputError(
                f"{split.name}: image {first_few(seen)} is also in the training set of {weights}. "
                "`sgg test` with DATASETS.TO_TEST train scores the training set, and marks the result"
            )
