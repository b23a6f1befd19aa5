"""The base class of scorers, which turn predicate logits into ranking scores, and their registry."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Configurable, Registry
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


class Scorer(nn.Module, Configurable):
    """Turns predicate logits into the scores by which triplets are ranked at test time.

    Its constructor takes DatasetStats, then its options as keyword-only arguments, which become its config keys.
    """

    # Whether it learns from training. Every run lets such a scorer `observe` its steps and saves its buffers, so that
    # it can be chosen afterwards.
    observes: ClassVar[bool] = False
    exports_to_onnx: ClassVar[bool] = True  # a pair's scores depend on no other pair

    def __init__(self, stats: DatasetStats | None = None):
        super().__init__()

    def observe(self, output: RelationOutput, targets: PairTargets) -> None:
        """Update the buffers from the pairs of one training step. It is called without gradient."""

    def check_ready(self) -> None:
        """Raise InputError if it has not observed what it needs."""

    def forward(self, output: RelationOutput) -> Tensor:
        """Compute [P, R] scores, none negative. They need not sum to 1."""
        raise NotImplementedError


def foreground_shares(stats: DatasetStats) -> Tensor:
    """[R - 1] each predicate's share of the training relations. One that never occurs counts once.

    A name that is new to the model is neither rare nor common: it gets the mean share, which scorers take as neutral.
    """
    if not stats.is_known:
        raise InputError(
            "this scorer needs the training counts; the checkpoint has none, and DATASETS.TRAIN was not read"
        )
    counts = stats.predicate_counts[1:].clamp(min=1)
    is_new = stats.new_predicates()
    if is_new.any() and not is_new.all():
        counts = torch.where(is_new, counts[~is_new].float().mean(), counts)
    return counts / counts.sum()


SCORERS: Registry[Scorer] = Registry("scorer", Scorer, "maskrcnn_benchmark.debias.scorers")
