"""Running a relation model at test time on more pairs than fit in memory at once. 1,000 boxes have 999,000."""

from dataclasses import replace
from typing import Any

import torch

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.limits import MAX_PAIR_VALUES
from maskrcnn_benchmark.modeling.perception.base import Percept
from maskrcnn_benchmark.modeling.relation.model import ModelInput, ModelOutput, RelationModel
from maskrcnn_benchmark.structures.objects import Pairs

_MANY_PAIRS = 65_536  # in one image
_PAIRS_IN_A_PART = 16_384
_BY_PAIR = ("predicate_logits", "pair_features", "visual", "frequency", "embedding")  # fields of a RelationOutput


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

    names = [name for name in _BY_PAIR if getattr(parts[0], name) is not None]
    joined: dict[str, Any] = {name: torch.cat([getattr(part, name) for part in parts]) for name in names}
    relations = replace(parts[0], pairs=pairs, model_input=ModelInput(percept, pairs), **joined)
    head = replace(output.head, logits=relations.visual, pair_features=relations.pair_features)
    return ModelOutput(replace(output.scene, pairs=pairs), head, relations)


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
