"""Running a relation model at test time on more pairs than fit in memory at once. 1,000 boxes have 999,000."""

from dataclasses import replace

import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.limits import MAX_PAIR_VALUES
from maskrcnn_benchmark.modeling.perception.base import Percept
from maskrcnn_benchmark.modeling.relation.model import ModelInput, ModelOutput, RelationModel
from maskrcnn_benchmark.structures.objects import Pairs

_MANY_PAIRS = 65_536  # in one image
_PAIRS_IN_A_PART = 16_384


def run_on_pairs(model: RelationModel, percept: Percept, pairs: Pairs, needs_features: bool) -> ModelOutput:
    """The model's output. Unless the caller `needs_features`, that for very many pairs has pair features of width 0."""
    most = max(pairs.segments.counts)
    if most <= _MANY_PAIRS:
        return model(ModelInput(percept, pairs))
    if needs_features or not model.scores_each_pair_alone:
        _check_fits(model, most)
        return model(ModelInput(percept, pairs))

    parts = []
    for rows in torch.arange(len(pairs), device=pairs.subjects.device).split(_PAIRS_IN_A_PART):
        output = model(ModelInput(percept, pairs.rows(rows)))
        no_features = output.relations.pair_features.new_zeros(len(rows), 0)
        parts.append(replace(output.relations, pair_features=no_features))
        if model.object_features is not None:  # so that they are not pooled again
            percept = replace(percept, object_features=output.scene.object_features)

    relations = replace(
        parts[0],
        predicate_logits=torch.cat([part.predicate_logits for part in parts]),
        pair_features=torch.cat([part.pair_features for part in parts]),
        visual=torch.cat([part.visual for part in parts]),
        frequency=_joined([part.frequency for part in parts]),
        embedding=_joined([part.embedding for part in parts]),
        pairs=pairs,
        model_input=ModelInput(percept, pairs),
    )
    head = replace(output.head, logits=relations.visual, pair_features=relations.pair_features)
    return ModelOutput(replace(output.scene, pairs=pairs), head, relations)


def _joined(parts: list[Tensor | None]) -> Tensor | None:
    present = [part for part in parts if part is not None]
    return torch.cat(present) if present else None


def _check_fits(model: RelationModel, num_pairs: int) -> None:
    width = max(model.head_spec.feature_dim, model.head_spec.pooling_dim)
    limit = max(_MANY_PAIRS, min(MAX_PAIR_VALUES // width, model.head.max_pairs or num_pairs))
    if num_pairs <= limit:
        return
    reason = "the features of all are needed"
    if not model.scores_each_pair_alone:
        reason = f"{model.head.registered_as} reads them all at once"
    raise InputError(
        f"an image has {num_pairs:,} pairs of boxes, and {reason}; for this model the limit is {limit:,}. "
        "Give fewer boxes, or set MODEL.ROI_RELATION_HEAD.MAX_PROPOSAL_PAIR"
    )
