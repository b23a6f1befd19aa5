"""The mixture scorer: rank by the expected gain in (1 - a) R + a mR.

A hit on a predicate is worth a constant to recall, and 1 / (P x its training share) times that to mean recall.
"""

from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.registry import Share
from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer, foreground_shares
from maskrcnn_benchmark.structures.outputs import RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


@SCORERS.register("mixture")
class Mixture(Scorer):
    worth: Tensor

    def __init__(self, stats: DatasetStats, *, a: Share = 0.5):
        super().__init__()
        shares = foreground_shares(stats)
        self.register_buffer("worth", F.pad((1 - a) + a / (len(shares) * shares), (1, 0), value=1))

    def forward(self, output: RelationOutput) -> Tensor:
        return output.predicate_logits.softmax(1) * self.worth
