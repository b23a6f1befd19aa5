"""Predicting from Python."""

import itertools
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, overload

from PIL import Image

from maskrcnn_benchmark.assembly.data import build_resize
from maskrcnn_benchmark.assembly.loader import config_for_weights
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import as_words
from maskrcnn_benchmark.config.settings import machine_settings
from maskrcnn_benchmark.data.readers.image_objects import ImageLike, as_image, images_of_batch
from maskrcnn_benchmark.data.readers.prediction_input import JsonInput
from maskrcnn_benchmark.data.readers.videos import read_frames
from maskrcnn_benchmark.engine.runtime import runtime_of
from maskrcnn_benchmark.inference.arguments import (
    GivenImage,
    check_cut,
    check_fps,
    check_same_shape,
    given_images,
    task_of_call,
)
from maskrcnn_benchmark.inference.inputs import Source, read_inputs, report_failures
from maskrcnn_benchmark.inference.named_models import NamedModels
from maskrcnn_benchmark.inference.prediction import Setup, WantedNames
from maskrcnn_benchmark.inference.tracking import TrackedVideo, Tracker
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Sample
from maskrcnn_benchmark.structures.calibration import Calibration
from maskrcnn_benchmark.structures.masks import Mask
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_DRAWING = threading.Lock()  # matplotlib's style belongs to the process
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
    masks: list[Mask] | None = None  # on request, one for each box of the prediction

    @property
    def id(self) -> str:
        return self.source.record.id

    @cached_property
    def graph(self) -> NamedGraph:
        graph = NamedGraph.of(self.prediction, self.names, self.source.record.size, self.calibration)
        return graph.above(self.min_score) if self.min_score else graph


class Predictor:
    """A model that turns images into scene graphs. Several threads may use one at the same time.

    Without `weights` it is the ready model. `overrides` are config values by dotted key, such as
    `{"TEST.RELATION.SCORER.NAME": "mixture"}`. `classes` and `predicates` are the names to predict. The ready model
    takes any names, and most other models take a selection of their own. Names that you pass to a call apply only to
    that call. On a GPU, threads take turns. docs/applications.md has examples.
    """

    vocabulary: Vocabulary  # the names that it predicts
    task: Task  # the task that it was trained for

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
        self._models = NamedModels(setup, runtime)
        self._runtime = runtime
        self._resize = build_resize(setup.cfg, training=False)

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
        classes: Sequence[str] | None = None,
        predicates: Sequence[str] | None = None,
    ) -> NamedGraph | list[NamedGraph]:
        """The graph of an image.

        The image is a path, a file's bytes, a file that is open in binary mode, or a PIL image. It can also be RGB
        pixels: a [H, W, 3] uint8 array, or a [3, H, W] tensor of uint8 or of floats from 0 to 1.

        `boxes` is [N, 4]: x1, y1, x2, y2 in the image as a viewer shows it. `labels` are their N class names, which
        only an SGCls model can do without. Given labels are kept. `scores` are their confidences, which count in the
        ranking and are 1 by default.

        The graph has the `top_k` best pairs, without those that score below `min_score`. `features` adds the feature
        arrays.

        A list of images, or a batch in one array or tensor, gives a list of graphs. `boxes`, `labels` and `scores` then
        have an entry for each image.
        """
        check_cut(top_k, min_score)
        setup = self._setup_for(classes, predicates)
        task = task_of_call(setup, has_boxes=boxes is not None, has_labels=labels is not None)
        images = images_of_batch(image)
        if images is None:
            given = [GivenImage.of(image, boxes, labels, scores)]
        else:
            given = given_images(images, boxes, labels, scores)
        setup = setup.with_labels([label for each in given for label in each.labels or ()])
        sources = self._sources(given, setup, task, is_batch=images is not None)
        graphs = [each.graph for each in self._predicted(sources, setup, top_k, min_score, features)]
        return graphs[0] if images is None else graphs

    def stream(
        self,
        inputs: str | os.PathLike[str] | Iterable[Source],
        fps: float = 1.0,
        *,
        top_k: int = 100,
        min_score: float = 0.0,
        features: bool = False,
        classes: Sequence[str] | None = None,
        predicates: Sequence[str] | None = None,
    ) -> Iterator[Predicted]:
        """The `id` and the `graph` of each image and frame of what `sgg predict` takes as its input, as they are done.

        Files that cannot be read raise InputError, after all the others.
        """
        check_cut(top_k, min_score)
        setup = self._setup_for(classes, predicates)
        if not isinstance(inputs, str | os.PathLike):
            yield from self._predicted(inputs, setup, top_k, min_score, features)
            return
        check_fps(fps)
        path = Path(inputs).expanduser()
        listed = JsonInput.read(path)
        if listed and listed.task_read(self.task) is Task.PREDCLS and not listed.lists.objects:
            setup = setup.with_labels(listed.names_beyond(setup.names.objects))
        found = read_inputs(setup, path, listed)
        frames = (found.frames(video, fps) for video in found.videos)
        everything = itertools.chain(found.sources(*found.prepared(found.images)), *frames)
        yield from self._predicted(everything, setup, top_k, min_score, features)
        report_failures(found.failures, found.passed_over)

    def video(
        self,
        path: str | os.PathLike[str],
        fps: float = 1.0,
        *,
        top_k: int = 100,
        min_score: float = 0.0,
        classes: Sequence[str] | None = None,
        predicates: Sequence[str] | None = None,
    ) -> Iterator[tuple[float, Image.Image, NamedGraph]]:
        """For `fps` frames of each second of a video: the time in seconds, the frame and its graph."""
        check_fps(fps)
        for frame in read_frames(Path(path).expanduser(), fps):
            graph = self(frame.image, top_k=top_k, min_score=min_score, classes=classes, predicates=predicates)
            yield frame.seconds, frame.image, graph

    def track(
        self,
        path: str | os.PathLike[str],
        fps: float = 1.0,
        *,
        min_score: float | None = None,
        classes: Sequence[str] | None = None,
        predicates: Sequence[str] | None = None,
    ) -> TrackedVideo:
        """As `video`, but with the likely graphs that `sgg predict` shows, whose objects keep their ids.

        The result's `events()` are the rows of events.csv. See docs/video.md.
        """
        check_fps(fps)
        frames = read_frames(Path(path).expanduser(), fps)
        predicted = ((frame, self(frame.image, classes=classes, predicates=predicates)) for frame in frames)
        return TrackedVideo(predicted, Tracker(fps, min_score))

    @staticmethod
    def draw(
        graph: NamedGraph,
        image: ImageLike,
        path: str | os.PathLike[str] | None = None,
        relations: int = 20,
        *,
        min_score: float | None = None,
    ) -> Image.Image | None:
        """The picture that `sgg predict` makes. With a `path` it is saved instead, as PNG, JPEG, PDF or SVG.

        It shows at most so many `relations` of the likely graph; `min_score=0` also draws unlikely ones. It replaces
        only an earlier picture of its own, and so never the photograph.
        """
        # matplotlib is slow to import, and many programs never draw.
        from maskrcnn_benchmark.drawing.figures import as_picture, is_our_figure, save_figure
        from maskrcnn_benchmark.drawing.graphs import draw_likely

        target = None if path is None else Path(path).expanduser()
        if target and target.is_file() and target.stat().st_size > 0 and not is_our_figure(target):
            raise InputError(f"{path}: would be overwritten, and is not a picture that was drawn here")
        photograph = as_image(image)
        check_same_shape(graph, photograph.size)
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
            for are_frames, run in itertools.groupby(sources, lambda source: source.frame is not None)
            for batch in batched(run, 1 if are_frames else self._runtime.test_batch_size)
        )
        with ThreadPoolExecutor(max(1, self._runtime.workers)) as readers:
            started = ((batch, readers.map(Source.sample, batch)) for batch in batches)
            current = next(started, None)
            while current is not None:
                (batch, samples), current = current, next(started, None)
                yield batch, list(samples)

    def _setup_for(self, classes: Sequence[str] | None, predicates: Sequence[str] | None) -> Setup:
        return self._models.default.setup.with_names(WantedNames.of(classes, predicates))

    def _sources(self, given: Sequence[GivenImage], setup: Setup, task: Task, is_batch: bool) -> Iterator[Source]:
        for number, image in enumerate(given):
            with blame(f"image {number}") if is_batch else nullcontext():
                source = image.source(setup, task, self._resize)
            yield source

    def _predicted(
        self, sources: Iterable[Source], setup: Setup, top_k: int, min_score: float, features: bool
    ) -> Iterator[Predicted]:
        model = self._models.get(setup)
        for batch, samples in self._batches(sources):
            for source, prediction in zip(batch, model.predict(batch, samples, features), strict=True):
                best = prediction.top(top_k)
                best = best.above(min_score) if min_score else best
                yield Predicted(source, best, setup.names, source.calibration(model.setup), min_score)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """As `itertools.batched`, which Python 3.11 lacks."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
