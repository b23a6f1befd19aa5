"""From the config to the mirroring of training images."""

from yacs.config import CfgNode

from maskrcnn_benchmark.common.errors import blame
from maskrcnn_benchmark.config.keys import AUTO
from maskrcnn_benchmark.data.catalog import NAMES
from maskrcnn_benchmark.data.mirroring import Flip, is_published_benchmark, read_opposites
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def build_flip(cfg: CfgNode, vocabulary: Vocabulary) -> Flip:
    """The horizontal flip. "auto" turns it on for a published benchmark, or if the config names opposites."""
    with blame("INPUT.MIRRORED_NAMES"):
        opposites = read_opposites(cfg.INPUT.MIRRORED_NAMES, vocabulary)
    probability = cfg.INPUT.HORIZONTAL_FLIP_PROB_TRAIN
    if probability == AUTO:
        from_catalogue = all(name in NAMES for name in cfg.DATASETS.TRAIN)
        probability = 0.5 if opposites or is_published_benchmark(vocabulary, from_catalogue) else 0.0
    return Flip(vocabulary, probability, opposites)
