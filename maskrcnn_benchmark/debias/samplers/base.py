"""The base class of samplers, which choose the images and the relations to train on, and their registry."""

import numpy as np

from maskrcnn_benchmark.common.registry import Configurable, Registry
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.statistics import DatasetStats


class Sampler(Configurable):
    """Decides how often each image appears in an epoch, and which of its relations count.

    By default every image appears once, with all its relations. A sampler's constructor takes DatasetStats and a random
    generator, then its options as keyword-only arguments, which become its config keys.
    """

    def __init__(self, stats: DatasetStats, rng: np.random.Generator):
        """Set up from the training set's `stats`. `rng` is for draws that hold for the whole run."""

    def repeats(self, record: ImageRecord) -> int:
        """How often the image appears in an epoch."""
        return 1

    def thin(self, record: ImageRecord, rng: np.random.Generator) -> ImageRecord:
        """The image as it trains this time. A relation may be left out, or get the predicate IGNORED, which is -1."""
        return record


SAMPLERS: Registry[Sampler] = Registry("sampler", Sampler, "maskrcnn_benchmark.debias.samplers")
