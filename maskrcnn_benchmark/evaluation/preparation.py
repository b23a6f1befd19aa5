"""From what a model has written for an image to what the evaluator is given: checked, and by one set of rules."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.evaluation import copies, on_masks
from maskrcnn_benchmark.evaluation.box_conventions import IMAGES_COMPARED, BoxConvention
from maskrcnn_benchmark.evaluation.formats.output import Layout, Output, Table
from maskrcnn_benchmark.evaluation.free_names import Encoder, NameMatcher, Synonyms
from maskrcnn_benchmark.evaluation.matching import MATCH_IOU, Matching
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures import masks as mask_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Protocol, Split, Task
from maskrcnn_benchmark.structures.prediction import Prediction

_ROUNDING = 2  # pixels by which a model may move a box that it was given


@dataclass(frozen=True)
class Reading:
    """How a file of predictions is to be read."""

    table: Table | None = None  # its content, if it is a table of triplets
    boxes: BoxConvention = field(default_factory=BoxConvention)
    keep_copies: bool = False  # the published rule of RelTR and SGTR
    synonyms: Synonyms | None = None
    encoder: Encoder | None = None
    true_masks: Mapping[str, Mapping[str, Any]] | None = None  # to score on masks: as `TrueMasks` takes them


class Preparation:
    """Prepares the images of one file, and remembers what a reader of the result must be told."""

    def __init__(self, split: Split, task: Task, matching: Matching, reading: Reading):
        self._task, self._matching, self.reading = task, matching, reading
        self.true_masks = None
        if reading.true_masks is not None:
            self.true_masks = on_masks.TrueMasks(split, reading.true_masks, task, matching)
        self.split = self.true_masks.split if self.true_masks else split
        self._names = NameMatcher(split.vocabulary, reading.synonyms, reading.encoder)
        self._has_free_names = False
        self._has_copies = False  # or a layout in which there may be some
        self._boxes_merged = 0
        self._instance_recalls: list[float] = []
        self._written_boxes: list[tuple[ImageRecord, np.ndarray]] = []

    def in_true_names(self, output: Output) -> Prediction:
        """A fault here is the whole file's."""
        truth, names = self.split.vocabulary, output.names
        is_list = output.layout is Layout.LIST
        if not is_list and (not (self.reading.synonyms or self.reading.encoder) or names.has_names_of(truth)):
            return output.prediction.translated(names, truth)
        if is_list and self._task is Task.DETECTION:
            raise InputError("a list of triplets has no confidences, which the detection task needs")
        if self.split.protocol is Protocol.OPEN_IMAGES and self._task is not Task.DETECTION:
            raise InputError("the Open Images protocol needs a score for each of its predicates; give --protocol vg")
        self._has_free_names = True
        return self._names.in_true_names(output.prediction, names)

    def in_pixels(self, prediction: Prediction, layout: Layout, image: int) -> Prediction:
        record, is_list = self.split[image], layout is Layout.LIST
        if is_list and len(prediction.boxes) and len(self._written_boxes) < IMAGES_COMPARED:
            self._written_boxes.append((record, prediction.boxes))
        return replace(prediction, boxes=self.reading.boxes.to_pixels(prediction.boxes, record.size, is_list))

    def check_box_convention(self) -> None:
        if self.true_masks is None:
            self.reading.boxes.check_fits(self._written_boxes)

    def for_evaluator(self, prediction: Prediction, output: Output, image: int) -> tuple[Prediction, np.ndarray | None]:
        """The prediction over distinct objects, and on masks their [true, predicted] IoUs."""
        record, is_list = self.split[image], output.layout is Layout.LIST
        if self._task.boxes_given:
            prediction = copies.on_given_boxes(prediction, record) if is_list else prediction
            _check_are_true_boxes(prediction.boxes, record, self._task)
        if self.true_masks:
            return self._on_masks(prediction, output, record, self.true_masks[image])
        if not is_list and not self._task.boxes_given:
            parsing.check_boxes(prediction.boxes, record.width, record.height, predicted=True)
        return self._without_copies(prediction, output), None

    def _without_copies(self, prediction: Prediction, output: Output) -> Prediction:
        layout = output.layout
        if output.has_shared_objects and not _repeated_pair(prediction):
            layout = Layout.OURS
        has_own_boxes = layout is Layout.LIST
        if not has_own_boxes:
            repeated = _repeated_pair(prediction)
            if repeated and not self.reading.keep_copies:
                raise InputError(f"lists the pair {repeated} more than once; --keep-copies lets each row count")
            self._has_copies |= repeated is not None
            if layout is Layout.STORED or self._task is not Task.SGDET:
                return prediction
            has_own_boxes = copies.has_own_boxes(prediction)

        rows = originals = np.arange(len(prediction.boxes))
        if has_own_boxes and not self._task.boxes_given and not self.reading.keep_copies:
            originals = copies.near_copies(prediction)
        elif not has_own_boxes and layout is not Layout.OURS:
            originals = copies.exact_copies(prediction)
        count = int((originals != rows).sum())
        self._has_copies |= has_own_boxes or count > 0
        if self.reading.keep_copies or not (has_own_boxes or count):
            return prediction
        self._boxes_merged += count
        return copies.merged(prediction, originals)

    def _on_masks(
        self, prediction: Prediction, output: Output, record: ImageRecord, true_masks: list[mask_ops.Mask]
    ) -> tuple[Prediction, np.ndarray]:
        is_one_to_one = self._matching is Matching.ONE_TO_ONE
        if self._task is Task.PREDCLS:
            masks, labels = true_masks, record.labels
        elif self._task is Task.SGCLS:
            masks, labels = true_masks[: len(prediction.boxes)], prediction.labels  # a failed prediction has none
        else:
            masks = mask_ops.checked(output.masks, len(prediction.boxes), record.size)
            if is_one_to_one:
                prediction, masks = on_masks.one_mask_per_object(prediction, masks)
            labels = prediction.labels
        if is_one_to_one:
            is_list = output.layout is Layout.LIST
            prediction = copies.one_row_for_each_pair(prediction) if is_list else on_masks.as_lorenz_ranks(prediction)
        overlap = mask_ops.iou(true_masks, masks)
        if len(record.relations):
            self._instance_recalls.append(on_masks.instance_recall(overlap, record.labels[:, None] == labels))
        return prediction, overlap

    def instance_recall(self) -> float:
        """An image without a prediction counts as 0."""
        return sum(self._instance_recalls) / int((self.split.relations.counts > 0).sum())

    def marks(self) -> ResultMarks:
        findings = self._names.findings()
        return ResultMarks(
            copies_kept=self._has_copies and self.reading.keep_copies,
            names_by_synonyms="matched_by_synonym" in findings,
            names_by_encoder="matched_by_encoder" in findings,
        )

    def account(self) -> dict[str, Any]:
        """The rules that were used, and what they did, as `Result.reading` has them."""
        reading = self.reading
        account: dict[str, Any] = {}
        if self._has_copies:
            account["copies"] = "kept" if reading.keep_copies else "merged"
            account["boxes_merged"] = self._boxes_merged
        if reading.boxes.scale:
            account["box_scale"] = reading.boxes.scale
        if reading.boxes.order:
            account["box_order"] = reading.boxes.order
        if self._has_free_names:
            account["names_matched_by"] = ["spelling"]
            if reading.synonyms:
                account["names_matched_by"].append(f"the synonyms in {reading.synonyms.source}")
            if encoder := reading.encoder:
                account["names_matched_by"].append(f"{encoder.name}, from a cosine of {encoder.min_similarity:g}")
        return account | self._names.findings()


def check_output(output: Output) -> None:
    """Refuse arrays that do not fit each other."""
    prediction = output.prediction
    num_boxes = len(prediction.boxes)
    num_pairs = len(prediction.pairs)
    if not num_boxes == len(prediction.labels) == len(prediction.scores):
        raise InputError(
            f"has {num_boxes} boxes, {len(prediction.labels)} labels and {len(prediction.scores)} box scores"
        )
    parsing.check_box_count(num_boxes)
    if num_pairs != len(prediction.predicate_scores):
        raise InputError(f"has {num_pairs} pairs but {len(prediction.predicate_scores)} rows of scores")
    lowest = min(prediction.scores.min(initial=0), prediction.predicate_scores.min(initial=0))
    if lowest < 0 and output.layout is not Layout.LIST:
        raise InputError("has a negative score; scores are multiplied, so logits must become probabilities first")
    parsing.check_labels(prediction.labels, len(output.names.objects), "label")
    parsing.check_box_rows(prediction.pairs, num_boxes, "pair")


def _repeated_pair(prediction: Prediction) -> list[int] | None:
    num_boxes = len(prediction.boxes)
    codes = np.sort(prediction.pairs[:, 0] * num_boxes + prediction.pairs[:, 1])
    repeats = codes[1:][codes[1:] == codes[:-1]]
    return list(divmod(int(repeats[0]), num_boxes)) if len(repeats) else None


def _check_are_true_boxes(boxes: np.ndarray, record: ImageRecord, task: Task) -> None:
    """Refuse other boxes than the given ones. A model may hand them back clipped or rounded, or fail to."""
    if not len(boxes):
        return
    if len(boxes) != len(record.boxes):
        raise InputError(f"has {len(boxes)} boxes, but in {task} they are the {len(record.boxes)} true ones")
    predicted = box_ops.clip(boxes.astype(float), record.width, record.height)
    true = box_ops.clip(record.boxes.astype(float), record.width, record.height)
    overlaps_too_little = box_ops.iou(predicted, true) < MATCH_IOU
    is_beyond_rounding = abs(predicted - true).max(1) > _ROUNDING
    moved = np.flatnonzero(overlaps_too_little & is_beyond_rounding)
    if len(moved):
        raise InputError(f"box {moved[0]} is not true box {moved[0]}; in {task} they keep their order and pixels")
