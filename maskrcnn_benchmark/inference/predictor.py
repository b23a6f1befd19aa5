"""Predicting from Python."""

import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image

from maskrcnn_benchmark.assembly.data import build_resize
from maskrcnn_benchmark.assembly.loader import config_for_weights
from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.devices import Runtime, as_list
from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import as_words
from maskrcnn_benchmark.config.settings import machine_settings
from maskrcnn_benchmark.data.readers.image_objects import ImageLike, as_image, images_of_batch
from maskrcnn_benchmark.data.readers.prediction_input import JsonInput
from maskrcnn_benchmark.data.readers.problems import record_problems
from maskrcnn_benchmark.data.readers.videos import read_frames
from maskrcnn_benchmark.engine.evaluation import in_original_pixels
from maskrcnn_benchmark.engine.runtime import runtime_of
from maskrcnn_benchmark.inference.inputs import Source, read_inputs, report_failures
from maskrcnn_benchmark.inference.prediction import Setup, WantedNames
from maskrcnn_benchmark.modeling.layers.fourier import swap_in_fourier
from maskrcnn_benchmark.structures.annotations import ImageRecord, Task
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.calibration import Calibration
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_of

# Both matplotlib's style and cuDNN's flags belong to the process, so threads take turns at them.
_DRAWING = threading.Lock()
_GPU = threading.Lock()
_LOADING = threading.Lock()  # plug-ins are imported once, and transformers patches torch while it loads

T = TypeVar("T")


@dataclass(frozen=True)
class Predicted:
    """The scene graph of one image or frame."""

    source: Source
    prediction: Prediction
    names: Vocabulary
    calibration: Calibration
    min_score: float = 0.0  # of the graph's objects

    @property
    def id(self) -> str:
        return self.source.record.id

    @cached_property
    def graph(self) -> NamedGraph:
        graph = NamedGraph.of(self.prediction, self.names, self.source.record.size, self.calibration)
        return graph.above(self.min_score) if self.min_score else graph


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
        wanted = WantedNames.of(classes, predicates)
        file = None if config_file is None else os.fspath(config_file)
        location = None if weights is None else os.fspath(weights)
        with _LOADING:
            checkpoint, cfg = config_for_weights(location, file, as_words(overrides))
            self._load(Setup.of(checkpoint, cfg, wanted), runtime_of(machine_settings(cfg)))

    @classmethod
    def of(cls, setup: Setup, runtime: Runtime) -> "Predictor":
        """For a command, which has read the checkpoint and set up its process already."""
        predictor = cls.__new__(cls)
        predictor._load(setup, runtime)
        return predictor

    def _load(self, setup: Setup, runtime: Runtime) -> None:
        self.vocabulary = setup.names
        self.task = schema.task_of(setup.cfg)
        self._model = setup.load(runtime).for_names(setup.names)
        swap_in_fourier(self._model, runtime.dtype)
        self._setup = setup.without_weights()
        self._runtime = runtime
        self._resize = build_resize(setup.cfg, training=False)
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
        task = self._task(has_boxes=boxes is not None, has_labels=labels is not None)
        images = images_of_batch(image)
        if images is None:
            sources: Iterable[Source] = [self._source(image, boxes, labels, scores, task)]
        else:
            sources = self._sources(images, boxes, labels, scores, task)
        graphs = [each.graph for each in self.stream(sources, top_k=top_k, min_score=min_score, features=features)]
        return graphs[0] if images is None else graphs

    def stream(
        self,
        inputs: str | os.PathLike[str] | Iterable[Source],
        fps: float = 1.0,
        *,
        top_k: int = 100,
        min_score: float = 0.0,
        features: bool = False,
    ) -> Iterator[Predicted]:
        """The `id` and the `graph` of each image and frame of what `sgg predict` takes as its input, as they are done.

        Files that cannot be read raise InputError, after all the others.
        """
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}")
        if not min_score >= 0:
            raise InputError(f"min_score must be at least 0, not {min_score}")
        if not isinstance(inputs, str | os.PathLike):
            for sources, samples in self._batches(inputs):
                for source, prediction in zip(sources, self._predict(sources, samples, features), strict=True):
                    best = prediction.top(top_k)
                    best = best.above(min_score) if min_score else best
                    yield Predicted(source, best, self.vocabulary, source.calibration(self._setup), min_score)
            return
        _check_fps(fps)
        path = Path(inputs).expanduser()
        found = read_inputs(self._setup, path, JsonInput.read(path))
        frames = (found.frames(video, fps) for video in found.videos)
        everything = itertools.chain(found.sources(*found.prepared(found.images)), *frames)
        yield from self.stream(everything, top_k=top_k, min_score=min_score, features=features)
        report_failures(found.failures, found.passed_over)

    def video(
        self, path: str | os.PathLike[str], fps: float = 1.0, *, top_k: int = 100, min_score: float = 0.0
    ) -> Iterator[tuple[float, Image.Image, NamedGraph]]:
        """For `fps` frames of each second of a video: the time in seconds, the frame and its graph."""
        _check_fps(fps)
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
        # matplotlib is slow to import, and many programs never draw.
        from maskrcnn_benchmark.drawing.figures import as_picture, is_our_figure, save_figure
        from maskrcnn_benchmark.drawing.graphs import draw_likely

        target = None if path is None else Path(path).expanduser()
        if target and target.is_file() and target.stat().st_size > 0 and not is_our_figure(target):
            raise InputError(f"{path}: would be overwritten, and is not a picture that was drawn here")
        photograph = as_image(image)
        with _DRAWING:
            figure = draw_likely(graph.likely(min_score), photograph, relations)
            if target is None:
                return as_picture(figure)
            save_figure(figure, target)
        return None

    def _batches(self, sources: Iterable[Source]) -> Iterator[tuple[list[Source], list[Sample]]]:
        """Each batch with its samples. Threads read the files of the next while the model works on this one."""
        batches = (
            batch
            for are_frames, run in itertools.groupby(sources, lambda source: source.seconds is not None)
            for batch in batched(run, 1 if are_frames else self._runtime.test_batch_size)
        )
        with ThreadPoolExecutor(max(1, self._runtime.workers)) as readers:
            started = ((batch, readers.map(Source.sample, batch)) for batch in batches)
            current = next(started, None)
            while current is not None:
                (batch, samples), current = current, next(started, None)
                yield batch, list(samples)

    def _predict(self, sources: list[Source], samples: list[Sample], features: bool) -> list[Prediction]:
        """With boxes in the original pixels."""
        if len({source.scores is None for source in sources}) > 1:  # a batch must get all its objects in one way
            return [self._predict([one], [sample], features)[0] for one, sample in zip(sources, samples, strict=True)]
        first, batch = sources[0], Batch(tuple(samples))
        if not first.task.boxes_given and samples[0].detections is None and not self._has_checked_detector:
            self._setup.check_can_find(self._model)
            self._has_checked_detector = True
        with torch.no_grad(), self._runtime.autocast(), self._device_flags():
            predictions = self._model.checked_predictions(batch, first.task, features)
        records = [source.record for source in sources]
        return in_original_pixels(predictions, batch, records, first.task if first.scores is None else Task.PREDCLS)

    @contextmanager
    def _device_flags(self) -> Iterator[None]:
        if self._runtime.device.type == "cpu":
            yield
            return
        cudnn = torch.backends.cudnn
        # `flags` resets those that it is not given, and these are the program's own choice.
        kept = {"enabled": cudnn.enabled, "benchmark": cudnn.benchmark, "deterministic": cudnn.deterministic}
        with _GPU, cudnn.flags(**kept, allow_tf32=self._runtime.dtype != torch.float32):
            yield

    def _task(self, has_boxes: bool, has_labels: bool) -> Task:
        """How the objects of this call are obtained."""
        if not has_boxes:
            self._setup.check_finds_boxes("pass `boxes`")
            return Task.SGDET
        if self.task is Task.DETECTION:
            raise InputError("this is a detector, which takes no boxes")
        return Task.PREDCLS if self.task is Task.SGCLS and has_labels else self.task

    def _sources(self, images: Sequence[Any], boxes: Any, labels: Any, scores: Any, task: Task) -> Iterator[Source]:
        boxes = _for_each(len(images), boxes, "boxes")
        labels = _for_each(len(images), labels, "labels")
        scores = _for_each(len(images), scores, "scores")
        for number, image in enumerate(images):
            with blame(f"image {number}"):
                source = self._source(image, boxes[number], labels[number], scores[number], task)
            yield source

    def _source(self, image: ImageLike, boxes: Any, labels: Any, scores: Any, task: Task) -> Source:
        pixels = as_image(image)
        record = self._record(pixels.size, boxes, labels)
        confidences = _checked_scores(scores, labels)
        are_kept = boxes is not None and (labels is not None or task is Task.SGDET)
        return Source(record, task, self._resize, pixels, scores=confidences if are_kept else None)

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


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """As `itertools.batched`, which Python 3.11 lacks."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def _check_fps(fps: float) -> None:
    if not 0 < fps < float("inf"):
        raise InputError(f"fps must be above 0, not {fps}")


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
