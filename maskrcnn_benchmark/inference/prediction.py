"""Predicting with a checkpoint, on images that need no annotations."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.loader import load_model, stored_statistics
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.engine.evaluation import in_original_pixels, map_images
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.structures.annotations import ImageRecord, Task
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.prediction import Detections, Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, checked_names, plain_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WantedNames:
    """The names that a user asks for. An empty list leaves the choice to the input or to the model."""

    objects: tuple[str, ...] = ()
    predicates: tuple[str, ...] = ()

    @classmethod
    def of(cls, classes: Sequence[str] | None, predicates: Sequence[str] | None) -> "WantedNames":
        return cls(_checked(classes, "classes"), _checked(predicates, "predicates"))

    def or_else(self, names: Vocabulary) -> Vocabulary:
        return Vocabulary(self.objects or names.objects, self.predicates or names.predicates)


def _checked(names: Sequence[str] | None, kind: str) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, str):
        raise InputError(f"the {kind} must be a list of names, not one string")
    return checked_names([plain_name(name) if isinstance(name, str) else name for name in names], kind)


def load_for_prediction(
    cfg: CfgNode, checkpoint: Checkpoint, vocabulary: Vocabulary, names: Vocabulary, runtime: Runtime
) -> Model:
    """The model of the checkpoint's `vocabulary`, made to predict `names`."""
    model = load_model(cfg, checkpoint, stored_statistics(checkpoint, vocabulary), runtime).eval()
    model.check_ready()
    if shortlist := cfg.TEST.RELATION.PAIR_SHORTLIST:
        logger.warning(f"Approximate: only a shortlist of {shortlist:,} pairs per image is scored")
    return model.for_names(names)


def check_can_find(model: Model, wanted: WantedNames) -> None:
    """Refuse a class that the user has asked for by name, and that the detector can never find."""
    if wanted.objects and (sentence := model.unfindable_classes(wanted.objects)):
        raise InputError(sentence)


def check_finds_boxes(cfg: CfgNode, checkpoint: Checkpoint, how_to_give_them: str) -> None:
    """Refuse a model that cannot predict on an image alone. One for PredCls or SGCls can, with a trained detector."""
    if schema.finds_boxes(cfg) and checkpoint.detector_is_trained:
        return
    cause = "its detector was never trained on its classes" if schema.finds_boxes(cfg) else "has no detector"
    raise InputError(
        f"{checkpoint.path}: is a {schema.task_of(cfg)} model and {cause}, so it needs boxes; {how_to_give_them}"
    )


def predict_batch(
    model: Model, batch: Batch, records: Sequence[ImageRecord], *, task: Task, top_k: int, with_features: bool
) -> list[Prediction]:
    """Each image's best `top_k` pairs, with boxes in its original pixels."""
    predictions = model.checked_predictions(batch, task, with_features)
    are_given = all(sample.given_scores is not None for sample in batch.samples)
    predictions = in_original_pixels(predictions, batch, records, Task.PREDCLS if are_given else task)
    return [prediction.top(top_k) for prediction in predictions]


def with_given_objects(sample: Sample, scores: np.ndarray, task: Task) -> Sample:
    """The sample, made so that the model keeps its boxes and labels, with these [N] confidences."""
    detections = None if task.boxes_given else Detections(sample.boxes, sample.labels, scores)
    return replace(sample, detections=detections, given_scores=scores)


@contextmanager
def predict_split(
    model: Model,
    prepared: PreparedSplit,
    task: Task,
    top_k: int,
    with_features: bool,
    kept_ids: Collection[str] = (),
) -> Iterator[Iterator[tuple[ImageRecord, Prediction]]]:
    """Yield an iterator over the images and their predictions. A process that does not read it still takes part.

    The images of `kept_ids` keep their own boxes and labels.
    """
    predict = partial(predict_batch, model, task=task, top_k=top_k, with_features=with_features)

    def compute(batch: Batch, records: list[ImageRecord]) -> list[Prediction]:
        samples = list(batch.samples)
        for place, record in enumerate(records):
            if record.id in kept_ids:
                samples[place] = with_given_objects(samples[place], np.ones(len(record.labels), np.float32), task)
        if len({record.id in kept_ids for record in records}) == 1:
            return predict(Batch(tuple(samples)), records)
        # The images of one batch must get their objects in the same way.
        return [predict(Batch((sample,)), [record])[0] for sample, record in zip(samples, records, strict=True)]

    with closing(map_images(model, prepared, compute)) as predictions:
        yield ((prepared.split[image], prediction) for image, prediction in predictions)
        for _ in predictions:
            pass
