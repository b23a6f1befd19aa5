"""Scene-Graph-Benchmark's TEST.CUSTUM_EVAL."""

import logging
import sys
from dataclasses import replace
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.distributed import rank
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.compat import custom_images
from maskrcnn_benchmark.config.settings import machine_settings
from maskrcnn_benchmark.data.readers.media_folders import Media, find_media
from maskrcnn_benchmark.data.readers.prediction_input import listed_path
from maskrcnn_benchmark.engine.runtime import start_runtime
from maskrcnn_benchmark.inference.prediction import WantedNames, load_for_prediction, predict_split
from maskrcnn_benchmark.runs.folders import OutputFolder
from maskrcnn_benchmark.structures.annotations import View
from maskrcnn_benchmark.workflows.predict.inputs import photographs, report_failures, sentences, task_for

logger = logging.getLogger(__name__)


def run_custom_prediction(checkpoint: Checkpoint, cfg: CfgNode) -> None:
    """Write the two files that Scene-Graph-Benchmark's notebook reads."""
    given = Path(cfg.TEST.CUSTUM_PATH).expanduser()
    inputs = photographs(checkpoint, cfg, given, _numbered_images(given), View.STORED, WantedNames())
    task = task_for(inputs, checkpoint, cfg)
    output = OutputFolder(Path(cfg.DETECTED_SGG_DIR).expanduser(), "custom-predictions")
    output.check_free([custom_images.PREDICTIONS, custom_images.INFO], inputs=[given])

    with start_runtime(machine_settings(cfg)) as runtime:
        prepared = inputs.prepared(cfg)
        split = prepared.split
        sizes = [prepared.resize.size_of(record, cfg.INPUT.MIN_SIZE_TEST) for record in split]
        model = load_for_prediction(cfg, checkpoint, inputs.of_weights, split.vocabulary, runtime)
        with predict_split(model, prepared, task, sys.maxsize, with_features=False) as predictions:
            if rank() == 0:
                with output.replacing() as staging:
                    custom_images.write_custom_files(staging, split, predictions, sizes)
    written = f"Wrote {custom_images.PREDICTIONS} and {custom_images.INFO} in {output.folder}"
    logger.info(sentences(written, inputs.passed_over))
    report_failures(inputs.failures, inputs.passed_over)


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
