"""The seam for choosing what to train on."""

import numpy as np

from maskrcnn_benchmark.common.registry import Configurable, Registry
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.statistics import DatasetStats


class Sampler(Configurable):
    """By default every image appears once an epoch, and every relation counts."""

    def __init__(self, stats: DatasetStats, rng: np.random.Generator):
        """`rng` is for draws that hold for the whole run."""

    def repeats(self, record: ImageRecord) -> int:
        """How often the image appears in an epoch."""
        return 1

    def thin(self, record: ImageRecord, rng: np.random.Generator) -> ImageRecord:
        """The image as it trains this time. A relation may be left out, or get the predicate IGNORED."""
        return record


SAMPLERS: Registry[Sampler] = Registry("sampler", "maskrcnn_benchmark.debias.samplers")
