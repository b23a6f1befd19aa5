"""`sgg predict`: the scene graphs of images and of videos, in files."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import build_resize, marks_of_config
from maskrcnn_benchmark.assembly.loader import seen_by
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.distributed import rank
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.config.settings import machine_settings
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.data.readers.videos import Frame, read_frames
from maskrcnn_benchmark.engine.runtime import start_runtime
from maskrcnn_benchmark.evaluation.marks import ResultMarks
from maskrcnn_benchmark.inference.prediction import (
    WantedNames,
    check_can_find,
    load_for_prediction,
    predict_batch,
    predict_split,
)
from maskrcnn_benchmark.inference.prediction_files import Extras, PredictionFiles, PredictionWriter
from maskrcnn_benchmark.modeling.layers.fourier import fourier_convolutions
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.runs.seen import Images
from maskrcnn_benchmark.structures.annotations import ImageRecord, Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.workflows.predict.inputs import Inputs, read_inputs, report_failures, sentences, task_for

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What the user asks for, besides the model and the files."""

    names: WantedNames
    top_k: int
    frames_per_second: float
    extras: Extras


def run_prediction(checkpoint: Checkpoint, cfg: CfgNode, given: Path, output: Path, request: Request) -> None:
    """`given` is an image, a video, a folder of them or a data set JSON."""
    extras = request.extras
    if extras.drawn_relations and given.resolve() in ((output / "pictures").resolve(), (output / "videos").resolve()):
        raise InputError(f"{given}: the drawings would be put among these photographs; give another --output")
    inputs = read_inputs(checkpoint, cfg, given, request.names)
    task = task_for(inputs, checkpoint, cfg)
    files = PredictionFiles(output, inputs.names, inputs.split, inputs.videos, extras, [given, checkpoint.path])
    failures = list(inputs.failures)

    with start_runtime(machine_settings(cfg)) as runtime, ExitStack() as stack:
        prepared = None if inputs.split is None else inputs.prepared(cfg)
        model = load_for_prediction(cfg, checkpoint, inputs.of_weights, inputs.names, runtime)
        if not task.boxes_given and not cfg.DATASETS.DETECTIONS and not inputs.keeps_all_objects:
            check_can_find(model, request.names)
        predictions: Iterator[tuple[ImageRecord, Prediction]] = iter(())
        if prepared is not None:
            predicting = predict_split(model, prepared, task, request.top_k, extras.features, inputs.kept_ids)
            predictions = stack.enter_context(predicting)
        if rank() > 0:
            return
        # Given objects make the task easier, so such predictions must not be scored as SGDet.
        with files.writing(Task.PREDCLS if inputs.kept_ids else task, _marks_by_id(cfg, checkpoint, inputs)) as writer:
            for record, prediction in predictions:
                writer.add_image(record, prediction, partial(read_image, record, inputs.as_shown))
            for name, video in inputs.videos.items():
                if failure := _predict_video(cfg, model, runtime, task, name, video, request, writer):
                    logger.warning(failure)
                    failures.append(failure)
            if not writer.count:
                report_failures(failures, inputs.passed_over)  # before an earlier output is replaced by nothing
    logger.info(sentences(f"Predictions for {writer.count:,} images are in {output}", inputs.passed_over))
    report_failures(failures, inputs.passed_over)


def _predict_video(
    cfg: CfgNode,
    model: Model,
    runtime: Runtime,
    task: Task,
    name: str,
    video: Path,
    request: Request,
    writer: PredictionWriter,
) -> str:
    """Write the graph of each frame that can be read. Returns what is wrong with the video, or nothing."""
    failures: list[str] = []
    frames = _readable_frames(video, request.frames_per_second, failures)
    first = next(frames, None)
    if first is None:
        return failures[0]
    resize = build_resize(cfg, training=False)
    bar = progress(itertools.chain([first], frames), name, None, "frame")
    with writer.video(name, request.frames_per_second) as add_frame, fourier_convolutions(model, runtime.dtype):
        for frame in bar:
            record = ImageRecord.without_annotations(f"{name}@{frame.seconds:.3f}", frame.image.size)
            batch = Batch((resize(record, None, resize.min_sizes[0], frame.image),))
            with torch.no_grad(), runtime.autocast():
                [prediction] = predict_batch(
                    model, batch, [record], task=task, top_k=request.top_k, with_features=request.extras.features
                )
            add_frame(record, prediction, frame.seconds, frame.image)
    return failures[0] if failures else ""


def _readable_frames(video: Path, per_second: float, failures: list[str]) -> Iterator[Frame]:
    """The frames that can be read. Any damage is added to `failures`."""
    try:
        yield from read_frames(video, per_second)
    except InputError as error:
        failures.append(str(error))


def _marks_by_id(cfg: CfgNode, checkpoint: Checkpoint, inputs: Inputs) -> Mapping[str, ResultMarks]:
    """The marks of each image's prediction, which `sgg score` carries into its result."""
    unseen = marks_of_config(cfg)
    marks_by_id = defaultdict(lambda: unseen)
    # Unless the checkpoint knows its images, the training set must be read. That is too slow for a few photographs.
    knows_its_images = checkpoint.run is not None and len(checkpoint.run.origin.seen.training) > 0
    if inputs.split is not None and (knows_its_images or inputs.is_annotated or inputs.kept_ids):
        for image_id in Images(inputs.split).among(seen_by(cfg, checkpoint).training):
            marks_by_id[image_id] = replace(unseen, training_images=1)
    return marks_by_id
