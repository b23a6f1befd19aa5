"""Predicting from Python."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from maskrcnn_benchmark.build.data import build_resize
from maskrcnn_benchmark.build.trained import config_for_weights, vocabulary_without_data
from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.devices import as_list
from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.readers.images import as_shown, read_photograph
from maskrcnn_benchmark.data.readers.problems import record_problems
from maskrcnn_benchmark.engine.prediction import check_finds_boxes, load_for_prediction, predict_batch
from maskrcnn_benchmark.engine.runtime import runtime_of
from maskrcnn_benchmark.modeling.layers.fourier import swap_in_fourier
from maskrcnn_benchmark.report.drawing import draw_graph
from maskrcnn_benchmark.report.plots import is_our_figure, save_figure
from maskrcnn_benchmark.structures.annotations import ImageRecord, Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Detections

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray


class Predictor:
    """A checkpoint, ready to turn images into scene graphs. `overrides` are config values by dotted key."""

    def __init__(
        self,
        weights: str | os.PathLike[str],
        config_file: str | os.PathLike[str] | None = None,
        overrides: Mapping[str, Any] | None = None,
    ):
        words = [word for setting in (overrides or {}).items() for word in setting]
        file = None if config_file is None else os.fspath(config_file)
        checkpoint, self._cfg = config_for_weights(os.fspath(weights), file, words)
        self.vocabulary = vocabulary_without_data(checkpoint, self._cfg)
        self.task = schema.task_of(self._cfg)
        self._runtime = runtime_of(self._cfg)
        self._model = load_for_prediction(self._cfg, checkpoint, self.vocabulary, self._runtime)
        swap_in_fourier(self._model, self._runtime.dtype)
        self._checkpoint = replace(checkpoint, weights={})
        self._resize = build_resize(self._cfg, training=False)

    def __call__(
        self,
        image: ImageLike,
        boxes: ArrayLike | None = None,
        labels: Sequence[str] | None = None,
        *,
        scores: ArrayLike | None = None,
        top_k: int = 100,
        features: bool = False,
    ) -> NamedGraph:
        """`image` is a path, a PIL image, or a uint8 array: [H, W, 3] RGB, [H, W, 4] RGBA or [H, W] grey.

        `boxes` are [x1, y1, x2, y2] in the image as a viewer shows it, and `labels` their class names, which only an
        SGCls model can do without. Given labels are kept. `scores` are their confidences, 1 by default.
        """
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}")
        pixels = _as_image(image)
        record = self._record(pixels.size, boxes, labels)
        confidences = _checked_scores(scores, labels)
        task = self._task(has_boxes=boxes is not None, has_labels=labels is not None)
        detections = None
        if task is Task.SGDET and boxes is not None:
            detections = Detections(record.boxes, record.labels, confidences)
        sample = self._resize(record, detections, self._resize.min_sizes[0], pixels)
        if len(confidences):
            sample = replace(sample, given_scores=confidences)

        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=self._runtime.dtype != torch.float32)
        with torch.no_grad(), self._runtime.autocast(), exact:
            batch = Batch((sample,))
            [prediction] = predict_batch(self._model, batch, [record], task=task, top_k=top_k, with_features=features)
        return NamedGraph.of(prediction, self.vocabulary, pixels.size)

    @staticmethod
    def draw(graph: NamedGraph, image: ImageLike, path: str | os.PathLike[str], relations: int = 20) -> None:
        """Save the picture that `sgg predict` makes, in the format of the path's extension.

        It replaces only an earlier picture of its own, and so never the photograph.
        """
        target = Path(path).expanduser()
        if target.is_file() and target.stat().st_size > 0 and not is_our_figure(target):
            raise InputError(f"{path}: would be overwritten, and is not a picture that was drawn here")
        save_figure(draw_graph(graph, _as_image(image), relations), target)

    def _task(self, has_boxes: bool, has_labels: bool) -> Task:
        """How the objects of this call are obtained."""
        if not has_boxes:
            check_finds_boxes(self._cfg, self._checkpoint, "pass `boxes`")
            return Task.SGDET
        if self.task is Task.DETECTION:
            raise InputError("this is a detector, which takes no boxes")
        return Task.PREDCLS if self.task is Task.SGCLS and has_labels else self.task

    def _record(self, size: tuple[int, int], boxes: ArrayLike | None, labels: Sequence[str] | None) -> ImageRecord:
        corners = parsing.corners([] if boxes is None else as_list(boxes), "boxes")
        if labels is not None:
            numbers = [self._label_of(name) for name in labels]
        elif len(corners) and self.task in (Task.PREDCLS, Task.SGDET):
            raise InputError(f"a {self.task} model needs `labels` with its `boxes`")
        else:
            numbers = [1] * len(corners)  # never read
        record = ImageRecord("given", *size, corners, np.array(numbers, np.int64), np.zeros((0, 3), np.int64))
        if problems := record_problems(record, self.vocabulary):
            raise InputError(f"the image: {problems[0]}")
        return record

    def _label_of(self, name: object) -> int:
        names = self.vocabulary.objects
        if not isinstance(name, str) or name not in names:
            raise InputError(f"`labels` are class names, and the model has no {name!r}.{suggestion(str(name), names)}")
        return names.index(name) + 1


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


def _as_image(image: ImageLike) -> Image.Image:
    if isinstance(image, str | os.PathLike):
        return read_photograph(Path(image).expanduser())
    if isinstance(image, Image.Image):
        return as_shown(image)
    if not isinstance(image, np.ndarray):
        raise InputError(f"an image is a path, a PIL image or a NumPy array, not a {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)) or not image.size:
        raise InputError(
            f"an array must be uint8 [H, W, 3], [H, W, 4] or [H, W], not {image.dtype} {list(image.shape)}"
        )
    return as_shown(Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image))
