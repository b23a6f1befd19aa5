"""Making a two-stage model: new, from a detector, from a checkpoint, or from one that has other names or parts."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.compat.head_tensor_names import head_renames
from maskrcnn_benchmark.modeling.models.faster_rcnn import Detector
from maskrcnn_benchmark.modeling.models.fine_tuning import carry_over
from maskrcnn_benchmark.modeling.models.spec import StartingWeights
from maskrcnn_benchmark.modeling.models.two_stage.detector_parts import with_parts_of, with_parts_to_train
from maskrcnn_benchmark.modeling.models.two_stage.spec import TwoStageSpec
from maskrcnn_benchmark.modeling.models.unsaved_tensors import check_rebuilt_alike
from maskrcnn_benchmark.modeling.perception.base import Perception
from maskrcnn_benchmark.modeling.perception.faster_rcnn import FasterRCNN
from maskrcnn_benchmark.modeling.relation.model import CLASSIFIER_PREFIX
from maskrcnn_benchmark.modeling.text_vectors import NameEmbedding, TextEncoder
from maskrcnn_benchmark.structures.frequency_table import WithFrequencyTable
from maskrcnn_benchmark.structures.vocabulary import absent_names

if TYPE_CHECKING:
    from maskrcnn_benchmark.checkpoint.content import Checkpoint
    from maskrcnn_benchmark.modeling.models.two_stage.model import TwoStage

logger = logging.getLogger(__name__)

M = TypeVar("M", bound="TwoStage")

_RELATION = "MODEL.ROI_RELATION_HEAD"
_LOSS = f"{_RELATION}.LOSS.NAME"
_LABELS_GIVEN = f"{_RELATION}.USE_GT_OBJECT_LABEL"
_BODY, _TOKENS = "MODEL.BACKBONE.CONV_BODY", "MODEL.HUB_DETECTOR.TOKENS"
_TRAIN = "MODEL.HUB_DETECTOR.TRAIN"
_FREQUENCY_TABLE = "fusion.frequency_"


def for_new_run(cls: type[M], spec: TwoStageSpec, start: StartingWeights | None, runtime: Runtime) -> M:
    if start is None:
        spec = with_parts_to_train(spec)
        return _new(cls, spec, spec.new_perception()).made_ready(runtime)
    as_stored, checkpoint = with_parts_of(spec, start.checkpoint)
    spec, start = with_parts_to_train(as_stored), replace(start, checkpoint=checkpoint)
    added = _added_settings(cls, spec, checkpoint) + ([_TRAIN] if spec.hub_detector != as_stored.hub_detector else [])
    is_alike = start.names == spec.vocabulary and not added
    if start.detector_only:
        return _new(cls, spec, _detector(spec, start, is_alike)).made_ready(runtime)
    if not is_alike:
        return _fine_tuned(cls, spec, start, added).made_ready(runtime)
    model = loaded(cls, spec, start.checkpoint, runtime, for_new_run=True)
    if not start.has_same_counts:
        logger.info("The starting weights come from another training set, so FREQ is counted afresh")
        recount(model)
    return model


def loaded(cls: type[M], spec: TwoStageSpec, checkpoint: "Checkpoint", runtime: Runtime, for_new_run: bool) -> M:
    """Only `for_new_run` may the checkpoint have been trained with another loss's classifier, or with none."""
    if checkpoint.has_relation_model:
        checkpoint.check_same_model(spec.settings)
    spec, checkpoint = with_parts_of(spec, checkpoint)
    model = cls.empty(spec, runtime.device)
    model.relation_model.make_room(checkpoint.weights, runtime.device)
    model.load_weights(_fitting(model, checkpoint, model.weights()))
    with blame(checkpoint.path):
        check_rebuilt_alike(model.relation_model.head, lambda: cls.of(model.spec).relation_model.head, "head")
    if for_new_run:
        _part_fixed_vectors(model)
    model.observed = checkpoint.scorer_states
    _load_loss_classifier(model.made_ready(runtime), checkpoint, for_new_run)
    return model


def recount(model: "TwoStage") -> None:
    """Replace what a loaded model counted on its checkpoint's training set by the counts in its spec."""
    stats, relation_model = model.spec.stats, model.relation_model
    relation_model.fusion.recount(stats)
    relation_model.head.recount(stats)
    if relation_model.loss_classifier is not None:
        relation_model.loss_classifier.recount(stats)
    model.observed = {}
    model.scorer = model.spec.inference.scorer.build(stats).to(model.device)


def _new(cls: type[M], spec: TwoStageSpec, perception: Perception) -> M:
    assert spec.training is not None
    if not spec.text_encoder and spec.training.glove is None:
        logger.info("Label embeddings are learned from scratch. GLOVE_DIR or TEXT_ENCODER would give pretrained ones")
    model = cls(spec.with_starting_values(), perception, **spec.options)
    _part_fixed_vectors(model)
    return model


def _detector(spec: TwoStageSpec, start: StartingWeights, is_alike: bool) -> Perception:
    if spec.perception.cls is not FasterRCNN:
        raise InputError(f"{start.checkpoint.path}: holds a detector, and CONV_BODY {spec.settings[_BODY]} has none")
    spec = replace(spec, options={})
    if is_alike:
        return Detector.loaded(spec, start.checkpoint, Runtime(torch.device("cpu"))).perception
    if absent_names(spec.vocabulary.objects, start.names.objects):
        logger.info("The frozen detector gives features only: it has not learned to find the new classes")
    return Detector.fine_tuned(spec, start).perception


def _fine_tuned(cls: type[M], spec: TwoStageSpec, start: StartingWeights, added: list[str]) -> M:
    checkpoint = start.checkpoint
    checkpoint.check_same_model(spec.settings, free=added)
    outline = cls.outline(spec, start.names)
    wanted = _without_frequency_table(outline.weights())
    if added:
        wanted = {name: tensor for name, tensor in wanted.items() if name in checkpoint.weights}
    outline.relation_model.make_room(checkpoint.weights, outline.perception.device)
    # What a staged method has added, and FREQ, belong to the old names and the old training set.
    old = _fitting(outline, checkpoint, wanted, unused=(*(outline.weights().keys() - wanted.keys()), _FREQUENCY_TABLE))
    if spec.text_encoder and (tables := spec.relations.head.cls.name_tables):
        as_encoded = checkpoint.run.stats.vocabulary if checkpoint.run else start.names  # its own spelling
        TextEncoder(spec.text_encoder).check_gave(old[f"head.{tables[0]}"], as_encoded.objects)

    model = _new(cls, spec, spec.new_perception())
    carry_over(old, start.names, model, lambda names: _without_frequency_table(cls.outline(spec, names).weights()))
    _part_fixed_vectors(model)
    recount(model)
    if spec.relations.classifier_of is not None:
        logger.info(f"The classifier of the loss {spec.relations.classifier_of.name} starts anew")
    return model


def _added_settings(cls: type["TwoStage"], spec: TwoStageSpec, checkpoint: "Checkpoint") -> list[str]:
    """The keys by which the model gains parts that the checkpoint's has none of.

    Any head can gain its object classifier, after PredCls. Only one that works on name vectors can gain priors or
    features, since none of its other tensors depends on that.
    """
    if checkpoint.run is None or not checkpoint.has_relation_model:
        return []
    stored, keys = checkpoint.run.config, []
    if stored[_LABELS_GIVEN] and not spec.settings[_LABELS_GIVEN]:
        wanted = _without_frequency_table(cls.outline(spec, spec.vocabulary).weights())
        if not wanted.keys() <= checkpoint.weights.keys():
            keys.append(_LABELS_GIVEN)
    if spec.relations.head.cls.name_tables:
        if not any(name.startswith("fusion.") for name in checkpoint.weights):
            keys.append(f"{_RELATION}.PRIOR_FUSION")
        if spec.perception.cls.works_per_object and stored[_BODY] == "none" and not stored.get(_TOKENS):
            keys += [_BODY, _TOKENS]
    return [key for key in keys if key in stored and stored[key] != spec.settings[key]]


def _fitting(
    model: "TwoStage", checkpoint: "Checkpoint", wanted: Mapping[str, Tensor], unused: tuple[str, ...] = ()
) -> dict[str, Tensor]:
    head, relation_model = model.spec.relations.head, model.relation_model
    renames = head_renames(head.name, head.options) or relation_model.head.upstream_names
    return checkpoint.fitting(wanted, renames, (*relation_model.unused_weights, CLASSIFIER_PREFIX, *unused))


def _without_frequency_table(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """FREQ is counted afresh, and its number of rows may depend on the data."""
    return {name: tensor for name, tensor in weights.items() if not name.startswith(_FREQUENCY_TABLE)}


def _part_fixed_vectors(model: nn.Module) -> None:
    """At the start of a run: names that share a row of a table which is not trained could never be told apart."""
    for table in model.modules():
        if not isinstance(table, NameEmbedding) or table.weight.requires_grad:
            continue
        if parted := table.part_equal_rows():
            logger.info(f"These names had the vectors of others, and get their own: {first_few(parted, 8)}")


def _load_loss_classifier(model: "TwoStage", checkpoint: "Checkpoint", for_new_run: bool) -> None:
    classifier = model.relation_model.loss_classifier
    saved = checkpoint.only(CLASSIFIER_PREFIX)
    trained_with = checkpoint.run.config[_LOSS] if checkpoint.run else None
    if for_new_run and trained_with != model.spec.settings[_LOSS]:
        if classifier is not None or saved.weights:
            logger.info("The last layer starts anew, since one of the two losses has a classifier of its own")
    elif classifier is not None:
        if isinstance(classifier, WithFrequencyTable):
            classifier.shape_table_like(saved.weights, CLASSIFIER_PREFIX)
        weights = saved.fitting(classifier.state_dict(prefix=CLASSIFIER_PREFIX))
        classifier.load_state_dict({name.removeprefix(CLASSIFIER_PREFIX): tensor for name, tensor in weights.items()})
    elif saved.weights:
        raise InputError(
            f"{checkpoint.path}: predicts with the classifier of its loss {trained_with}; "
            "name the file that defines it in PLUGINS"
        )
