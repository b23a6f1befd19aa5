"""Which images of a test set a model may be tested on."""

from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import novel_of
from maskrcnn_benchmark.assembly.loader import refuse_testing_on_seen
from maskrcnn_benchmark.assembly.scored_names import TO_TEST_ACROSS, for_task, has_other_names
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def unseen_part(cfg: CfgNode, images: Images, of_model: Vocabulary, seen: Seen, weights: Path | str) -> Images:
    """The images to test on. A training image among them is refused, or under DATASETS.ACROSS left out.

    Only a data set with other names loses any. In one with the model's own, an overlap is an accident.
    """
    if not has_other_names(for_task(cfg, images.split, of_model), of_model, novel_of(cfg)):
        refuse_testing_on_seen(images, seen, weights)
        return images
    trained_on = images.among(seen.training)
    if not cfg.DATASETS.ACROSS:
        images.refuse(trained_on, f"the training set of {weights}", f". {TO_TEST_ACROSS}, which leaves such images out")
        return images
    # A few validation images may agree in id and size by chance, and be beyond doubt only with the others.
    left_out = {*trained_on, *images.among(seen.validation), *images.among(np.union1d(seen.training, seen.validation))}
    if len(left_out) == len(images.split):
        raise InputError(f"{images.split.name}: {weights} has seen all its images, so none is left to test on")
    return images.without(left_out)
