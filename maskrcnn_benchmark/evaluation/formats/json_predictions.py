"""Predictions as JSON, read and written one image at a time."""

import json
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import atomic_path, read_json
from maskrcnn_benchmark.evaluation.formats.answers import answer_in
from maskrcnn_benchmark.evaluation.formats.json_stream import images_in
from maskrcnn_benchmark.evaluation.formats.output import AmbiguousAnswer, Layout, Output, Outputs, UnusableAnswer
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import (
    Vocabulary,
    checked_names,
    is_background,
    name_key,
    respelt,
)

_OF_SCORES = ("rel_all_scores", "rel_pairs", "bbox_labels")  # any of these shows an image to be in our own layout


@contextmanager
def json_prediction_writer(path: Path) -> Iterator[Callable[[str, bytes], None]]:
    """Yield a function that adds one image's `json_entry` under its id."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        separator = ""

        def write(image_id: str, entry: bytes) -> None:
            nonlocal separator
            file.write(f"{separator}\n{json.dumps(image_id)}: ".encode() + entry)
            separator = ","

        file.write(b"{")
        yield write
        file.write(b"\n}\n")


def json_entry(prediction: Prediction, meaning: Mapping[str, Any]) -> bytes:
    """`meaning` is the task, the class names and the marks. Every image carries it, so that any part stands alone."""
    foreground_scores = prediction.predicate_scores[:, 1:]
    fields = {
        "bbox": prediction.boxes.tolist(),
        "bbox_labels": prediction.labels.tolist(),
        "bbox_scores": prediction.scores.tolist(),
        "rel_pairs": prediction.pairs.tolist(),
        "rel_labels": (foreground_scores.argmax(1) + 1).tolist(),
        "rel_scores": foreground_scores.max(1).tolist(),
        "rel_all_scores": prediction.predicate_scores.tolist(),
        "rel_pairs_cut": prediction.is_cut,
    }
    return json.dumps({**fields, **meaning}, allow_nan=False).encode()


def read_json_predictions(path: Path, truth: Vocabulary, task: Task) -> Outputs:
    """Each image's id, and its output or else its fault."""
    default_names = _vocabulary_beside(path, truth)
    for image_id, content in images_in(path):
        with blame(path):
            output = output_in(content, default_names, truth, task)
        yield image_id, output


def output_in(content: Any, default_names: Vocabulary, truth: Vocabulary, task: Task) -> Output | InputError:
    """One image's output in either layout, or else its fault. Where it names its task, that must be `task`."""
    if isinstance(content, InputError):
        return content
    fields = content if isinstance(content, dict) else {}
    has_scores = not fields.keys().isdisjoint(_OF_SCORES)
    stated_task = name_key(str(fields.get("task", task)))
    if stated_task != task and task is not Task.DETECTION and (has_scores or stated_task in tuple(Task)):
        raise InputError(f"holds {fields['task']} predictions, not {task}")
    try:
        names, marks = _vocabulary_in(fields, default_names, truth), ResultMarks.from_fields(fields)
        if not has_scores:
            answer = answer_in(content, names)
            return replace(answer, prediction=replace(answer.prediction, is_cut=_is_cut(fields)), marks=marks)
        prediction = prediction_in(fields, names.num_predicates)
        parsing.check_labels(prediction.labels, len(names.objects), "label")
    except AmbiguousAnswer:
        raise
    except InputError as error:
        return error if has_scores else UnusableAnswer(str(error))
    layout = Layout.OURS if fields.keys() >= {"rel_labels", "rel_pairs_cut"} else Layout.SCORES
    return Output(prediction, names, layout, marks, fields.get("masks"))


def _vocabulary_in(content: Any, default: Vocabulary, truth: Vocabulary) -> Vocabulary:
    """The lists in `content`, or the `default` for one that it lacks."""
    if not isinstance(content, dict):
        return default
    return Vocabulary(
        _listed(content, "object_classes", truth.objects) or default.objects,
        _listed(content, "predicate_classes", truth.predicates) or default.predicates,
    )


def _listed(content: dict[str, Any], key: str, true_names: tuple[str, ...]) -> tuple[str, ...]:
    """The list under `key`, without the background that other programs put in front."""
    if content.get(key) is None:
        return ()
    names = parsing.required_list(content, key)
    if len(names) == len(true_names) + 1 and is_background(names[0]):
        names = names[1:]
    return respelt(checked_names(names, key.replace("_", " ")), true_names)


def _vocabulary_beside(path: Path, truth: Vocabulary) -> Vocabulary:
    """The names in the classes.json beside the file, if any. They count for entries that list no names."""
    classes_path = path.with_name("classes.json")
    if path.name != "predictions.json" or not classes_path.is_file():
        return truth
    content = read_json(classes_path)
    with blame(classes_path):
        return _vocabulary_in(content, truth, truth)


def prediction_in(fields: Any, num_predicates: int) -> Prediction:
    with blame("each row has the background's score, then one for each predicate of the ground truth"):
        predicate_scores = _table(fields, "rel_all_scores", num_predicates)
    return Prediction(
        boxes=_table(fields, "bbox", columns=4),
        labels=parsing.whole_numbers(parsing.required(fields, "bbox_labels"), "bbox_labels"),
        scores=parsing.numbers(parsing.required(fields, "bbox_scores"), "bbox_scores"),
        pairs=parsing.whole_numbers(_table(fields, "rel_pairs", columns=2), "rel_pairs", columns=2),
        predicate_scores=predicate_scores,
        is_cut=_is_cut(fields),
    )


def _table(fields: Any, key: str, columns: int) -> np.ndarray:
    """[K, columns] numbers. Packing the rows takes a third of the time of NumPy, which is left to name any fault."""
    rows = parsing.required(fields, key)
    with suppress(struct.error, TypeError):
        if rows:
            rows = np.frombuffer(b"".join(starmap(struct.Struct(f"{columns}d").pack, rows))).reshape(-1, columns)
    return parsing.numbers(rows, key, columns)


def _is_cut(fields: dict[str, Any]) -> bool:
    is_cut = fields.get("rel_pairs_cut")
    return bool(is_cut) and str(is_cut).casefold() != "false"
