"""The mixture scorer: rank by the expected gain in (1 - a) R + a mR.

A hit on a predicate is worth a constant to recall. To mean recall it is worth that constant divided by the number of
predicates and by the predicate's share of the training relations.
"""

from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.registry import Share
from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer, foreground_shares
from maskrcnn_benchmark.structures.outputs import RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


@SCORERS.register("mixture")
class Mixture(Scorer):
    """Multiplies each predicate's probability by the worth of a hit.

    Args:
        a: 0 aims at recall, and 1 at mean recall.
    """

    worth: Tensor  # [R]; the background's is 1

    def __init__(self, stats: DatasetStats, *, a: Share = 0.5):
        super().__init__()
        shares = foreground_shares(stats)
        foreground_worth = (1 - a) + a / (len(shares) * shares)
        self.register_buffer("worth", F.pad(foreground_worth, (1, 0), value=1))

    def forward(self, output: RelationOutput) -> Tensor:
        return output.probabilities() * self.worth
