"""The baseline scorer."""

from torch import Tensor

from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer
from maskrcnn_benchmark.structures.outputs import RelationOutput


@SCORERS.register("softmax")
class Softmax(Scorer):
    """Ranks by the model's probabilities, as they are."""

    def forward(self, output: RelationOutput) -> Tensor:
        return output.probabilities()
