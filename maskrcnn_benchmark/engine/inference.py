"""Running a system over a split."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from yacs.config import CfgNode

from maskrcnn_benchmark.data.loader import InferenceBatches, Source
from maskrcnn_benchmark.engine.build_data import HeldOut
from maskrcnn_benchmark.engine.runtime import Runtime, from_first_process, gather
from maskrcnn_benchmark.engine.systems import System
from maskrcnn_benchmark.evaluation.details import Details
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH
from maskrcnn_benchmark.evaluation.stored_predictions import prediction_writer
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Task
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.distributed import rank
from maskrcnn_benchmark.structures.errors import InputError, Interrupted
from maskrcnn_benchmark.structures.files import write_json
from maskrcnn_benchmark.structures.progress import progress
from maskrcnn_benchmark.structures.scene_graph import SceneGraph

_BATCHES_PER_EXCHANGE = 8  # processes wait for each other only this often
_IMAGES_PER_STOP_CHECK = 16

T = TypeVar("T")


def map_images(
    cfg: CfgNode,
    system: System,
    source: Source,
    runtime: Runtime,
    compute: Callable[[Batch, list[ImageRecord]], Iterable[T]],
) -> Generator[tuple[int, T], None, None]:
    """Each row of the split, in order and on every process, with what `compute` gave for it on one of them."""
    system.eval()
    batches = InferenceBatches(source, cfg.TEST.IMS_PER_BATCH)
    loaded = batches.load(range(len(batches)), cfg.DATALOADER.NUM_WORKERS, runtime.device.type == "cuda")
    pending: list[tuple[int, T]] = []
    with closing(loaded):
        for number, batch in enumerate(progress(loaded, "Predicting", len(batches), "batch", shown=rank() == 0)):
            if images := batches.images(number):
                with torch.no_grad(), runtime.autocast():
                    pending += zip(images, compute(batch, [source.split[image] for image in images]), strict=True)
            if (number + 1) % _BATCHES_PER_EXCHANGE == 0 or number + 1 == len(batches):
                yield from sorted((item for items in gather(pending) for item in items), key=lambda item: item[0])
                pending = []


def evaluate(
    cfg: CfgNode,
    system: System,
    held_out: HeldOut,
    runtime: Runtime,
    keep_in: Path | None = None,
    stop: Sequence[int] = (),
) -> Result:
    """The first process scores, and keeps predictions and details in a folder if asked; all get the result.

    It raises Interrupted soon after `stop` gains an entry on any process.
    """

    def best_pairs(batch: Batch, records: list[ImageRecord]) -> Iterable[SceneGraph]:
        """With given boxes, also the annotated pairs that rank lower, which is all that A@K needs."""
        for record, sample, graph in zip(records, batch.samples, system.predict(batch), strict=True):
            graph = in_original_pixels(graph, record, sample, system.task)
            yield graph.top(LIST_LENGTH, record.relations if system.task.boxes_given else None)

    split = held_out.source.split
    graphs = map_images(cfg, system, held_out.source, runtime, best_pairs)
    evaluator = held_out.evaluator() if rank() == 0 else None
    write = details = None
    with closing(graphs), ExitStack() as stack:
        if keep_in is not None and rank() == 0:
            write = stack.enter_context(prediction_writer(keep_in / "predictions.h5", split.vocabulary, system.task))
            details = None if system.task is Task.DETECTION else Details(split)
        for image, graph in graphs:
            if image % _IMAGES_PER_STOP_CHECK == 0 and any(gather(bool(stop))):
                raise Interrupted
            if evaluator is not None:
                evaluator.add(image, graph)
            if write is not None:
                write(str(split.ids[image]), graph.top(LIST_LENGTH))
            if details is not None:
                details.add(image, graph)
    if keep_in is not None and details is not None:
        write_json(keep_in / "details.json", details.result(), indent=None)
    return from_first_process(evaluator.result() if evaluator else {})


def in_original_pixels(graph: SceneGraph, record: ImageRecord, sample: Sample, task: Task) -> SceneGraph:
    if not all(np.isfinite(values).all() for values in (graph.boxes, graph.scores, graph.predicate_scores)):
        raise InputError(f"image {record.id}: the model's output is NaN or infinite; check its weights and DTYPE")
    return replace(
        graph, boxes=record.boxes if task.boxes_given else box_ops.rescale(graph.boxes, sample.size, record.size)
    )
