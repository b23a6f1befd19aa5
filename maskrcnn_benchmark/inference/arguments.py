"""Checking what a program passes to a Predictor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.devices import as_list
from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.readers.image_objects import ImageLike, as_image
from maskrcnn_benchmark.data.readers.problems import record_problems
from maskrcnn_benchmark.data.transforms import Resize
from maskrcnn_benchmark.inference.inputs import Source
from maskrcnn_benchmark.inference.prediction import Setup
from maskrcnn_benchmark.structures.annotations import ImageRecord, Task
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.vocabulary import absent_names, labels_of


@dataclass(frozen=True)
class GivenImage:
    """An image of a call, with what is given of its objects."""

    image: ImageLike
    boxes: Any
    labels: list[str] | None
    scores: Any

    @classmethod
    def of(cls, image: ImageLike, boxes: Any, labels: Any, scores: Any) -> "GivenImage":
        return cls(image, boxes, None if labels is None else _checked_labels(labels), scores)

    def source(self, setup: Setup, task: Task, resize: Resize) -> Source:
        """It reads the image."""
        pixels = as_image(self.image)
        record = self._record(pixels.size, setup)
        confidences = self._confidences()
        are_kept = self.boxes is not None and (self.labels is not None or task is Task.SGDET)
        return Source(record, task, resize, pixels, scores=confidences if are_kept else None)

    def _record(self, size: tuple[int, int], setup: Setup) -> ImageRecord:
        corners = parsing.corners([] if self.boxes is None else as_list(self.boxes), "boxes")
        if self.labels is not None:
            _check_has_classes(setup, self.labels)
            numbers = labels_of(self.labels, setup.input_names.objects)
        elif len(corners) and (task := schema.task_of(setup.cfg)) in (Task.PREDCLS, Task.SGDET):
            raise InputError(f"a {task} model needs `labels` with its `boxes`")
        else:
            numbers = np.ones(len(corners), np.int64)  # never read
        record = ImageRecord("given", *size, corners, numbers, np.zeros((0, 3), np.int64))
        if problems := record_problems(record, setup.input_names):
            raise InputError(f"the image: {problems[0]}")
        return record

    def _confidences(self) -> np.ndarray:
        """[N] float32, one for each given label."""
        count = len(self.labels or ())
        if self.scores is None:
            return np.ones(count, np.float32)
        values = parsing.numbers(as_list(self.scores), "scores").astype(np.float32)
        if len(values) != count:
            raise InputError(
                f"`scores` are the confidences of `labels`, and there are {len(values)} for {count} labels"
            )
        if not ((values >= 0) & (values <= 1)).all():
            raise InputError("`scores` must lie between 0 and 1")
        return values


def task_of_call(setup: Setup, has_boxes: bool, has_labels: bool) -> Task:
    """How its objects are obtained."""
    if not has_boxes:
        setup.check_finds_boxes("pass `boxes`")
        return Task.SGDET
    task = schema.task_of(setup.cfg)
    if task is Task.DETECTION:
        raise InputError("this is a detector, which takes no boxes")
    return Task.PREDCLS if task is Task.SGCLS and has_labels else task


def given_images(images: Sequence[Any], boxes: Any, labels: Any, scores: Any) -> list[GivenImage]:
    boxes = _for_each(len(images), boxes, "boxes")
    labels = _for_each(len(images), labels, "labels")
    scores = _for_each(len(images), scores, "scores")
    return [GivenImage.of(*entries) for entries in zip(images, boxes, labels, scores, strict=True)]


def check_cut(top_k: int, min_score: float) -> None:
    if top_k < 1:
        raise InputError(f"top_k must be at least 1, not {top_k}")
    if not min_score >= 0:
        raise InputError(f"min_score must be at least 0, not {min_score}")


def check_fps(fps: float) -> None:
    if not 0 < fps < float("inf"):
        raise InputError(f"fps must be above 0, not {fps}")


def check_same_shape(graph: NamedGraph, size: tuple[int, int]) -> None:
    """A graph may be drawn on a smaller copy of its image, whose sides have been rounded."""
    width, height = size
    if abs(width * graph.height - height * graph.width) > 2 * max(graph.width, graph.height, width, height):
        raise InputError(f"the graph is of a {graph.width}x{graph.height} image, and this one is {width}x{height}")


def _for_each(count: int, values: Any, name: str) -> Sequence[Any]:
    """One entry for each of `count` images."""
    if values is None:
        return [None] * count
    if len(values) != count or any(entry is None or isinstance(entry, str) for entry in values):
        raise InputError(f"with {count} images, `{name}` must have {count} entries: one list for each image")
    return values


def _checked_labels(labels: Any) -> list[str]:
    if isinstance(labels, str):
        raise InputError("`labels` must be a list with a class name for each box, not one string")
    names = list(labels)
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"`labels` are class names, and the model has no {name!r}. Pass the names as text")
    return names


def _check_has_classes(setup: Setup, labels: Sequence[str]) -> None:
    absent = absent_names(labels, setup.names.objects)
    if not absent:
        return
    name = absent[0]
    if name.strip().isdecimal():
        advice = "Pass the name that this number stands for"
    elif schema.takes_new_names(setup.cfg) or not absent_names([name], setup.of_weights.objects):
        advice = "Add it to `classes`"
    else:
        advice = (
            "Use a name of predictor.vocabulary.objects, leave its box out, or use the ready model, which takes any"
        )
    hint = suggestion(name, setup.names.objects)
    raise InputError(f"`labels` are class names, and the model has no {name!r}.{hint} {advice}")
