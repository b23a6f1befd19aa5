"""BPL-SA (Guo et al., From General to Specific: Informative SGG via Balance Adjustment, ICCV 2021)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.registry import Between, Count
from maskrcnn_benchmark.debias.losses.base import most_frequent
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS, FinalStage, StagedMethod, Workshop


def transition_matrix(confusion: np.ndarray) -> np.ndarray:
    """SA's [R, R] float32 map of the logits: the confusion's shares plus the identity, with rows that sum to 1.

    The background maps to itself, and so does a predicate that never occurs.
    """
    counts = np.pad(confusion[1:, 1:], (1, 0))  # zeros for the background's row and column
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    mixed = shares + np.eye(len(counts))
    return (mixed / mixed.sum(1, keepdims=True)).astype(np.float32)


def _adjust_logits(model: Any, _: object, output: Any) -> Any:
    logits = output.relations.predicate_logits  # [P, R]
    with torch.autocast(logits.device.type, enabled=False):
        return replace(output, relations=replace(output.relations, predicate_logits=logits @ model.transition.T))


@STAGED_METHODS.register("bpl_sa", title="BPL-SA")
class BalanceAdjustment(StagedMethod):
    """Fine-tunes the first model's last layers on a balanced set, through a fixed map of the logits.

    Args:
        common_predicates: How many of the most frequent predicates are thinned out.
        kept_relations: How many relations each of those keeps, drawn at random. The rest become background.

    Details:
        - The map comes from the confusions of the first model. It passes on to each predicate the evidence for the
          predicates that it is mistaken for.
        - It follows the paper, with the confusions of the run's own first model and a random draw of the kept
          relations. The authors' code ships one matrix for every head and task, and keeps the first 2,000 relations in
          file order.
        - FREQ gets no dropout in the final stage.
        - The first model is trained in the run's task. A `STAGES.FIRST_MODEL` must have the run's architecture.
    """

    trains = "output_layers"

    def __init__(self, *, common_predicates: Annotated[int, Between(0)] = 15, kept_relations: Count = 2000):
        self.common_predicates = common_predicates
        self.kept_relations = kept_relations

    @classmethod
    def extend_model(cls, model: nn.Module, weights: Mapping[str, Tensor]) -> None:
        if "transition" in weights:
            model.register_buffer("transition", torch.empty(weights["transition"].shape))  # [R, R]
            model.register_forward_hook(_adjust_logits)

    def prepare(self, workshop: Workshop) -> FinalStage:
        transition = transition_matrix(workshop.confusion())

        relations = workshop.split.relations
        predicates = relations.rows[:, 2]
        kept = np.ones(len(predicates), dtype=bool)
        for predicate in most_frequent(workshop.stats, self.common_predicates):
            rows = workshop.rng.permutation(np.flatnonzero(predicates == predicate))
            kept[rows[self.kept_relations :]] = False
        return FinalStage(relations=relations.where(kept), weights={"transition": torch.from_numpy(transition)})
