"""Starting from weights that were trained on other classes or predicates. Rows are matched by name."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.assembly.model import StartingInputs, made_ready, part_fixed_vectors, unready_model
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.checkpoint.loading import fitting_weights
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.errors import blame, first_few
from maskrcnn_benchmark.compat.head_tensor_names import head_renames
from maskrcnn_benchmark.config.compatibility import check_same_detector, check_same_model
from maskrcnn_benchmark.config.schema import BODY, FUSION, RELATION, TOKENS, Flat
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.models import (
    CLASSIFIER_PREFIX,
    PERCEPTION_PREFIX,
    DetectorModel,
    Model,
    SceneGraphModel,
)
from maskrcnn_benchmark.modeling.spec import ModelSpec
from maskrcnn_benchmark.modeling.text_vectors import TextEncoder
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names, labels_of

logger = logging.getLogger(__name__)

_BOX_REGRESSOR = "box_head.regressor."  # it has four rows for each class
_LABELS_GIVEN = f"{RELATION}.USE_GT_OBJECT_LABEL"
_FREQUENCY_TABLE = "fusion.frequency_"


def added_settings(spec: ModelSpec, checkpoint: Checkpoint) -> Flat:
    """The settings by which the model gains parts that the checkpoint's has none of.

    Any head can gain its object classifier, after PredCls. Only one that works on name vectors can gain priors or
    features, since none of its other tensors depends on that.
    """
    if checkpoint.run is None or spec.relations is None or not checkpoint.has_relation_model:
        return {}
    stored, keys = checkpoint.run.config, []
    if stored[_LABELS_GIVEN] and not spec.settings[_LABELS_GIVEN] and _lacks_tensors(spec, checkpoint):
        keys.append(_LABELS_GIVEN)
    if spec.relations.head.cls.name_tables:
        if not any(name.startswith("fusion.") for name in checkpoint.weights):
            keys.append(FUSION)
        if spec.perception.cls.works_per_object and stored[BODY] == "none" and not stored.get(TOKENS):
            keys += [BODY, TOKENS]
    return {key: spec.settings[key] for key in keys if key in stored and stored[key] != spec.settings[key]}


def _lacks_tensors(spec: ModelSpec, checkpoint: Checkpoint) -> bool:
    wanted = _without_frequency_table(_outline(spec, spec.stats.vocabulary).weights())
    return not wanted.keys() <= checkpoint.weights.keys()


def fine_tuned_model(
    spec: ModelSpec,
    checkpoint: Checkpoint,
    old_names: Vocabulary,
    detector_only: bool,
    runtime: Runtime,
    inputs: StartingInputs,
) -> Model:
    """A new model that has the checkpoint's tensors wherever they mean the same. `old_names` are the checkpoint's."""
    new_names = spec.stats.vocabulary
    takes_relations = spec.relations is not None and not detector_only
    if not takes_relations:
        spec_of_part = replace(spec, relations=None, inference=None)
        checkpoint = checkpoint.only(PERCEPTION_PREFIX)
    else:
        spec_of_part = spec
    old = _old_weights(spec_of_part, checkpoint, old_names)
    axes = _named_axes(spec_of_part, old_names)

    if takes_relations:
        assert spec.relations is not None
        if spec.text_encoder and (tables := spec.relations.head.cls.name_tables):
            TextEncoder(spec.text_encoder).check_gave(old[f"head.{tables[0]}"], old_names.objects)
        model = unready_model(spec, inputs=inputs)
        model.load_weights(_carried_over(old, model.weights(), axes))
        part_fixed_vectors(model)
        model.recount()
        if spec.relations.classifier_of is not None:
            logger.info(f"The classifier of the loss {spec.relations.classifier_of.name} starts anew")
        return made_ready(model, runtime)
    detector = DetectorModel(spec_of_part, spec.perception.build(replace(spec.perception_spec, is_new=False)))
    detector.load_weights(_carried_over(old, detector.weights(), axes))
    if spec.relations is not None and absent_names(new_names.objects, old_names.objects):
        logger.info("The frozen detector gives features only: it has not learned to find the new classes")
    return made_ready(unready_model(spec, detector.perception, inputs), runtime)


def _outline(spec: ModelSpec, names: Vocabulary) -> Model:
    """The model for these names, of which only the shapes count."""
    spec = spec.with_stats(DatasetStats.unknown(names))
    is_built_in = spec.perception.is_built_in and (spec.relations is None or spec.relations.head.is_built_in)
    with torch.device("meta" if is_built_in else "cpu"), torch.random.fork_rng(devices=[]):
        perception = spec.perception.build(replace(spec.perception_spec, is_new=False))
        if spec.relations is None:
            return DetectorModel(spec, perception)
        return SceneGraphModel(spec, perception, Scorer())


def _old_weights(spec: ModelSpec, checkpoint: Checkpoint, old_names: Vocabulary) -> dict[str, Tensor]:
    """The checkpoint's tensors, which must be those of this model for the old names."""
    outline = _outline(spec, old_names)
    if not isinstance(outline, SceneGraphModel):
        if checkpoint.run is not None:
            with blame(checkpoint.path):
                check_same_detector(spec.settings, checkpoint.run.config)
        return fitting_weights(checkpoint, outline.weights())

    wanted = _without_frequency_table(outline.weights())
    added = added_settings(spec, checkpoint)
    if checkpoint.run is not None:
        with blame(checkpoint.path):
            check_same_model(spec.settings, checkpoint.run.config | added)
    if added:
        wanted = {name: tensor for name, tensor in wanted.items() if name in checkpoint.weights}
    assert spec.relations is not None
    relation_model = outline.relation_model
    renames = head_renames(spec.relations.head.name, spec.relations.head.options) or relation_model.head.upstream_names
    unused = (*relation_model.unused_weights, "transition", CLASSIFIER_PREFIX, _FREQUENCY_TABLE)
    return fitting_weights(checkpoint, wanted, renames, unused)


def _without_frequency_table(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """FREQ is counted afresh, and its number of rows may depend on the data."""
    return {name: tensor for name, tensor in weights.items() if not name.startswith(_FREQUENCY_TABLE)}


@dataclass(frozen=True)
class _NamedAxis:
    """An axis of a tensor whose length depends on a list of names that has changed."""

    dimension: int
    old_rows: np.ndarray | None  # for each new row the old one, or -1; None if the axis is not simply a row a name


def _named_axes(spec: ModelSpec, old_names: Vocabulary) -> dict[str, list[_NamedAxis]]:
    """Each tensor's named axes. They are found by building the model with one name more, so no head lists its own."""
    names = spec.stats.vocabulary
    shapes = {name: tensor.shape for name, tensor in _outline(spec, names).weights().items()}
    lists = [
        (names.objects, old_names.objects, Vocabulary((*names.objects, ""), names.predicates)),
        (names.predicates, old_names.predicates, Vocabulary(names.objects, (*names.predicates, ""))),
    ]
    axes: dict[str, list[_NamedAxis]] = {name: [] for name in shapes}
    for new_list, old_list, one_more in lists:
        if new_list == old_list:
            continue
        old_labels = labels_of(new_list, old_list)
        for name, tensor in _without_frequency_table(_outline(spec, one_more).weights()).items():
            for dimension, (length, longer) in enumerate(zip(shapes[name], tensor.shape, strict=True)):
                if longer != length:
                    axes[name].append(_NamedAxis(dimension, _old_rows(name, length, longer - length, old_labels)))
    return axes


def _old_rows(tensor_name: str, length: int, rows_per_name: int, old_labels: np.ndarray) -> np.ndarray | None:
    """[length] the old row of each new one, or -1. `old_labels` has each name's old label, or 0."""
    if rows_per_name != (4 if _BOX_REGRESSOR in tensor_name else 1):
        return None
    leading = length // rows_per_name - len(old_labels)  # none, the background, or a sequence's start and that
    if leading not in (0, 1, 2):
        return None
    blocks = np.append(np.arange(leading), np.where(old_labels > 0, old_labels - 1 + leading, -1))
    rows = blocks[:, None] * rows_per_name + np.arange(rows_per_name)
    return np.where(blocks[:, None] >= 0, rows, -1).ravel()


def _carried_over(
    old: Mapping[str, Tensor], fresh: Mapping[str, Tensor], axes: Mapping[str, list[_NamedAxis]]
) -> dict[str, Tensor]:
    """The `fresh` tensors, with all that the `old` ones have for them. The log says what that leaves."""
    weights, anew, in_part = {}, [], []
    for name, tensor in fresh.items():
        if name not in old or any(axis.old_rows is None for axis in axes[name]):
            weights[name] = tensor
            anew.append(name)
            continue
        moved = old[name]
        is_known = torch.ones((), dtype=torch.bool)
        for axis in axes[name]:
            rows = torch.from_numpy(np.asarray(axis.old_rows))
            moved = moved.index_select(axis.dimension, rows.clamp(min=0))
            shape = [-1 if dimension == axis.dimension else 1 for dimension in range(tensor.ndim)]
            is_known = is_known & (rows >= 0).view(shape)
        weights[name] = torch.where(is_known, moved, tensor) if axes[name] else moved
        if not is_known.all():
            in_part.append(name)
    if in_part:
        logger.info(f"Rows are matched by name, and those of new names start anew, in: {', '.join(in_part)}")
    if anew:
        logger.info(f"These tensors start anew: {', '.join(anew)}")
    return weights


def log_changes(old: Vocabulary, new: Vocabulary, with_predicates: bool) -> None:
    lists = [("classes", old.objects, new.objects)]
    if with_predicates:
        lists.append(("predicates", old.predicates, new.predicates))
    for kind, old_list, new_list in lists:
        added, dropped = absent_names(new_list, old_list), absent_names(old_list, new_list)
        if added:
            logger.info(
                f"{len(added):,} of the {len(new_list):,} {kind} are new to these weights: {first_few(added, 8)}"
            )
        if dropped:
            logger.info(
                f"{len(dropped):,} of their {kind} are left out, as the data lacks them: {first_few(dropped, 8)}"
            )
