"""The evaluation loop: running a model over a split, on all processes."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import EvaluationSet
from maskrcnn_benchmark.assembly.names import model_for_names
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.distributed import from_first_process, gather, rank
from maskrcnn_benchmark.common.errors import InputError, Interrupted
from maskrcnn_benchmark.common.files import write_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.loader import InferenceBatches, PreparedSplit
from maskrcnn_benchmark.engine.cost import Stopwatch, cost_of
from maskrcnn_benchmark.evaluation.details import Details
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.evaluation.formats.h5_predictions import prediction_writer
from maskrcnn_benchmark.evaluation.marks import ResultMarks
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH, pairs_near_truth
from maskrcnn_benchmark.modeling.layers.fourier import fourier_convolutions
from maskrcnn_benchmark.modeling.models import Model
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.prediction import Prediction

_BATCHES_PER_EXCHANGE = 8  # processes wait for each other only this often
_IMAGES_PER_STOP_CHECK = 16

T = TypeVar("T")


def map_images(
    cfg: CfgNode,
    model: Model,
    prepared: PreparedSplit,
    runtime: Runtime,
    compute: Callable[[Batch, list[ImageRecord]], Iterable[T]],
) -> Generator[tuple[int, T], None, None]:
    """Each row of the split, in order and on every process, with what `compute` gave for it on one of them."""
    model.eval()
    batches = InferenceBatches(prepared, cfg.TEST.IMS_PER_BATCH)
    loaded = batches.load(range(len(batches)), cfg.DATALOADER.NUM_WORKERS, runtime.device.type == "cuda")
    pending: dict[int, T] = {}
    with closing(loaded), fourier_convolutions(model, runtime.dtype):
        for number, batch in enumerate(progress(loaded, "Predicting", len(batches), "batch", shown=rank() == 0)):
            images = batches.images(number)
            if images:
                with torch.no_grad(), runtime.autocast():
                    results = compute(batch, [prepared.split[image] for image in images])
                    pending.update(zip(images, results, strict=True))
            if (number + 1) % _BATCHES_PER_EXCHANGE == 0 or number + 1 == len(batches):
                for of_one_process in gather(pending):
                    pending = pending | of_one_process
                for image in sorted(pending):
                    yield image, pending[image]
                pending = {}


def evaluate(
    cfg: CfgNode,
    model: Model,
    evaluation_set: EvaluationSet,
    runtime: Runtime,
    keep_in: Path | None = None,
    stop: Sequence[int] = (),
    marks: ResultMarks | None = None,
) -> Result:
    """The model's metrics. The first process computes them, and keeps predictions and details in `keep_in`.

    The kept predictions carry `marks`. It raises Interrupted soon after `stop` gains an entry on any process.
    """
    split, task = evaluation_set.split, model.spec.task
    model = model_for_names(model, split.vocabulary)
    stopwatch = Stopwatch()
    compute = partial(_best_pairs, model, stopwatch)
    predictions = map_images(cfg, model, evaluation_set.prepared, runtime, compute)
    evaluator = evaluation_set.evaluator() if rank() == 0 else None
    write = details = None
    with closing(predictions), ExitStack() as stack:
        if keep_in is not None and rank() == 0:
            write = stack.enter_context(prediction_writer(keep_in / "predictions.h5", split.vocabulary, task, marks))
            details = None if task is Task.DETECTION else Details(split)
        for image, prediction in predictions:
            if image % _IMAGES_PER_STOP_CHECK == 0 and any(gather(bool(stop))):
                raise Interrupted
            if evaluator is not None:
                evaluator.add(image, prediction)
            if write is not None:
                write(str(split.ids[image]), prediction.top(LIST_LENGTH))
            if details is not None:
                details.add(image, prediction)
    if keep_in is not None and details is not None and evaluator is not None:
        content = {"cost": cost_of(cfg, model, runtime, stopwatch), **details.result(evaluator.outcomes())}
        write_json(keep_in / "details.json", content, indent=None)
    return from_first_process(evaluator.result() if evaluator else {})


def result_marks(cfg: CfgNode, training_images: int) -> ResultMarks:
    """The marks of predictions made with this config, on images of which the model was trained on so many."""
    if not cfg.MODEL.RELATION_ON:
        return ResultMarks(training_images)
    return ResultMarks(training_images, cfg.TEST.RELATION.PAIR_SHORTLIST, cfg.TEST.RELATION.RELATION_NMS)


def in_original_pixels(
    predictions: Sequence[Prediction], batch: Batch, records: Sequence[ImageRecord], task: Task
) -> list[Prediction]:
    """A batch's predictions with their boxes in the images as they were before resizing."""
    moved = []
    for prediction, sample, record in zip(predictions, batch.samples, records, strict=True):
        numbers = (prediction.boxes, prediction.scores, prediction.predicate_scores)
        if not all(np.isfinite(values).all() for values in numbers):
            raise InputError(f"image {record.id}: the model's output is NaN or infinite; check its weights and DTYPE")
        boxes = record.boxes if task.boxes_given else box_ops.rescale(prediction.boxes, sample.size, record.size)
        moved.append(replace(prediction, boxes=boxes))
    return moved


def _best_pairs(model: Model, stopwatch: Stopwatch, batch: Batch, records: list[ImageRecord]) -> list[Prediction]:
    """They include the lower pairs that may stand for a true relation, which A@K and the predicate rank need."""
    task = model.spec.task
    with stopwatch.timing(len(records)):
        predictions = model.predict(batch, task)
    best = []
    for prediction, record in zip(in_original_pixels(predictions, batch, records, task), records, strict=True):
        best.append(prediction.top(LIST_LENGTH, pairs_near_truth(record, prediction, task.boxes_given)))
    return best
