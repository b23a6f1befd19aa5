"""The model's own probabilities."""

from torch import Tensor

from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer
from maskrcnn_benchmark.structures.outputs import RelationOutput


@SCORERS.register("softmax")
class Softmax(Scorer):
    def forward(self, output: RelationOutput) -> Tensor:
        return output.predicate_logits.softmax(1)
