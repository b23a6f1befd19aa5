"""Predicting from Python."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from maskrcnn_benchmark.assembly.data import build_resize
from maskrcnn_benchmark.assembly.loader import config_for_weights, vocabulary_without_data
from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.devices import as_list
from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import as_words
from maskrcnn_benchmark.config.settings import machine_settings
from maskrcnn_benchmark.data.readers.image_objects import ImageLike, as_image, images_of_batch
from maskrcnn_benchmark.data.readers.problems import record_problems
from maskrcnn_benchmark.data.readers.videos import read_frames
from maskrcnn_benchmark.drawing.figures import as_picture, is_our_figure, save_figure
from maskrcnn_benchmark.drawing.graphs import draw_prediction
from maskrcnn_benchmark.engine.runtime import runtime_of
from maskrcnn_benchmark.inference.prediction import (
    WantedNames,
    check_can_find,
    check_finds_boxes,
    load_for_prediction,
    predict_batch,
    with_given_objects,
)
from maskrcnn_benchmark.modeling.layers.fourier import swap_in_fourier
from maskrcnn_benchmark.structures.annotations import ImageRecord, Task
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.vocabulary import labels_of

# Both matplotlib's style and cuDNN's flags belong to the process, so threads take turns at them.
_DRAWING = threading.Lock()
_GPU = threading.Lock()
_LOADING = threading.Lock()  # plug-ins are imported once, and transformers patches torch while it loads


class Predictor:
    """A model that turns images into scene graphs. Several threads may use one at the same time.

    Without `weights` it is the ready model. `overrides` are config values by dotted key. `classes` and `predicates` are
    the names to predict: some of the model's, or for the ready model any.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        config_file: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, Any] | None = None,
        *,
        classes: Sequence[str] | None = None,
        predicates: Sequence[str] | None = None,
    ):
        self._wanted = WantedNames.of(classes, predicates)
        file = None if config_file is None else os.fspath(config_file)
        location = None if weights is None else os.fspath(weights)
        with _LOADING:
            checkpoint, self._cfg = config_for_weights(location, file, as_words(overrides))
            of_weights = vocabulary_without_data(checkpoint, self._cfg)
            self.vocabulary = self._wanted.or_else(checkpoint.default_names or of_weights)
            self.task = schema.task_of(self._cfg)
            self._runtime = runtime_of(machine_settings(self._cfg))
            self._model = load_for_prediction(self._cfg, checkpoint, of_weights, self.vocabulary, self._runtime)
        swap_in_fourier(self._model, self._runtime.dtype)
        self._checkpoint = replace(checkpoint, weights={})
        self._resize = build_resize(self._cfg, training=False)
        self._has_checked_detector = False

    @overload
    def __call__(self, image: list[Any] | tuple[Any, ...], *arguments: Any, **options: Any) -> list[NamedGraph]: ...

    @overload
    def __call__(self, image: ImageLike, *arguments: Any, **options: Any) -> NamedGraph: ...

    def __call__(  # type: ignore[misc]
        self,
        image: Any,
        boxes: Any = None,
        labels: Any = None,
        *,
        scores: Any = None,
        top_k: int = 100,
        min_score: float = 0.0,
        features: bool = False,
    ) -> NamedGraph | list[NamedGraph]:
        """The graph of an image: a path, a PIL image, a uint8 [H, W, 3] array or a [3, H, W] tensor.

        `boxes` are [x1, y1, x2, y2] in the image as a viewer shows it, and `labels` their class names, which only an
        SGCls model can do without. Given labels are kept. `scores` are their confidences, 1 by default.

        A list of images, or a batch in one array or tensor, gives a list of graphs. `boxes`, `labels` and `scores` then
        have an entry for each image.
        """
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}")
        if not min_score >= 0:
            raise InputError(f"min_score must be at least 0, not {min_score}")
        task = self._task(has_boxes=boxes is not None, has_labels=labels is not None)
        images = images_of_batch(image)
        if images is None:
            [graph] = self._graphs([self._sample(image, boxes, labels, scores, task)], task, top_k, min_score, features)
            return graph

        boxes = _for_each(len(images), boxes, "boxes")
        labels = _for_each(len(images), labels, "labels")
        scores = _for_each(len(images), scores, "scores")
        graphs = []
        batch_size = self._cfg.TEST.IMS_PER_BATCH
        for start in range(0, len(images), batch_size):
            samples = []
            for number in range(start, min(start + batch_size, len(images))):
                with blame(f"image {number}"):
                    samples.append(self._sample(images[number], boxes[number], labels[number], scores[number], task))
            graphs += self._graphs(samples, task, top_k, min_score, features)
        return graphs

    def video(
        self, path: str | os.PathLike[str], fps: float = 1.0, *, top_k: int = 100, min_score: float = 0.0
    ) -> Iterator[tuple[float, Image.Image, NamedGraph]]:
        """For `fps` frames of each second of a video: the time in seconds, the frame and its graph."""
        if not 0 < fps < float("inf"):
            raise InputError(f"fps must be above 0, not {fps}")
        for frame in read_frames(Path(path).expanduser(), fps):
            yield frame.seconds, frame.image, self(frame.image, top_k=top_k, min_score=min_score)

    @staticmethod
    def draw(
        graph: NamedGraph,
        image: ImageLike,
        path: str | os.PathLike[str] | None = None,
        relations: int = 20,
        *,
        min_score: float | None = None,
    ) -> Image.Image | None:
        """The picture that `sgg predict` makes. With a `path` it is saved instead, in the format of the extension.

        It replaces only an earlier picture of its own, and so never the photograph.
        """
        target = None if path is None else Path(path).expanduser()
        if target and target.is_file() and target.stat().st_size > 0 and not is_our_figure(target):
            raise InputError(f"{path}: would be overwritten, and is not a picture that was drawn here")
        photograph = as_image(image)
        with _DRAWING:
            figure = draw_prediction(graph, photograph, relations, min_score)
            if target is None:
                return as_picture(figure)
            save_figure(figure, target)
        return None

    def _graphs(
        self, samples: list[tuple[ImageRecord, Sample]], task: Task, top_k: int, min_score: float, features: bool
    ) -> list[NamedGraph]:
        records = [record for record, _ in samples]
        batch = Batch(tuple(sample for _, sample in samples))
        with torch.no_grad(), self._runtime.autocast(), self._device_flags():
            predictions = predict_batch(self._model, batch, records, task=task, top_k=top_k, with_features=features)
        return [
            NamedGraph.of(prediction.above(min_score), self.vocabulary, record.size)
            for prediction, record in zip(predictions, records, strict=True)
        ]

    @contextmanager
    def _device_flags(self) -> Iterator[None]:
        if self._runtime.device.type == "cpu":
            yield
            return
        with _GPU, torch.backends.cudnn.flags(enabled=True, allow_tf32=self._runtime.dtype != torch.float32):
            yield

    def _task(self, has_boxes: bool, has_labels: bool) -> Task:
        """How the objects of this call are obtained."""
        if not has_boxes:
            check_finds_boxes(self._cfg, self._checkpoint, "pass `boxes`")
            if not self._has_checked_detector:
                check_can_find(self._model, self._wanted)
                self._has_checked_detector = True
            return Task.SGDET
        if self.task is Task.DETECTION:
            raise InputError("this is a detector, which takes no boxes")
        return Task.PREDCLS if self.task is Task.SGCLS and has_labels else self.task

    def _sample(self, image: ImageLike, boxes: Any, labels: Any, scores: Any, task: Task) -> tuple[ImageRecord, Sample]:
        pixels = as_image(image)
        record = self._record(pixels.size, boxes, labels)
        confidences = _checked_scores(scores, labels)
        sample = self._resize(record, None, self._resize.min_sizes[0], pixels)
        if boxes is not None and (labels is not None or task is Task.SGDET):
            sample = with_given_objects(sample, confidences, task)
        return record, sample

    def _record(self, size: tuple[int, int], boxes: ArrayLike | None, labels: Sequence[str] | None) -> ImageRecord:
        corners = parsing.corners([] if boxes is None else as_list(boxes), "boxes")
        if labels is not None:
            numbers = [self._label_of(name) for name in labels]
        elif len(corners) and self.task in (Task.PREDCLS, Task.SGDET):
            raise InputError(f"a {self.task} model needs `labels` with its `boxes`")
        else:
            numbers = [1] * len(corners)  # never read
        record = ImageRecord("given", *size, corners, np.array(numbers, np.int64), np.zeros((0, 3), np.int64))
        if problems := record_problems(record, self._model.vocabulary):
            raise InputError(f"the image: {problems[0]}")
        return record

    def _label_of(self, name: object) -> int:
        names = self.vocabulary.objects
        if not isinstance(name, str) or name not in names:
            raise InputError(f"`labels` are class names, and the model has no {name!r}.{suggestion(str(name), names)}")
        return int(labels_of([name], self._model.vocabulary.objects)[0])


def _for_each(count: int, values: Any, name: str) -> Sequence[Any]:
    """One entry for each of `count` images."""
    if values is None:
        return [None] * count
    if len(values) != count or any(entry is None or isinstance(entry, str) for entry in values):
        raise InputError(f"with {count} images, `{name}` must have {count} entries: one list for each image")
    return values


def _checked_scores(scores: ArrayLike | None, labels: Sequence[str] | None) -> np.ndarray:
    """[N] float32, one for each given label."""
    count = 0 if labels is None else len(labels)
    if scores is None:
        return np.ones(count, np.float32)
    values = parsing.numbers(as_list(scores), "scores").astype(np.float32)
    if len(values) != count:
        raise InputError(f"`scores` are the confidences of `labels`, and there are {len(values)} for {count} labels")
    if not ((values >= 0) & (values <= 1)).all():
        raise InputError("`scores` must lie between 0 and 1")
    return values
