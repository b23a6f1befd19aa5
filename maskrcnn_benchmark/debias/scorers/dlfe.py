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

_INITIAL_FREQUENCY = 0.03
_RATE = 0.1  # the share of a step's estimate in the running one


@SCORERS.register("dlfe", title="DLFE")
class DLFE(Scorer):
    """Divides each predicate's probability by its label frequency, which is estimated during training.

    Details:
        - Every two-stage run estimates the label frequencies as it trains, so you can choose this scorer afterwards. A
          checkpoint of another framework has no estimates.
    """

    observes = True
    frequencies: Tensor  # [R]; the background's stays 1
    steps: Tensor  # how many were observed

    def __init__(self, stats: DatasetStats):
        super().__init__()
        foreground = [_INITIAL_FREQUENCY] * len(stats.vocabulary.predicates)
        self.register_buffer("frequencies", torch.tensor([1.0, *foreground]))
        self.register_buffer("steps", torch.tensor(0))

    def observe(self, output: RelationOutput, targets: PairTargets) -> None:
        true_probabilities = output.predicate_logits.softmax(1).gather(1, targets.predicates[:, None])  # [P, 1]
        sums, counts = class_sums(true_probabilities, targets.predicates, len(self.frequencies))
        means = (sums / counts.clamp(min=1))[:, 0]  # [R]
        rates = torch.where(counts[:, 0] > 0, _RATE, 0.0)  # a predicate that the batch lacks stays as it is
        self.frequencies[1:].lerp_(means[1:], rates[1:])
        self.steps += 1

    def check_ready(self) -> None:
        if not self.steps:
            raise InputError(
                "dlfe needs label frequencies, which are estimated during training steps, and this model has none; "
                "mixture and logit_adjustment need only the training counts"
            )

    def forward(self, output: RelationOutput) -> Tensor:
        return output.predicate_logits.softmax(1) / (self.frequencies + 1e-5)
