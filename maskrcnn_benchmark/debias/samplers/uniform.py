"""No resampling."""

from maskrcnn_benchmark.debias.samplers.base import SAMPLERS, Sampler


@SAMPLERS.register("uniform")
class Uniform(Sampler):
    """Every image once an epoch, with all its relations."""
