"""The mixture scorer: rank by the expected gain in (1 - a) R + a mR."""

from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.registry import Share
from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer, foreground_shares
from maskrcnn_benchmark.structures.outputs import RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


@SCORERS.register("mixture")
class Mixture(Scorer):
    """Multiplies each predicate's probability by what a correct guess of that predicate is worth.

    Args:
        a: 0 aims at recall, and 1 at mean recall.

    Details:
        - With K predicates, the worth is (1 - a) + a / (K x share), where share is the predicate's share of the
          training relations.
        - The reason is that a correct guess adds a constant to R, and adds that constant divided by K x share to mR.
    """

    worth: Tensor  # [R]; the background's is 1

    def __init__(self, stats: DatasetStats, *, a: Share = 0.5):
        super().__init__()
        shares = foreground_shares(stats)
        foreground_worth = (1 - a) + a / (len(shares) * shares)
        self.register_buffer("worth", F.pad(foreground_worth, (1, 0), value=1))

    def forward(self, output: RelationOutput) -> Tensor:
        return output.probabilities() * self.worth
