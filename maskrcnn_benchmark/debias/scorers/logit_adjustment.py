"""Post-hoc logit adjustment (Menon et al., Long-Tail Learning via Logit Adjustment, ICLR 2021)."""

from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.registry import NonNegative
from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer, foreground_shares
from maskrcnn_benchmark.structures.outputs import RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


@SCORERS.register("logit_adjustment", title="logit adjustment")
class LogitAdjustment(Scorer):
    """Scores with softmax(logits - tau ln share), from each predicate's share of the training relations.

    The background's logit stays as it is. A model that has a sigmoid for each predicate, as EGTR does, keeps that.

    Args:
        tau: 0 changes nothing. A larger one favours rare predicates more.
    """

    shift: Tensor  # [R]

    def __init__(self, stats: DatasetStats, *, tau: NonNegative = 0.3):
        super().__init__()
        self.register_buffer("shift", F.pad(tau * foreground_shares(stats).log(), (1, 0)))

    def forward(self, output: RelationOutput) -> Tensor:
        return output.probabilities(-self.shift)
