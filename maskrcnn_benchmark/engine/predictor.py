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

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.images import as_shown, read_photograph
from maskrcnn_benchmark.data.json_format import record_problems
from maskrcnn_benchmark.engine import prediction_model
from maskrcnn_benchmark.engine.build_data import build_resize
from maskrcnn_benchmark.engine.runtime import Runtime
from maskrcnn_benchmark.engine.systems import RelationSystem
from maskrcnn_benchmark.report.drawing import draw_graph
from maskrcnn_benchmark.report.plots import save_figure
from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.annotations import ImageRecord, Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.errors import InputError, suggestion
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.scene_graph import Detections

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
        checkpoint, self._cfg = prediction_model.checkpoint_and_config(os.fspath(weights), file, words)
        self.vocabulary = prediction_model.own_vocabulary(checkpoint, self._cfg)
        self.task, self._runtime = schema.task_of(self._cfg), Runtime.of(self._cfg)
        self._system = prediction_model.load_for_prediction(self._cfg, checkpoint, self.vocabulary, self._runtime)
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
        task, detections = self.task, None
        if boxes is None:
            prediction_model.check_finds_boxes(self._cfg, self._checkpoint, "pass `boxes`")
            task = Task.SGDET
        elif task is Task.DETECTION:
            raise InputError("this is a detector, which takes no boxes")
        elif task is Task.SGDET:
            detections = Detections(record.boxes, record.labels, confidences)
        elif labels is not None:
            task = Task.PREDCLS
        if isinstance(self._system, RelationSystem):
            self._system.take_objects_as(task)
        sample = self._resize(record, detections, self._resize.min_sizes[0], pixels)
        batch = Batch((replace(sample, given_scores=confidences) if len(confidences) else sample,))
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=self._runtime.dtype != torch.float32)
        with torch.no_grad(), self._runtime.autocast(), exact:
            [graph] = prediction_model.predict_batch(self._system, batch, [record], top_k, features)
        return NamedGraph.of(graph, self.vocabulary, pixels.size)

    @staticmethod
    def draw(graph: NamedGraph, image: ImageLike, path: str | os.PathLike[str], relations: int = 20) -> None:
        """Save the picture that `sgg predict` makes, in the format of the path's extension."""
        target = Path(path).expanduser()
        figure = draw_graph(graph, _as_image(image), relations)
        source = image if isinstance(image, str | os.PathLike) else getattr(image, "filename", "")
        if source and os.path.realpath(os.path.expanduser(source)) == os.path.realpath(target):
            raise InputError(f"{path}: is the photograph itself; give another path for the picture")
        save_figure(figure, target)

    def _record(self, size: tuple[int, int], boxes: ArrayLike | None, labels: Sequence[str] | None) -> ImageRecord:
        corners = parsing.numbers([] if boxes is None else boxes, "boxes", 4).astype(np.float32)
        if labels is None and len(corners) and self.task in (Task.PREDCLS, Task.SGDET):
            raise InputError(f"a {self.task} model needs `labels` with its `boxes`")
        label_of = {name: label for label, name in enumerate(self.vocabulary.objects, 1)}
        for name in set(() if labels is None else labels) - label_of.keys():
            raise InputError(
                f"`labels` are class names, and the model has no {name!r}.{suggestion(str(name), label_of)}"
            )
        numbers = [1] * len(corners) if labels is None else [label_of[name] for name in labels]
        record = ImageRecord("given", *size, corners, np.array(numbers, np.int64), np.zeros((0, 3), np.int64))
        for problem in record_problems(record, self.vocabulary):
            raise InputError(f"the image: {problem}")
        return record


def _checked_scores(scores: ArrayLike | None, labels: Sequence[str] | None) -> np.ndarray:
    """[N] float32, one for each given label."""
    count = 0 if labels is None else len(labels)
    if scores is None:
        return np.ones(count, np.float32)
    values = parsing.numbers(scores, "scores").astype(np.float32)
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
