"""Scene-Graph-Benchmark's TEST.CUSTUM_EVAL."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.distributed import gather, rank, world_size
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.compat import custom_images
from maskrcnn_benchmark.config.settings import machine_settings
from maskrcnn_benchmark.data.readers.media_folders import Media, find_media
from maskrcnn_benchmark.data.readers.prediction_input import listed_path
from maskrcnn_benchmark.engine.runtime import start_runtime
from maskrcnn_benchmark.inference.inputs import photographs, report_failures, sentences
from maskrcnn_benchmark.inference.prediction import Setup, WantedNames
from maskrcnn_benchmark.inference.predictor import Predictor
from maskrcnn_benchmark.runs.folders import OutputFolder
from maskrcnn_benchmark.structures.annotations import ImageRecord, View
from maskrcnn_benchmark.structures.prediction import Prediction

logger = logging.getLogger(__name__)


def run_custom_prediction(checkpoint: Checkpoint, cfg: CfgNode) -> None:
    """Write the two files that Scene-Graph-Benchmark's notebook reads."""
    given = Path(cfg.TEST.CUSTUM_PATH).expanduser()
    setup = Setup.of(checkpoint, cfg, WantedNames())
    inputs = photographs(setup, given, _numbered_images(given), View.STORED)
    output = OutputFolder(Path(cfg.DETECTED_SGG_DIR).expanduser(), "custom-predictions")
    output.check_free([custom_images.PREDICTIONS, custom_images.INFO], inputs=[given])
    prepared, rows = inputs.prepared(inputs.images)
    if prepared is None:
        return report_failures(inputs.failures, inputs.passed_over)

    with start_runtime(machine_settings(cfg)) as runtime:
        sources = inputs.sources(prepared, rows[rank() :: world_size()])
        predicted_here = Predictor.of(setup, runtime).stream(sources, top_k=sys.maxsize)
        predictions = _of_all_processes((each.source.record, each.prediction) for each in predicted_here)
        if rank() == 0:
            sizes = [prepared.resize.size_of(record, cfg.INPUT.MIN_SIZE_TEST) for record in prepared.split]
            with output.replacing() as staging:
                custom_images.write_custom_files(
                    staging, replace(prepared.split, vocabulary=setup.names), predictions, sizes
                )
        for _ in predictions:  # the other processes take part too
            pass
    written = f"Wrote {custom_images.PREDICTIONS} and {custom_images.INFO} in {output.folder}"
    logger.info(sentences(written, inputs.passed_over))
    report_failures(inputs.failures, inputs.passed_over)


def _of_all_processes(local: Iterator[tuple[ImageRecord, Prediction]]) -> Iterator[tuple[ImageRecord, Prediction]]:
    """One of each process in turn, until all have run out."""
    while turn := [item for item in gather(next(local, None)) if item is not None]:
        yield from turn


def _numbered_images(given: Path) -> Media:
    """The files of a folder or of a JSON list. A video counts as an image, so that it is named as unreadable."""
    if given.is_dir():
        media = find_media(given)
        paths = [*media.images.values(), *media.videos.values()]
    else:
        listed = read_json(given)
        if not isinstance(listed, list) or not all(isinstance(file, str) for file in listed):
            raise InputError(f"{given}: TEST.CUSTUM_PATH must be a folder, or a JSON list of image paths")
        media = Media()
        paths = [Path(listed_path(file, Path())) for file in listed]
    return replace(media, images={str(number): path.absolute() for number, path in enumerate(paths)}, videos={})
