"""Predictions as JSON, read and written one image at a time."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import atomic_path, open_text, read_json
from maskrcnn_benchmark.evaluation.formats.json_stream import images_in
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import (
    Vocabulary,
    checked_names,
    is_background,
    labels_in_any_spelling,
    name_key,
)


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


def read_json_predictions(
    path: Path, vocabulary: Vocabulary, task: Task
) -> Iterator[tuple[str, Prediction | InputError, ResultMarks]]:
    """Each image's id, its prediction with the labels of `vocabulary` or else its fault, and its marks.

    Where the file names its classes they are matched by name. Where it names its task, that must be `task`.
    """
    default_vocabulary = _vocabulary_beside(path, vocabulary)
    with open_text(path) as file:
        for image_id, fields in images_in(file):
            try:
                file_vocabulary = _vocabulary_in(fields, default_vocabulary, vocabulary)
                prediction = prediction_in(fields, file_vocabulary.num_predicates)
                parsing.check_labels(prediction.labels, len(file_vocabulary.objects), "label")
                marks = ResultMarks.from_fields(fields)
            except InputError as error:
                yield image_id, error, ResultMarks()
                continue
            if name_key(str(fields.get("task", task))) != task and task is not Task.DETECTION:
                raise InputError(f"holds {fields['task']} predictions, not {task}")
            yield image_id, prediction.translated(file_vocabulary, vocabulary), marks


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
    return _respelt(checked_names(names, key.replace("_", " ")), true_names)


@lru_cache(maxsize=2)  # every image repeats the two lists
def _respelt(names: tuple[str, ...], true_names: tuple[str, ...]) -> tuple[str, ...]:
    labels = labels_in_any_spelling(names, true_names).tolist()
    respelt = [true_names[label - 1] if label else name for name, label in zip(names, labels, strict=True)]
    return tuple(respelt) if len(set(respelt)) == len(names) else names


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
        predicate_scores = parsing.numbers(parsing.required(fields, "rel_all_scores"), "rel_all_scores", num_predicates)
    is_cut = fields.get("rel_pairs_cut")
    return Prediction(
        boxes=parsing.numbers(parsing.required(fields, "bbox"), "bbox", columns=4),
        labels=parsing.whole_numbers(parsing.required(fields, "bbox_labels"), "bbox_labels"),
        scores=parsing.numbers(parsing.required(fields, "bbox_scores"), "bbox_scores"),
        pairs=parsing.whole_numbers(parsing.required(fields, "rel_pairs"), "rel_pairs", columns=2),
        predicate_scores=predicate_scores,
        is_cut=bool(is_cut) and str(is_cut).casefold() != "false",
    )
