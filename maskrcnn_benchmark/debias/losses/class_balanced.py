"""Class-balanced loss (Cui et al., Class-Balanced Loss Based on Effective Number of Samples, CVPR 2019)."""

import math
from typing import Annotated

from maskrcnn_benchmark.debias.loss import LOSSES, ClassWeighted
from maskrcnn_benchmark.structures.registry import Between
from maskrcnn_benchmark.structures.statistics import DatasetStats


@LOSSES.register("class_balanced")
class ClassBalanced(ClassWeighted):
    """w = (1 - beta) / (1 - beta^n), with the unannotated pairs as the background's n."""

    def __init__(self, stats: DatasetStats, *, beta: Annotated[float, Between(0, 0.999999)] = 0.999):
        counts = stats.predicate_counts.double().clamp(min=1)
        super().__init__((beta - 1) / (counts * (math.log(beta) if beta else -math.inf)).expm1())
