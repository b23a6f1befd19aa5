"""No resampling."""

from maskrcnn_benchmark.data.sampler import SAMPLERS, Sampler


@SAMPLERS.register("uniform")
class Uniform(Sampler):
    """Every image once an epoch, with all its relations."""
