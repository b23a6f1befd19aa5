"""DLFE (Chiou et al., Recovering the Unbiased Scene Graphs from the Biased Ones, ACM MM 2021).

A true predicate is annotated only with some probability, its label frequency. Training estimates that as the mean
probability that the model gives the annotated pairs, and testing divides by it.
"""

import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.debias.losses.base import class_sums
from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_START, _RATE = 0.03, 0.1


@SCORERS.register("dlfe", title="DLFE")
class DLFE(Scorer):
    observes = True
    frequencies: Tensor  # [R]; the background's stays 1
    steps: Tensor

    def __init__(self, stats: DatasetStats):
        super().__init__()
        self.register_buffer("frequencies", torch.tensor([1.0] + [_START] * len(stats.vocabulary.predicates)))
        self.register_buffer("steps", torch.tensor(0))

    def observe(self, output: RelationOutput, targets: PairTargets) -> None:
        own = output.predicate_logits.softmax(1).gather(1, targets.predicates[:, None])
        sums, counts = (column[1:, 0] for column in class_sums(own, targets.predicates, len(self.frequencies)))
        self.frequencies[1:].lerp_(sums / counts.clamp(min=1), _RATE * (counts > 0))
        self.steps += 1

    def check_ready(self) -> None:
        if not self.steps:
            raise InputError(
                "dlfe needs label frequencies, which are estimated during training steps, and this model has none; "
                "mixture and logit_adjustment need only the training counts"
            )

    def forward(self, output: RelationOutput) -> Tensor:
        return output.predicate_logits.softmax(1) / (self.frequencies + 1e-5)
