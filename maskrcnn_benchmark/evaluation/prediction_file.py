"""Scoring a file of predictions from any model.

Details:
    - Predictions for images that the ground truth lacks are passed over, so you can score a subset.
    - A file with scores for all predicates needs a valid prediction for every image. An image without pairs scores 0.
    - If the ranked lists were cut short, `A@K`, the predicate rank and each metric whose K is past the cut are left
      out.
    - Answers, tables and data sets are plain lists of triplets. They get no mAP, no predicate rank and no Open Images
      metrics.
    - With `--all-triplets`, the `triplets.csv` of `sgg predict` has the same recalls as `predictions.json`, but no
      `ng-` metrics.
    - A pair of an object with itself counts like any other pair.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.common.read_ahead import read_ahead
from maskrcnn_benchmark.evaluation.evaluator import Evaluator, check_evaluable
from maskrcnn_benchmark.evaluation.formats.answers import COUNTS_FROM_ONE, LAYOUT
from maskrcnn_benchmark.evaluation.formats.h5_predictions import StoredPredictions
from maskrcnn_benchmark.evaluation.formats.json_predictions import output_in, read_json_predictions
from maskrcnn_benchmark.evaluation.formats.output import Layout, Output, Outputs, Table, UnusableAnswer
from maskrcnn_benchmark.evaluation.formats.psg_submission import read_submission, submission_at
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH, NOT_OFFERED, Matching
from maskrcnn_benchmark.evaluation.preparation import Preparation, Reading, check_output
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.structures.annotations import Split, Task
from maskrcnn_benchmark.structures.image_keys import BOXES_COMPARED, Keys, check_not_mixed_up, keys_of_images
from maskrcnn_benchmark.structures.novel import Novel
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_MISSING = "is not in the file"
_LARGE_BYTES = 10**8  # parsing such a file takes as long as scoring it


def evaluate_file(
    split: Split,
    path: Path,
    task: Task,
    zero_shot: ZeroShot | None,
    matching: Matching,
    passed_over: dict[str, int] | None = None,
    novel: Novel | None = None,
    reading: Reading | None = None,
) -> Result:
    """The metrics of a predictions file, the marks that it carries, and the outcomes, for comparing it with others.

    Predictions for images outside the split are passed over, so that a subset can be scored. `passed_over` gains
    their number. Every image of the split must be scored, since the figures of a part would be taken for the whole's.
    """
    check_evaluable(split, task, matching)
    reading = reading or Reading()
    ids: Keys = split.ids.tolist()
    new_evaluator = partial(Evaluator, task=task, zero_shot=zero_shot, matching=matching, novel=novel)
    scoring = _Scoring(path, ids, Preparation(split, task, matching, reading), new_evaluator)
    keys = keys_of_images(split, scoring.best_boxes)
    keys_by_id = [image_id if image_id in scoring.best_boxes else None for image_id in ids]
    if keys != keys_by_id and (None not in keys or scoring.may_lack_images):  # only the whole file shows other keys
        logger.info(f"{path}: has other keys than the ids of {split.name}, and is matched by file name or number")
        scoring = _Scoring(path, keys, Preparation(split, task, matching, reading), new_evaluator)
    with blame(path):
        scoring.preparation.check_box_convention()
        scoring.settle_failures(keys)
        answered = [image for image, key in enumerate(keys) if len(scoring.best_boxes.get(key or "", ()))]
        if scoring.has_scores or len(answered) == len(split):
            check_not_mixed_up(split, keys, scoring.best_boxes)
        elif answered:  # a failed answer is no sign that its boxes are under another id
            check_not_mixed_up(split.only(np.array(answered)), [keys[image] for image in answered], scoring.best_boxes)

    if passed_over is not None:
        passed_over["predictions for other images"] = len(scoring.best_boxes.keys() - keys)
        if task is not Task.DETECTION:
            passed_over["images without relations"] = int((split.relations.counts == 0).sum())
    return scoring.result()


class _Scoring:
    """One pass through a predictions file, which gives the evaluator the prediction under each image's key."""

    def __init__(self, path: Path, keys: Keys, preparation: Preparation, new_evaluator: Callable[[Split], Evaluator]):
        self.preparation = preparation
        self.evaluator = new_evaluator(preparation.split)
        self.has_scores = False  # the file has rows of scores, and not only lists of triplets
        self.best_boxes: dict[str, np.ndarray] = {}  # [N, 4] for every key of the file
        self._faults: dict[int, str] = {}  # by row of the split
        self._shortest_cut = LIST_LENGTH
        outputs, self._marks = _read(path, preparation.split, self.evaluator.task, preparation.reading)
        row_of = {key: row for row, key in enumerate(keys)}
        for position, (key, output) in enumerate(progress(outputs, "Scoring", len(keys), "image")):
            with blame(path), blame(f"image {key}"):
                if key in self.best_boxes:
                    raise InputError("is given twice")
                if key == str(position) and isinstance(output, Output):
                    _refuse_custom_prediction(output.prediction)
            is_answer = output.layout is Layout.LIST if isinstance(output, Output) else type(output) is UnusableAnswer
            self.has_scores |= not is_answer
            self.best_boxes[key] = _best_boxes(output.prediction if isinstance(output, Output) else output)
            if key in row_of:
                with blame(path):
                    self._add(row_of[key], key, output)

    def _add(self, image: int, key: str, output: Output | InputError) -> None:
        try:
            if isinstance(output, InputError):
                raise output
            check_output(output)
        except InputError as error:
            self._faults[image] = str(error)
            return
        prediction = self.preparation.in_true_names(output)
        if self._marks.names_lacking:  # its test wrote 0 for the predicates that the model lacks
            scores = prediction.predicate_scores
            prediction = replace(prediction, predicate_scores=np.where(scores.any(0), scores, NOT_OFFERED))
        prediction = self.preparation.in_pixels(prediction, output.layout, image)
        self.best_boxes[key] = _best_boxes(prediction)
        try:
            self.evaluator.add(image, *self.preparation.for_evaluator(prediction, output, image))
        except InputError as error:
            self._faults[image] = str(error)
            return
        self._marks = self._marks.together_with(output.marks)
        if prediction.is_cut:
            self._shortest_cut = min(self._shortest_cut, len(prediction.pairs))

    @property
    def may_lack_images(self) -> bool:
        """A language model may not answer, a table has no row for an empty graph, and the mask protocols allow it."""
        return not self.has_scores or self.preparation.true_masks is not None

    def settle_failures(self, keys: Keys) -> None:
        """Refuse a fault among scores, which is a program's. An answer that is malformed or missing scores 0."""
        split = self.preparation.split
        missing = [image for image, key in enumerate(keys) if key is None]
        has_nothing = len(self._faults) + len(missing) == len(split)
        is_json_of_answers = not self.has_scores and self.preparation.reading.table is None
        layout = f"\nNo answer can be read. Each image has 'rel_all_scores', or is like {LAYOUT}" * is_json_of_answers
        # The other answers of such a model would be read without a fault, and with the wrong objects.
        if (count := list(self._faults.values()).count(COUNTS_FROM_ONE)) > max(2, len(split) / 10):
            raise InputError(f"in {count:,} answers, {COUNTS_FROM_ONE}. Give each object its number as its 'id'")
        if self._faults and (self.has_scores or has_nothing):
            ids = split.ids[list(self._faults)].tolist()
            more = f"\n{len(ids):,} images have a fault: {first_few(ids, 20)}" if len(ids) > 1 else ""
            raise InputError(f"image {ids[0]}: {next(iter(self._faults.values()))}{layout or more}")
        if missing and (has_nothing or not self.may_lack_images):
            hint = ""
            if has_nothing and "0" in self.best_boxes:
                hint = "; its keys are positions, as in SGB's custom_prediction.json, and must be image ids"
            elif has_nothing and self.best_boxes:
                hint, layout = f"; its own ids are {first_few(list(self.best_boxes))}", ""
            elif self._marks.images_left_out:
                hint = "; its test left out the images that the model had seen"
            raise InputError(f"has no prediction for image {first_few(split.ids[missing].tolist())}{hint}{layout}")

        boxes, pairs = np.zeros((0, 4)), np.zeros((0, 2), int)
        nothing = Prediction(
            boxes, np.zeros(0, int), np.zeros(0), pairs, np.zeros((0, split.vocabulary.num_predicates))
        )
        self._faults |= dict.fromkeys(missing, _MISSING)
        for image in self._faults:
            self.evaluator.add(image, nothing)
        if self.evaluator.task is not Task.DETECTION:  # an image without relations is in no recall
            self._faults = {image: cause for image, cause in self._faults.items() if len(split.relations[image])}

    def result(self) -> Result:
        preparation = self.preparation
        marks = self._marks.together_with(replace(preparation.marks(), images_without_answer=len(self._faults)))
        account = preparation.account()
        if self._faults:
            ids = preparation.split.ids
            account["scored_as_zero"] = {str(ids[image]): cause for image, cause in sorted(self._faults.items())}
        result = replace(self.evaluator.result(), marks=marks, reading=account)
        if result.task is Task.DETECTION:
            return result

        result = replace(result, outcomes=self.evaluator.outcomes.to_text())
        if not self.has_scores:  # a list has no confidences, and says nothing of the predicates that it leaves out
            result = _without(lambda name: name == "mAP@0.5", replace(result, predicate_rank=None))
        if preparation.reading.table and preparation.reading.table.is_ours:
            result = _without(lambda name: name.startswith("ng-"), result)
        if self._shortest_cut < LIST_LENGTH:
            result = _without(
                partial(_reads_past, self._shortest_cut), replace(result, pairs_cut_to=self._shortest_cut)
            )
        if preparation.true_masks:
            metrics = result.metrics | {"mAP@0.5": None, "InstR": preparation.instance_recall()}
            digest = data_digest([result.split_digest, preparation.true_masks.digest()])
            result = replace(result, metrics=metrics, split_digest=digest, on_masks=True, psg_on_boxes=False)
        return result


def _best_boxes(prediction: Prediction | InputError) -> np.ndarray:
    """[N, 4] the most confident boxes, by which an image is recognised."""
    if isinstance(prediction, InputError) or len(prediction.boxes) != len(prediction.scores):
        return np.zeros((0, 4), np.float32)
    order = np.argsort(-prediction.scores, kind="stable")
    return prediction.boxes[order[:BOXES_COMPARED]].astype(np.float32)


def _read(path: Path, split: Split, task: Task, reading: Reading) -> tuple[Outputs, ResultMarks]:
    """Each image's output, and the marks of the whole file. The other formats than HDF5 mark each image instead."""
    truth = split.vocabulary
    if reading.table is not None:
        return _read_table(path, reading.table, truth, task), ResultMarks()
    if submission := submission_at(path):
        return read_submission(submission, split), ResultMarks()
    if not (path.is_file() and h5py.is_hdf5(path)):
        read = partial(read_json_predictions, path, truth, task)
        is_large = path.is_file() and path.stat().st_size > _LARGE_BYTES
        return read_ahead(read) if is_large else read(), ResultMarks()
    stored = StoredPredictions(path)
    if stored.task is not task:
        raise InputError(f"{path}: holds {stored.task} predictions, not {task}")
    if not (reading.synonyms or reading.encoder):
        with blame(split.name):
            truth.translation(stored.vocabulary)  # refuses other class names
    outputs = ((image_id, Output(prediction, stored.vocabulary, Layout.STORED)) for image_id, prediction in stored)
    return outputs, stored.marks.of_subset(len(split))


def _read_table(path: Path, table: Table, truth: Vocabulary, task: Task) -> Outputs:
    with blame(path):
        for image_id, graph in table.graphs():
            output = output_in(graph, truth, truth, task)
            yield image_id, replace(output, has_shared_objects=table.is_ours) if isinstance(output, Output) else output


def _refuse_custom_prediction(prediction: Prediction) -> None:
    """Refuse SGB's custom_prediction.json, which sorts boxes by score and pairs by predicate score alone."""
    pairs = prediction.pairs
    if len(pairs) < 6:  # so few may be in that order by chance
        return
    if pairs.max() >= len(prediction.scores) or len(pairs) != len(prediction.predicate_scores):
        return  # a later check names the fault
    if (
        _is_descending(prediction.scores)
        and _is_descending(prediction.predicate_scores[:, 1:].max(1))
        and not _is_descending(prediction.best_triplet_scores())
    ):
        raise InputError(
            "looks like SGB's custom_prediction.json, which is keyed by position, has boxes at the network's scale "
            "and does not rank by triplet score; `sgg predict` writes a file that can be scored"
        )


def _is_descending(scores: np.ndarray) -> bool:
    return bool((scores[1:] <= scores[:-1] * (1 + 1e-4)).all())


def _without(is_left_out: Callable[[str], bool], result: Result) -> Result:
    """The result without the metrics of some names, which would be too low."""
    metrics = {name: None if is_left_out(name) else value for name, value in result.metrics.items()}
    by_size = result.by_size
    if is_left_out(main_recall := f"R@{result.main_rank}"):
        by_size = {size: figures | {main_recall: None} for size, figures in by_size.items()}
    per_predicate = {name: values for name, values in result.per_predicate.items() if not is_left_out(name)}
    return replace(result, metrics=metrics, per_predicate=per_predicate, by_size=by_size)


def _reads_past(num_pairs: int, metric: str) -> bool:
    if metric == "mAP@0.5":
        return False
    if "@" not in metric:  # Open Images' average precisions read the whole list
        return True
    _, k = metric.split("@")
    return int(k) > num_pairs
