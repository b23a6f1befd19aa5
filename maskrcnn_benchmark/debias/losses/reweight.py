"""Inverse-frequency weights: the Reweight baseline of Tang et al., Unbiased Scene Graph Generation, CVPR 2020."""

from maskrcnn_benchmark.common.registry import NonNegative
from maskrcnn_benchmark.debias.losses.base import LOSSES, ClassWeighted
from maskrcnn_benchmark.structures.statistics import DatasetStats


@LOSSES.register("reweight", title="Reweight")
class Reweight(ClassWeighted):
    """Weighs a predicate that occurs n times by n^-kappa.

    Args:
        kappa: 0 weighs all predicates alike, and 1 by their inverse frequency.
        background_share: The background's n, as a multiple of the number of all relations. 0 takes its real count.

    Details:
        - The loss is sum(weight x cross-entropy) / sum(weight), over the pairs of all processes.
    """

    def __init__(self, stats: DatasetStats, *, kappa: NonNegative = 1.0, background_share: NonNegative = 0.5):
        counts = stats.predicate_counts.double()
        if background_share:
            counts[0] = background_share * counts[1:].sum()
        super().__init__(counts.clamp(min=1) ** -kappa)
