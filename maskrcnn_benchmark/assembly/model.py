"""The one loader. Training, testing and predicting all get their model from here: new, or from a checkpoint."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.checkpoint.loading import fitting_weights
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.compat.head_tensor_names import head_renames
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import check_same_detector, check_same_model
from maskrcnn_benchmark.data.readers.word_vectors import read_word_vectors
from maskrcnn_benchmark.debias.losses.base import ClassifierSpec
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.models import (
    CLASSIFIER_PREFIX,
    PERCEPTION_PREFIX,
    DetectorModel,
    Model,
    SceneGraphModel,
)
from maskrcnn_benchmark.modeling.perception.base import Perception
from maskrcnn_benchmark.modeling.perception.faster_rcnn import FasterRCNN
from maskrcnn_benchmark.modeling.spec import ModelSpec
from maskrcnn_benchmark.modeling.text_vectors import NameEmbedding, TextEncoder
from maskrcnn_benchmark.modeling.unsaved_tensors import unsaved_tensors
from maskrcnn_benchmark.structures.frequency_table import WithFrequencyTable

logger = logging.getLogger(__name__)

Module = TypeVar("Module", bound=nn.Module)
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class StartingInputs:
    """What only a new model reads."""

    glove: Path | None = None
    imagenet: bool = False  # its bodies start from ImageNet weights
    body_weights: Path | None = None  # of a head that has a body of its own


_NO_INPUTS = StartingInputs()


def new_model(
    spec: ModelSpec, runtime: Runtime, detector_from: Checkpoint | None = None, inputs: StartingInputs = _NO_INPUTS
) -> Model:
    """A model for step 0. The caller seeds the initial weights."""
    if detector_from is not None:
        return made_ready(unready_model(spec, _load_detector(spec, detector_from), inputs), runtime)
    _check_start(spec, inputs.imagenet)
    return made_ready(unready_model(spec, inputs=inputs), runtime)


def unready_model(spec: ModelSpec, perception: Perception | None = None, inputs: StartingInputs = _NO_INPUTS) -> Model:
    """A new model on the CPU, whose weights may still be replaced."""
    if perception is None:
        perception = spec.perception.build(spec.perception_spec)
    if spec.inference is None:
        return DetectorModel(spec, perception)
    scorer = spec.inference.scorer.build(spec.stats)
    model = SceneGraphModel(_with_pretrained_inputs(spec, inputs), perception, scorer)
    part_fixed_vectors(model)
    return model


def part_fixed_vectors(model: Model) -> None:
    """At the start of a run: names that share a row of a table which is not trained could never be told apart."""
    for table in model.modules():
        if not isinstance(table, NameEmbedding) or table.weight.requires_grad:
            continue
        if parted := table.part_equal_rows():
            logger.info(f"These names had the vectors of others, and get their own: {first_few(parted, 8)}")


def load_model(spec: ModelSpec, checkpoint: Checkpoint, runtime: Runtime, for_new_run: bool = False) -> Model:
    """The model with a checkpoint's weights. Anything in the file that does not fit is refused.

    Only `for_new_run` may it have been trained with another loss's classifier, or with none.
    """
    if spec.relations is None:
        return made_ready(DetectorModel(spec, _load_detector(spec, checkpoint)), runtime)
    if checkpoint.run is not None and checkpoint.has_relation_model:
        with blame(checkpoint.path):
            check_same_model(spec.settings, checkpoint.run.config)
    head = spec.relations.head
    spec = replace(spec, relations=replace(spec.relations, has_logit_map="transition" in checkpoint.weights))

    def build() -> SceneGraphModel:
        return SceneGraphModel(spec, _perception_to_load(spec), Scorer())

    # A plug-in's constructor may read its tensors' values or keep them anywhere, so it runs as it did in training.
    is_built_in = head.is_built_in and spec.perception.is_built_in
    model = _uninitialised(build, runtime.device) if is_built_in else build().to(runtime.device)
    relation_model = model.relation_model
    renames = head_renames(head.name, head.options) or relation_model.head.upstream_names
    unused = (*relation_model.unused_weights, CLASSIFIER_PREFIX)
    relation_model.fusion.shape_table_like(checkpoint.weights, "fusion.")
    model.load_weights(fitting_weights(checkpoint, model.weights(), renames, unused))
    if unsaved_tensors(relation_model.head):
        with blame(checkpoint.path):
            _check_rebuilt_alike(relation_model.head, build().relation_model.head)
    if for_new_run:
        part_fixed_vectors(model)

    model.scorer = model.inference.scorer.build(spec.stats)  # its tensors are not among the weights
    observed = checkpoint.scorer_states.get(model.inference.scorer.name)
    if observed is not None:
        model.scorer.load_state_dict(observed)
    made_ready(model, runtime)
    _load_loss_classifier(model, checkpoint, for_new_run)
    return model


def made_ready(model: Model, runtime: Runtime) -> Model:
    """Move it to its device, after which its frozen weights must not change."""
    model.to(runtime.device)
    model.speed_up(runtime.dtype)
    if isinstance(model, SceneGraphModel):
        _add_loss_classifier(model)
    return model


def _add_loss_classifier(model: SceneGraphModel) -> None:
    assert model.spec.relations is not None
    loss, settings = model.spec.relations.classifier_of, model.spec.settings
    if loss is None or loss.cls.classifier_class is None:
        return
    spec = ClassifierSpec(
        stats=model.spec.stats,
        pair_dim=model.pair_feature_width(),
        options=loss.options,
        uses_frequency=settings[f"{schema.RELATION}.PREDICT_USE_BIAS"],
        trains_frequency=settings[f"{schema.RELATION}.TRAIN_FREQUENCY_BIAS"],
    )
    model.relation_model.loss_classifier = loss.cls.classifier_class(spec).to(model.perception.device)


def _load_loss_classifier(model: SceneGraphModel, checkpoint: Checkpoint, for_new_run: bool) -> None:
    classifier = model.relation_model.loss_classifier
    saved = checkpoint.only(CLASSIFIER_PREFIX)
    trained_with = checkpoint.run.config[schema.LOSS.key] if checkpoint.run else None
    if for_new_run and trained_with != model.spec.settings[schema.LOSS.key]:
        if classifier is not None or saved.weights:
            logger.info("The last layer starts anew, since one of the two losses has a classifier of its own")
    elif classifier is not None:
        if isinstance(classifier, WithFrequencyTable):
            classifier.shape_table_like(saved.weights, CLASSIFIER_PREFIX)
        weights = fitting_weights(saved, classifier.state_dict(prefix=CLASSIFIER_PREFIX))
        classifier.load_state_dict({name.removeprefix(CLASSIFIER_PREFIX): tensor for name, tensor in weights.items()})
    elif saved.weights:
        raise InputError(
            f"{checkpoint.path}: predicts with the classifier of its loss {trained_with}; "
            "name the file that defines it in PLUGINS"
        )


def _check_start(spec: ModelSpec, imagenet: bool) -> None:
    """A relation model without a detector's checkpoint: its frozen backbone should not be random by mistake."""
    if spec.relations is None or spec.perception_spec.backbone is None:
        return
    if not imagenet:
        logger.warning("MODEL.WEIGHT and MODEL.PRETRAINED_DETECTOR_CKPT are empty: the frozen backbone is random")
    elif spec.perception.cls is FasterRCNN:
        raise InputError(
            "MODEL.PRETRAINED_DETECTOR_CKPT is not set. Relation training freezes the detector, "
            "and ImageNet weights would leave its FPN and its heads random"
        )


def _with_pretrained_inputs(spec: ModelSpec, inputs: StartingInputs) -> ModelSpec:
    """The spec with what only a new head reads: word vectors, and whether to fetch ImageNet weights."""
    assert spec.relations is not None
    head_spec = replace(spec.relations.head_spec, imagenet=inputs.imagenet, body_weights=inputs.body_weights)
    vocabulary, width, glove = spec.stats.vocabulary, head_spec.embed_dim, inputs.glove
    if spec.text_encoder:
        encode = TextEncoder(spec.text_encoder)
        predicate_vectors = encode(vocabulary.predicates, width)
        head_spec = replace(
            head_spec, word_vectors=encode(vocabulary.objects, width), predicate_vectors=lambda: predicate_vectors
        )
    elif glove is None:
        logger.info("GLOVE_DIR and TEXT_ENCODER are empty: label embeddings start at random")
    else:
        head_spec = replace(
            head_spec,
            word_vectors=read_word_vectors(glove, vocabulary.objects, width, phrases=False),
            predicate_vectors=partial(read_word_vectors, glove, vocabulary.predicates, width, phrases=True),
        )
    return replace(spec, relations=replace(spec.relations, head_spec=head_spec))


def _perception_to_load(spec: ModelSpec) -> Perception:
    return spec.perception.build(replace(spec.perception_spec, is_new=False))


def _load_detector(spec: ModelSpec, checkpoint: Checkpoint) -> Perception:
    """Faster R-CNN alone, from the checkpoint of a detector or of a relation model."""
    if spec.perception.cls is not FasterRCNN:
        body = spec.settings["MODEL.BACKBONE.CONV_BODY"]
        raise InputError(f"{checkpoint.path}: holds a detector, and CONV_BODY {body} has none")
    if checkpoint.run is not None:
        with blame(checkpoint.path):
            check_same_detector(spec.settings, checkpoint.run.config)
    detector = _uninitialised(partial(_perception_to_load, spec), _CPU)
    weights = fitting_weights(checkpoint.only(PERCEPTION_PREFIX), detector.state_dict(prefix=PERCEPTION_PREFIX))
    detector.load_state_dict({name.removeprefix(PERCEPTION_PREFIX): tensor for name, tensor in weights.items()})
    return detector


def _uninitialised(build: Callable[[], Module], device: torch.device) -> Module:
    """Build without spending time on weights that are about to be replaced."""
    with torch.device("meta"):
        module = build()
    if unsaved_tensors(module):
        return build().to(device)  # it computes tensors that no checkpoint will fill
    return module.to_empty(device=device)


def _check_rebuilt_alike(head: nn.Module, rebuilt: nn.Module) -> None:
    """A tensor that is neither saved nor the same at every build would silently differ from the one in training."""
    rebuilt.load_state_dict(head.state_dict())
    second_build = unsaved_tensors(rebuilt)
    for name, tensor in unsaved_tensors(head).items():
        if tensor.grad_fn is not None:  # computed from the weights
            continue
        if not torch.allclose(tensor.cpu().to_dense(), second_build[name].cpu().to_dense(), equal_nan=True):
            raise InputError(
                f"does not hold the head's tensor `{name}`, which differs each time the head is built; "
                "save it with register_buffer, and train again"
            )
