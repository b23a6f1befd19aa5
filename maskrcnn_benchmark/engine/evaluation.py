"""The evaluation loop: running a model over a split, on all processes."""

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from maskrcnn_benchmark.common.distributed import from_first_process, gather, rank
from maskrcnn_benchmark.common.errors import InputError, Interrupted
from maskrcnn_benchmark.common.files import write_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.loader import InferenceBatches, PreparedSplit
from maskrcnn_benchmark.evaluation.calibrating import Calibrator
from maskrcnn_benchmark.evaluation.details import example_images, example_of
from maskrcnn_benchmark.evaluation.evaluator import Evaluator
from maskrcnn_benchmark.evaluation.groups import PredicateGroups
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH, Matching, pairs_near_truth
from maskrcnn_benchmark.evaluation.widening import Widening
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.modeling.layers.fourier import fourier_convolutions
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.runs.result import Cost, Details, Result
from maskrcnn_benchmark.runs.stored import DETAILS, PREDICTIONS
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.novel import Novel
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_BATCHES_PER_EXCHANGE = 8  # processes wait for each other only this often
_IMAGES_PER_STOP_CHECK = 16

T = TypeVar("T")
_Timings = list[tuple[int, float]]  # the images and the seconds of each batch


@dataclass(frozen=True)
class EvaluationSet:
    """A validation or test split, checked and ready to score."""

    prepared: PreparedSplit  # numbered as the model reads it
    split: Split  # numbered by the names that are scored
    stats: DatasetStats  # of the training set, for those names
    task: Task
    zero_shot: ZeroShot | None
    groups: PredicateGroups | None
    matching: Matching
    marks: ResultMarks  # what a reader must know of any result on it
    names: Vocabulary  # those of the split that the model predicts. It lacks any others
    novel: Novel | None
    recorded: Split  # what a record knows it by: the split before any image or name was left out

    def evaluator(self) -> Evaluator:
        return Evaluator(self.split, self.task, self.zero_shot, self.groups, self.matching, self.novel)

    def as_scored(self, image: int, prediction: Prediction) -> Prediction:
        """A prediction for the `prepared` image, in the `names`, as one for the split's."""
        return prediction if self._widening is None else self._widening(image, prediction)

    @cached_property
    def _widening(self) -> Widening | None:
        return None if self.names == self.split.vocabulary else Widening(self.names, self.split, self.task)


def map_images(
    model: Model, prepared: PreparedSplit, compute: Callable[[Batch, list[ImageRecord]], Iterable[T]]
) -> Generator[tuple[int, T], None, None]:
    """Each row of the split, in order and on every process, with what `compute` gave for it on one of them."""
    runtime = model.eval().runtime
    batches = InferenceBatches(prepared, runtime.test_batch_size)
    loaded = batches.load(range(len(batches)), runtime)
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
    model: Model,
    evaluation_set: EvaluationSet,
    keep_in: Path | None = None,
    stop: Sequence[int] = (),
    calibrator: Calibrator | None = None,
) -> Result:
    """The model's metrics. The first process computes them, and keeps predictions and details in `keep_in`.

    It raises Interrupted soon after `stop` gains an entry on any process. The `calibrator` gets every prediction.
    """
    split, task, marks = evaluation_set.split, evaluation_set.task, evaluation_set.marks
    model = model.for_names(evaluation_set.names)
    timings: _Timings = []
    predictions = map_images(model, evaluation_set.prepared, partial(_best_pairs, model, timings))
    evaluator = evaluation_set.evaluator() if rank() == 0 else None
    keeps_details = keep_in is not None and rank() == 0 and task is not Task.DETECTION
    example_rows = example_images(split) if keeps_details else set()
    write, examples = None, []
    with closing(predictions), ExitStack() as stack:
        if keep_in is not None and rank() == 0:
            # Predicting shares this module, and does without h5py.
            from maskrcnn_benchmark.evaluation.formats.h5_predictions import prediction_writer

            write = stack.enter_context(prediction_writer(keep_in / PREDICTIONS, split.vocabulary, task, marks))
        for image, predicted in predictions:
            prediction = evaluation_set.as_scored(image, predicted)
            if image % _IMAGES_PER_STOP_CHECK == 0 and any(gather(bool(stop))):
                raise Interrupted
            if evaluator is not None:
                evaluator.add(image, prediction)
            if calibrator is not None:
                calibrator.add(split[image], prediction)
            if write is not None:
                kept = prediction.top(LIST_LENGTH)  # in a file, a predicate that is not offered has the score 0
                write(str(split.ids[image]), replace(kept, predicate_scores=kept.predicate_scores.clip(min=0)))
            if image in example_rows:
                examples.append(example_of(split[image], prediction, split.vocabulary))
    if keep_in is not None and evaluator is not None and keeps_details:
        confusion = evaluator.outcomes.confusion(split.vocabulary.num_predicates).tolist()
        cost = _cost(model, timings)
        if model.spec.settings["TEST.COUNT_OPERATIONS"]:
            from maskrcnn_benchmark.engine.operations import with_operations  # torch's counter is slow to import

            cost = with_operations(cost, model, evaluation_set.prepared)
        details = Details(confusion, examples, evaluator.outcomes.to_text(), cost)
        write_json(keep_in / DETAILS, asdict(details), indent=None)
    result = from_first_process(evaluator.result() if evaluator else None)
    assert result is not None
    return replace(result, marks=marks)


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


def _best_pairs(model: Model, timings: _Timings, batch: Batch, records: list[ImageRecord]) -> list[Prediction]:
    """They include the lower pairs that may stand for a true relation, which A@K and the predicate rank need."""
    task = model.spec.task
    start = time.perf_counter()
    predictions = model.checked_predictions(batch, task)  # they end on the host, so a GPU has finished by then
    timings.append((len(records), time.perf_counter() - start))
    best = []
    for prediction, record in zip(in_original_pixels(predictions, batch, records, task), records, strict=True):
        best.append(prediction.top(LIST_LENGTH, pairs_near_truth(record, prediction, task.boxes_given)))
    return best


def _cost(model: Model, timings: _Timings) -> Cost:
    if model.spec.settings["MODEL.FEATURE_CACHE.LIMIT_GB"]:  # the perception may not have run at all
        return Cost(model.num_trained_parameters)
    if model.runtime.device.type == "cpu":
        device = f"a CPU with {torch.get_num_threads()} threads"
    else:
        device = torch.cuda.get_device_name(model.runtime.device) if torch.cuda.is_initialized() else "a GPU"
    precision = str(model.runtime.dtype).removeprefix("torch.")
    batch_size, _ = timings[0]
    images, seconds = np.sum(timings[1:] or timings, axis=0).tolist()  # the first batch also sets the device up
    timed_on = f"{device}, in {precision}, with batches of {batch_size}"
    return Cost(model.num_trained_parameters, seconds_per_image=seconds / images, timed_on=timed_on)
