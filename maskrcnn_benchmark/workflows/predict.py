"""`sgg predict`, and Scene-Graph-Benchmark's TEST.CUSTUM_EVAL."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.build.data import prepare_split
from maskrcnn_benchmark.build.trained import model_vocabulary, vocabulary_without_data
from maskrcnn_benchmark.build.training_images import marks_of_training
from maskrcnn_benchmark.checkpoint.files import Checkpoint
from maskrcnn_benchmark.common.distributed import rank
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.output_folder import OutputFolder
from maskrcnn_benchmark.compat import custom_images
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.data.readers.images import image_files, read_image
from maskrcnn_benchmark.data.readers.prediction_input import JsonInput, photograph_records
from maskrcnn_benchmark.data.readers.problems import split_of
from maskrcnn_benchmark.data.seen_images import seen_ids
from maskrcnn_benchmark.engine.inference import result_marks
from maskrcnn_benchmark.engine.prediction import check_finds_boxes, load_for_prediction, predict_split
from maskrcnn_benchmark.engine.runtime import start_runtime
from maskrcnn_benchmark.evaluation.marks import ResultMarks
from maskrcnn_benchmark.report.prediction_files import Extras, PredictionFiles
from maskrcnn_benchmark.structures.annotations import Split, Task, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Input:
    split: Split  # in the model's vocabulary
    file_vocabulary: Vocabulary  # the file's class lists, or else the model's
    is_annotated: bool = False
    as_shown: bool = False  # they are bare photographs, which are read as a viewer shows them
    failures: list[str] = field(default_factory=list)  # one for each file that cannot be read


def run_prediction(checkpoint: Checkpoint, cfg: CfgNode, given: Path, output: Path, top_k: int, extras: Extras) -> None:
    """`given` is an image, a folder of images or a data set JSON."""
    if extras.drawn_relations and given.resolve() == (output / "pictures").resolve():
        raise InputError(f"{given}: the drawings would be put among these photographs; give another --output")
    if given.suffix.lower() == ".json" and not given.is_dir():
        images = _listed_images(checkpoint, cfg, given)
    else:
        paths = image_files(given) if given.is_dir() else [given]
        images = _photographs(checkpoint, cfg, given, paths, [path.name for path in paths], View.SHOWN)
    task = _task_for(images, checkpoint, cfg)

    # The output is numbered as the input is, if that has all the model's names.
    model_names, output_names = images.split.vocabulary, images.file_vocabulary
    if not output_names.has_names_of(model_names):
        logger.warning(f"{given} has other classes than the model, so the labels are those of classes.json")
        output_names = model_names
    files = PredictionFiles(output, images.split.in_vocabulary(output_names), extras, [given, checkpoint.path])

    with start_runtime(cfg) as runtime:
        prepared = _prepared(cfg, images)
        model = load_for_prediction(cfg, checkpoint, model_names, runtime)
        with predict_split(cfg, model, prepared, runtime, task, top_k, extras.features) as predictions:
            if rank() == 0:
                renumbered = ((record, found.translated(model_names, output_names)) for record, found in predictions)
                marks_by_id = _marks_by_id(cfg, checkpoint, images)
                files.write(renumbered, task, marks_by_id, partial(read_image, is_photograph=images.as_shown))
    logger.info(f"Predictions for {len(images.split):,} images are in {output}")
    _report(images.failures)


def run_custom_prediction(checkpoint: Checkpoint, cfg: CfgNode) -> None:
    """Write the two files that Scene-Graph-Benchmark's notebook reads."""
    given = Path(cfg.TEST.CUSTUM_PATH).expanduser()
    listed = image_files(given) if given.is_dir() else read_json(given)
    if not isinstance(listed, list) or not all(isinstance(file, str | Path) for file in listed):
        raise InputError(f"{given}: TEST.CUSTUM_PATH must be a folder, or a JSON list of image paths")
    paths = [Path(file).absolute() for file in listed]
    images = _photographs(checkpoint, cfg, given, paths, [str(number) for number in range(len(paths))], View.STORED)
    task = _task_for(images, checkpoint, cfg)
    output = OutputFolder(Path(cfg.DETECTED_SGG_DIR).expanduser(), "custom-predictions")
    output.check_free([custom_images.PREDICTIONS, custom_images.INFO], inputs=[given])

    with start_runtime(cfg) as runtime:
        prepared = _prepared(cfg, images)
        sizes = [prepared.resize.size_of(record, cfg.INPUT.MIN_SIZE_TEST) for record in images.split]
        model = load_for_prediction(cfg, checkpoint, images.split.vocabulary, runtime)
        with predict_split(cfg, model, prepared, runtime, task, sys.maxsize, with_features=False) as predictions:
            if rank() == 0:
                with output.replacing() as staging:
                    custom_images.write_custom_files(staging, images.split, predictions, sizes)
    logger.info(f"Wrote {custom_images.PREDICTIONS} and {custom_images.INFO} in {output.folder}")
    _report(images.failures)


def _listed_images(checkpoint: Checkpoint, cfg: CfgNode, path: Path) -> _Input:
    listed = JsonInput.read(path)
    objects, predicates = listed.lists.objects, listed.lists.predicates
    if checkpoint.run is None and objects and predicates:  # another framework's file has no names
        vocabulary = model_vocabulary(checkpoint, listed.lists, cfg.MODEL.RELATION_ON)
    else:
        vocabulary = vocabulary_without_data(checkpoint, cfg)
    if predicates and not cfg.MODEL.RELATION_ON:
        vocabulary = Vocabulary(vocabulary.objects, predicates)
    file_vocabulary = Vocabulary(objects or vocabulary.objects, predicates or vocabulary.predicates)
    return _Input(listed.split(vocabulary, schema.task_of(cfg)), file_vocabulary, is_annotated=listed.has_boxes)


def _photographs(
    checkpoint: Checkpoint, cfg: CfgNode, given: Path, paths: Sequence[Path], ids: Sequence[str], view: View
) -> _Input:
    if not given.exists():
        raise InputError(f"{given}: no such file or folder")
    if not paths:
        raise InputError(f"{given}: holds no image")
    records, failures = photograph_records(paths, ids, view)
    if not records:
        _report(failures)
    for failure in failures:
        logger.warning(f"Skipped {failure}")
    with blame(given):
        split = split_of(str(given), vocabulary_without_data(checkpoint, cfg), records)
    return _Input(split, split.vocabulary, as_shown=view is View.SHOWN, failures=failures)


def _task_for(images: _Input, checkpoint: Checkpoint, cfg: CfgNode) -> Task:
    """The model's own task, or SGDet if that needs boxes and the input has none. Refuses if nothing can find them."""
    task = schema.task_of(cfg)
    if cfg.DATASETS.DETECTIONS or (images.is_annotated and task.boxes_given):
        return task
    if images.is_annotated and schema.finds_boxes(cfg):
        # A data set is predicted as `sgg test` would, since its score shows what the detector is worth.
        if not checkpoint.detector_is_trained:
            logger.warning(f"The detector of {checkpoint.path} was never trained, so its boxes are random")
        return task
    remedy = "give a data set JSON that has them" if task.boxes_given else "give DATASETS.DETECTIONS"
    check_finds_boxes(cfg, checkpoint, remedy)
    if not task.boxes_given:
        return task
    logger.warning(f"The model was trained for {task}; its detector supplies the boxes and their labels")
    return Task.SGDET


def _prepared(cfg: CfgNode, images: _Input) -> PreparedSplit:
    split = images.split
    prepared = prepare_split(cfg, split, split.vocabulary, training=False, file_vocabulary=images.file_vocabulary)
    return replace(prepared, resize=replace(prepared.resize, of_photographs=images.as_shown))


def _marks_by_id(cfg: CfgNode, checkpoint: Checkpoint, images: _Input) -> dict[str, ResultMarks]:
    """The marks of each image's prediction, which `sgg score` carries into its result."""
    marks_by_id = dict.fromkeys(images.split.ids.tolist(), result_marks(cfg, training_images=0))
    # Unless the checkpoint knows its images, the training set must be read. That is too slow for a few photographs.
    knows_its_images = checkpoint.run is not None and checkpoint.run.origin.training_images is not None
    if knows_its_images or images.is_annotated:
        for image_id in seen_ids(images.split, marks_of_training(cfg, checkpoint)):
            marks_by_id[image_id] = result_marks(cfg, training_images=1)
    return marks_by_id


def _report(failures: list[str]) -> None:
    if failures:
        raise InputError(f"{len(failures):,} of the files could not be read. {first_few(failures, 2, '; ')}")
