# Put this file in the folder where you ran `sgg demo`, with my_table.yaml, and run:
#   sgg sweep my_table.yaml
"""Cross-entropy on logits shifted by the log class prior (Menon et al., 2021)."""

from torch.nn import functional as F

from maskrcnn_benchmark.extend import LOSSES, RelationLoss


@LOSSES.register("prior_shifted")
class PriorShifted(RelationLoss):
    def __init__(self, stats, *, tau: float = 1.0):  # the config key PRIOR_SHIFTED.TAU
        super().__init__()
        counts = stats.predicate_counts.clamp(min=1)  # how often each predicate occurs
        self.register_buffer("shift", tau * (counts / counts.sum()).log())

    def forward(self, output, targets):
        return F.cross_entropy(output.predicate_logits + self.shift, targets.predicates)
