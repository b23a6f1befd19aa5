"""Predictions as JSON, read and written one image at a time."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import atomic_path, open_text, read_json, without_repeated_keys
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_MEMBER = re.compile(r'\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_SEPARATOR = re.compile(r"\s*([,}])")
_BLOCK = 1 << 22


@contextmanager
def json_prediction_writer(path: Path, meaning: Mapping[str, Any]) -> Iterator[Callable[[str, Prediction], None]]:
    """Yield a function that adds one image's graph.

    `meaning` is the task and the class names. Every image carries it, so that any part of the file stands alone.
    """
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        separator = ""

        def write(image_id: str, graph: Prediction) -> None:
            nonlocal separator
            fields = json.dumps({**_fields(graph), **meaning}, allow_nan=False)
            file.write(f"{separator}\n{json.dumps(image_id)}: {fields}")
            separator = ","

        file.write("{")
        yield write
        file.write("\n}\n")


def _fields(graph: Prediction) -> dict[str, Any]:
    foreground = graph.predicate_scores[:, 1:]
    return {
        "bbox": graph.boxes.tolist(),
        "bbox_labels": graph.labels.tolist(),
        "bbox_scores": graph.scores.tolist(),
        "rel_pairs": graph.pairs.tolist(),
        "rel_labels": (foreground.argmax(1) + 1).tolist(),
        "rel_scores": foreground.max(1).tolist(),
        "rel_all_scores": graph.predicate_scores.tolist(),
        "rel_pairs_cut": graph.is_cut,
    }


def read_json_predictions(path: Path, vocabulary: Vocabulary, task: Task) -> Iterator[tuple[str, Prediction]]:
    """Numbered as `vocabulary` is. Where the file names its classes they are matched by name, and its task must fit."""
    names_beside = _names_beside(path)
    with open_text(path) as file:
        for image_id, fields in _members(file):
            with blame(f"image {image_id}"):
                theirs = _vocabulary_in(fields) or names_beside or vocabulary
                graph = _graph(fields, theirs.num_predicates)
                parsing.check_labels(graph.labels, len(theirs.objects), "label")
            if fields.get("task", task) != task and task is not Task.DETECTION:
                raise InputError(f"holds {fields['task']} predictions, not {task}")
            yield image_id, graph.translated(theirs, vocabulary)


def _vocabulary_in(content: Any) -> Vocabulary | None:
    if not (isinstance(content, dict) and content.keys() >= {"object_classes", "predicate_classes"}):
        return None
    return Vocabulary.from_lists(content["object_classes"], content["predicate_classes"])


def _names_beside(path: Path) -> Vocabulary | None:
    """Release 0.2 of `sgg predict` wrote them to classes.json alone."""
    classes = path.with_name("classes.json")
    if path.name != "predictions.json" or not classes.is_file():
        return None
    content = read_json(classes)
    with blame(classes):
        return _vocabulary_in(content)


def _graph(fields: Any, num_predicates: int) -> Prediction:
    def field(name: str) -> tuple[Any, str]:
        return parsing.required(fields, name), name

    with blame("each row has the background's score, then one for each predicate of the ground truth"):
        predicate_scores = parsing.numbers(*field("rel_all_scores"), num_predicates)
    return Prediction(
        boxes=parsing.numbers(*field("bbox"), 4),
        labels=parsing.whole_numbers(*field("bbox_labels")),
        scores=parsing.numbers(*field("bbox_scores")),
        pairs=parsing.whole_numbers(*field("rel_pairs"), 2),
        predicate_scores=predicate_scores,
        is_cut=bool(fields.get("rel_pairs_cut")),
    )


def _members(file: TextIO) -> Iterator[tuple[str, Any]]:
    """The members of the file's one object. Streaming parsers stop at a NaN without saying whose it is."""
    decoder = json.JSONDecoder(object_pairs_hook=without_repeated_keys)
    text = file.read(_BLOCK).lstrip()
    if not text.startswith("{"):
        raise InputError("must be one JSON object, keyed by image id")
    start, ended = 1, text[1:].strip() == "}"
    if ended:
        return
    while not ended:
        member = _MEMBER.match(text, start)
        try:
            value, end = decoder.raw_decode(text, member.end()) if member else (None, start)
            separator = member and _SEPARATOR.match(text, end)
        except json.JSONDecodeError:
            separator = None
        if member and separator:
            yield json.loads(member[1]), value
            start, ended = separator.end(), separator[1] == "}"
        elif more := file.read(max(_BLOCK, len(text) - start)):
            text, start = text[start:] + more, 0
        else:
            raise InputError(
                "is cut short or not valid JSON" + (f", at image {json.loads(member[1])}" if member else "")
            )
    if (text[start:] + file.read(_BLOCK)).strip():
        raise InputError("is not valid JSON: more text follows its one object")
