"""Class-balanced loss (Cui et al., Class-Balanced Loss Based on Effective Number of Samples, CVPR 2019)."""

from maskrcnn_benchmark.debias.losses.base import LOSSES, Beta, ClassWeighted, class_balanced_weights
from maskrcnn_benchmark.structures.statistics import DatasetStats


@LOSSES.register("class_balanced", title="class-balanced")
class ClassBalanced(ClassWeighted):
    """Weighs a predicate that occurs n times by (1 - beta) / (1 - beta^n).

    The background's n is the number of unannotated pairs.

    Args:
        beta: 0 weighs all predicates alike. Towards 1, the weights approach 1 / n.

    Details:
        - The loss is sum(weight x cross-entropy) / sum(weight), over the pairs of all processes.
    """

    def __init__(self, stats: DatasetStats, *, beta: Beta = 0.999):
        super().__init__(class_balanced_weights(stats, beta))
