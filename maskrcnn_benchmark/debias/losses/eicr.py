"""EICR (Min et al., Environment-Invariant Curriculum Relation Learning for Fine-Grained SGG, ICCV 2023)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_sum
from maskrcnn_benchmark.common.registry import Count, NonNegative
from maskrcnn_benchmark.debias.losses.base import LOSSES, RelationLoss, balancing_rates, median_count
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_ENVIRONMENTS = ("normal", "balanced", "over_balanced")
_NORMAL_RATE = 0.5  # the share of the related pairs that the normal environment keeps
_LEAST_WEIGHT = 0.01
_BACKGROUND_BOOST = 10


def normal_factor(step: int, period: int) -> float:
    """The curriculum's lambda: 0.9 for one period, and then falling to 0.09 within the next."""
    return 0.9 * min(max(2 - step / period, 0.1), 1)


@LOSSES.register("eicr", title="EICR")
class EICR(RelationLoss):
    """Sees each batch as three environments: as it is, balanced, and over-balanced.

    A penalty asks the classifier to be best in all three. A curriculum moves the weight from the first environment to
    the last.

    Args:
        period: The paper's T, in steps. The curriculum stands still for one period, and moves during the next.
        penalty_weight: A factor on the invariance penalty.
        curriculum: Move the weight from the normal environment to the over-balanced one. Otherwise every factor is 1.

    Details:
        - The loss is the sum over the environments of a factor times (risk + penalty). It changes nothing in a test.
        - The authors released two versions, and neither runs the whole method. Our default does. `PENALTY_WEIGHT 0`
          gives their version of 2023, and `CURRICULUM False` gives that of 2024.
        - The curriculum counts training steps. The authors' code also counts validation images, so its weight really
          starts to move at step 20,000. `PERIOD 20000` is close to that.
        - For a shorter run, set `PERIOD` to a quarter of the steps.
        - An empty environment adds 0 to the loss, where the authors' code gives NaN. Means are taken over all
          processes.
        - The losses and their gradients match the authors' code on synthetic logits.
    """

    rates: Tensor  # [R] the share of each predicate's pairs that the last two environments keep
    weights: Tensor  # [R] in the over-balanced environment

    def __init__(
        self, stats: DatasetStats, *, period: Count = 30000, penalty_weight: NonNegative = 1.0, curriculum: bool = True
    ):
        super().__init__()
        self.period = period
        self.penalty_weight = penalty_weight
        self.curriculum = curriculum
        counts = stats.predicate_counts
        weights = median_count(counts[1:]) / counts.clamp(min=1)
        weights[0] *= _BACKGROUND_BOOST
        # The release holds them in half precision.
        weights = weights.clamp(_LEAST_WEIGHT, torch.finfo(torch.float16).max).half().float()
        self.register_buffer("rates", balancing_rates(counts), persistent=False)
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, output: RelationOutput, targets: PairTargets) -> dict[str, Tensor]:
        logits, predicates = output.predicate_logits, targets.predicates
        members = self.members(targets).float()  # [3, P]
        ones = torch.ones_like(targets.draws)
        pair_weights = members * torch.stack([ones, ones, self.weights[predicates]])
        # Each row sums over the processes' pairs to a mean over its environment.
        shares = pair_weights / global_sum(members.sum(1, keepdim=True)).clamp(min=1)
        num_pairs = global_sum(ones.sum())

        errors = F.cross_entropy(logits, predicates, reduction="none")  # [P]
        risks = num_pairs * (shares * errors).mean(1)

        # The penalty is the squared gradient of the risk in a factor of 1 on each class's logit.
        columns = torch.arange(logits.shape[1], device=logits.device)
        slopes = (logits.softmax(1) - (columns == predicates[:, None]).float()) * logits  # [P, R]
        with torch.autocast(logits.device.type, enabled=False):
            gradients = global_sum(shares @ slopes)  # [3, R], of all processes and so a constant
            projections = gradients @ slopes.T  # [3, P]
        # 2 g . g - |g|^2, with only the second g live, has the value and the derivative of |g|^2.
        penalties = 2 * num_pairs * (shares * projections).mean(1) - gradients.square().sum(1)

        losses = {}
        for number, (name, factor) in enumerate(zip(_ENVIRONMENTS, self._factors(targets.step), strict=True)):
            losses[f"{name}_risk"] = factor * risks[number]
            losses[f"{name}_penalty"] = factor * self.penalty_weight * penalties[number]
        return losses

    def members(self, targets: PairTargets) -> Tensor:
        """[3, P] the pairs of each environment. If no pair is related, each has them all."""
        predicates, draws = targets.predicates, targets.draws
        is_related = predicates > 0
        is_balanced = draws <= self.rates[predicates]
        of_related = torch.stack([draws <= _NORMAL_RATE, is_balanced, is_balanced])
        numbers = torch.arange(len(_ENVIRONMENTS), device=draws.device)[:, None]
        of_background = numbers == (draws * len(_ENVIRONMENTS)).long()
        return torch.where(is_related, of_related, of_background) | (global_sum(is_related.sum()) == 0)

    def _factors(self, step: int) -> tuple[float, float, float]:
        if not self.curriculum:
            return 1, 1, 1
        factor = normal_factor(step, self.period)
        return factor, 1, 1 - factor
