"""What there is to predict on, and under which names and task."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.build.data import prepare_split
from maskrcnn_benchmark.build.names import check_has_names
from maskrcnn_benchmark.build.trained import model_vocabulary, vocabulary_without_data
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.data.readers.images import image_files
from maskrcnn_benchmark.data.readers.prediction_input import JsonInput, photograph_records
from maskrcnn_benchmark.data.readers.problems import split_of
from maskrcnn_benchmark.data.readers.videos import is_video
from maskrcnn_benchmark.engine.prediction import WantedNames, check_finds_boxes
from maskrcnn_benchmark.structures.annotations import Split, Task, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    of_weights: Vocabulary  # the names that the model was trained with
    names: Vocabulary  # those that it is to predict, which number the output
    split: Split | None  # the images, numbered as the model reads them; None if there are only videos
    file_vocabulary: Vocabulary  # the file's class lists, or else the model's
    is_annotated: bool = False
    as_shown: bool = False  # they are bare photographs, which are read as a viewer shows them
    videos: Sequence[Path] = ()
    failures: list[str] = field(default_factory=list)  # one for each file that cannot be read

    def prepared(self, cfg: CfgNode) -> PreparedSplit:
        split = self.split
        assert split is not None
        prepared = prepare_split(cfg, split, split.vocabulary, training=False, file_vocabulary=self.file_vocabulary)
        return replace(prepared, resize=replace(prepared.resize, of_photographs=self.as_shown))


def read_inputs(checkpoint: Checkpoint, cfg: CfgNode, given: Path, wanted: WantedNames) -> Inputs:
    """`given` is an image, a video, a folder of them or a data set JSON."""
    if given.suffix.lower() == ".json" and not given.is_dir():
        return _listed_images(checkpoint, cfg, given, wanted)
    paths = image_files(given) if given.is_dir() else [given]
    videos = [path for path in paths if is_video(path)]
    images = [path for path in paths if not is_video(path)]
    if videos and cfg.DATASETS.DETECTIONS:
        raise InputError(f"{videos[0]}: a video needs a model with its own detector, and not DATASETS.DETECTIONS")
    return photographs(checkpoint, cfg, given, images, [path.name for path in images], View.SHOWN, wanted, videos)


def photographs(
    checkpoint: Checkpoint,
    cfg: CfgNode,
    given: Path,
    paths: Sequence[Path],
    ids: Sequence[str],
    view: View,
    wanted: WantedNames,
    videos: Sequence[Path] = (),
) -> Inputs:
    if not given.exists():
        raise InputError(f"{given}: no such file or folder")
    if not paths and not videos:
        raise InputError(f"{given}: holds no image")
    of_weights = vocabulary_without_data(checkpoint, cfg)
    names = wanted.or_else(checkpoint.default_names or of_weights)
    reads = _input_vocabulary(cfg, of_weights, names)
    records, failures = photograph_records(paths, ids, view)
    if not records and not videos:
        report_failures(failures)
    for failure in failures:
        logger.warning(f"Skipped {failure}")
    with blame(given):
        split = split_of(str(given), reads, records) if records else None
    return Inputs(of_weights, names, split, reads, as_shown=view is View.SHOWN, videos=videos, failures=failures)


def task_for(inputs: Inputs, checkpoint: Checkpoint, cfg: CfgNode) -> Task:
    """The model's own task, or SGDet if that needs boxes and the input has none. Refuses if nothing can find them."""
    task = schema.task_of(cfg)
    if cfg.DATASETS.DETECTIONS or (inputs.is_annotated and task.boxes_given):
        return task
    if inputs.is_annotated and schema.finds_boxes(cfg):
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


def report_failures(failures: list[str]) -> None:
    if failures:
        raise InputError(f"{len(failures):,} of the files could not be read. {first_few(failures, 2, '; ')}")


def _listed_images(checkpoint: Checkpoint, cfg: CfgNode, path: Path, wanted: WantedNames) -> Inputs:
    listed = JsonInput.read(path)
    objects, predicates = listed.lists.objects, listed.lists.predicates
    if checkpoint.run is None and objects and predicates:  # another framework's file has no names
        of_weights = model_vocabulary(checkpoint, listed.lists, cfg.MODEL.RELATION_ON)
    else:
        of_weights = vocabulary_without_data(checkpoint, cfg)
    if predicates and not cfg.MODEL.RELATION_ON:
        of_weights = Vocabulary(of_weights.objects, predicates)
    default = checkpoint.default_names or of_weights
    file_vocabulary = Vocabulary(objects or of_weights.objects, predicates or of_weights.predicates)

    names = wanted.or_else(Vocabulary(objects or default.objects, predicates or default.predicates))
    has_others = absent_names(objects, of_weights.objects) or absent_names(predicates, of_weights.predicates)
    if has_others and not schema.takes_new_names(cfg):
        logger.warning(f"{path} has other classes than the model, so the labels are those of classes.json")
        names = wanted.or_else(default)
    task = schema.task_of(cfg)
    split = listed.split(_input_vocabulary(cfg, of_weights, names), task)
    if task is Task.PREDCLS:  # every given label must have a number in the output
        replace(split, lists_objects=False, lists_predicates=False).in_vocabulary(names, "those asked for")
    return Inputs(of_weights, names, split, file_vocabulary, is_annotated=listed.has_boxes)


def _input_vocabulary(cfg: CfgNode, of_weights: Vocabulary, names: Vocabulary) -> Vocabulary:
    if schema.takes_new_names(cfg):
        return names
    check_has_names(of_weights, names)
    return of_weights
