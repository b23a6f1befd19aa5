"""What there is to predict on, and under which names and task."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import prepare_split
from maskrcnn_benchmark.assembly.loader import model_vocabulary, vocabulary_without_data
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.data.readers.media_folders import Media, find_media
from maskrcnn_benchmark.data.readers.prediction_input import JsonInput, photograph_records
from maskrcnn_benchmark.data.readers.problems import split_of
from maskrcnn_benchmark.inference.prediction import WantedNames, check_finds_boxes
from maskrcnn_benchmark.modeling.narrowing import check_has_names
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
    kept_ids: frozenset[str] = frozenset()  # the images whose given objects stand in for those that the model finds
    videos: Mapping[str, Path] = field(default_factory=dict)  # by name
    failures: Sequence[str] = ()  # one for each file that cannot be read
    passed_over: str = ""  # a sentence that counts what else the folder holds

    @property
    def keeps_all_objects(self) -> bool:
        return self.split is not None and len(self.kept_ids) == len(self.split)

    def prepared(self, cfg: CfgNode) -> PreparedSplit:
        split = self.split
        assert split is not None
        if self.keeps_all_objects:
            cfg = _for_given_objects(cfg)
        prepared = prepare_split(cfg, split, split.vocabulary, training=False, file_vocabulary=self.file_vocabulary)
        return replace(prepared, resize=replace(prepared.resize, of_photographs=self.as_shown))


def read_inputs(checkpoint: Checkpoint, cfg: CfgNode, given: Path, wanted: WantedNames) -> Inputs:
    """`given` is an image, a video, a folder of them or a data set JSON."""
    if given.suffix.lower() == ".json" and not given.is_dir():
        return _listed_images(checkpoint, cfg, given, wanted)
    media = find_media(given)
    if media.videos and cfg.DATASETS.DETECTIONS:
        video = next(iter(media.videos.values()))
        raise InputError(f"{video}: a video needs a model with its own detector, and not DATASETS.DETECTIONS")
    return photographs(checkpoint, cfg, given, media, View.SHOWN, wanted)


def photographs(
    checkpoint: Checkpoint, cfg: CfgNode, given: Path, media: Media, view: View, wanted: WantedNames
) -> Inputs:
    if not given.exists():
        raise InputError(f"{given}: no such file or folder")
    passed_over = media.passed_over_sentence()
    if not media.images and not media.videos and not media.failures:
        raise InputError(sentences(f"{given}: holds no image", passed_over))
    of_weights = vocabulary_without_data(checkpoint, cfg)
    names = wanted.or_else(checkpoint.default_names or of_weights)
    reads = _input_vocabulary(cfg, of_weights, names)
    records, unreadable = photograph_records(media.images, view)
    failures = [*media.failures, *unreadable]
    _name_skipped(failures)
    if not records and not media.videos:
        report_failures(failures, passed_over)
    with blame(given):
        split = split_of(str(given), reads, records) if records else None
    return Inputs(
        of_weights,
        names,
        split,
        reads,
        as_shown=view is View.SHOWN,
        videos=media.videos,
        failures=failures,
        passed_over=passed_over,
    )


def task_for(inputs: Inputs, checkpoint: Checkpoint, cfg: CfgNode) -> Task:
    """The model's own task, or SGDet if that needs boxes and the input has none. Refuses if nothing can find them."""
    task = schema.task_of(cfg)
    if inputs.kept_ids and task is Task.SGCLS:
        return Task.PREDCLS
    if inputs.keeps_all_objects or cfg.DATASETS.DETECTIONS or (inputs.is_annotated and task.boxes_given):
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


def report_failures(failures: Sequence[str], passed_over: str) -> None:
    if failures:
        count = f"{len(failures):,} of the files could not be read"
        raise InputError(sentences(count, first_few(failures, 2, "; "), passed_over))


def sentences(*parts: str) -> str:
    return ". ".join(part for part in parts if part)


def _name_skipped(failures: Sequence[str]) -> None:
    for failure in failures:
        logger.warning(f"Skipped {failure}")


def _listed_images(checkpoint: Checkpoint, cfg: CfgNode, path: Path, wanted: WantedNames) -> Inputs:
    listed = JsonInput.read(path)
    keeps_objects = _keeps_objects(listed, schema.task_of(cfg))
    keeps_all_objects = keeps_objects and len(listed.rows_with_boxes) == len(listed.content["images"])
    needs_pixels = schema.reads_pixels(_for_given_objects(cfg) if keeps_all_objects else cfg)
    listed, failures = listed.without_unreadable(needs_pixels)
    _name_skipped(failures)
    if not listed.content["images"]:
        report_failures(failures, "")

    objects, predicates = listed.lists.objects, listed.lists.predicates
    if checkpoint.run is None and objects and predicates:  # another framework's file has no names
        of_weights = model_vocabulary(checkpoint, listed.lists, schema.has_relations(cfg))
    else:
        of_weights = vocabulary_without_data(checkpoint, cfg)
    if predicates and not schema.has_relations(cfg):
        of_weights = Vocabulary(of_weights.objects, predicates)
    file_vocabulary = Vocabulary(objects or of_weights.objects, predicates or of_weights.predicates)

    task = Task.PREDCLS if keeps_objects else schema.task_of(cfg)  # it says which fields are read
    default = checkpoint.default_names or of_weights
    if task is Task.PREDCLS and not objects and schema.takes_new_names(cfg):
        default = replace(default, objects=(*default.objects, *listed.names_beyond(default.objects)))
    names = wanted.or_else(Vocabulary(objects or default.objects, predicates or default.predicates))
    has_others = absent_names(objects, of_weights.objects) or absent_names(predicates, of_weights.predicates)
    if has_others and not schema.takes_new_names(cfg):
        logger.warning(f"{path} has other classes than the model, so the labels are those of classes.json")
        names = wanted.or_else(default)
    split = listed.split(_input_vocabulary(cfg, of_weights, names), names, task)
    if task is Task.PREDCLS:  # every given label must have a number in the output
        replace(split, lists_objects=False, lists_predicates=False).in_vocabulary(names, "those asked for")

    kept_ids = frozenset(split.ids[listed.rows_with_boxes].tolist() if keeps_objects else ())
    if kept_ids:
        instead = " in place of DATASETS.DETECTIONS" if cfg.DATASETS.DETECTIONS else ""
        logger.info(f"The given boxes and labels of {len(kept_ids):,} of the {len(split):,} images are kept{instead}")
    return Inputs(
        of_weights,
        names,
        split,
        file_vocabulary,
        is_annotated=listed.has("boxes") and not keeps_objects,
        as_shown=not listed.has("relations") and all(record.annotated_as is View.SHOWN for record in split),
        kept_ids=kept_ids,
        failures=failures,
    )


def _keeps_objects(listed: JsonInput, task: Task) -> bool:
    """Whether the file's boxes and labels stand in for those that a model of this task would find.

    In a file with relations they are the answers of a test, which the model must not see.
    """
    if task is Task.SGDET and not listed.has("boxes"):
        listed.warn_of_misspelt_boxes()
    if task is Task.PREDCLS or not listed.has("boxes"):
        return False
    if task is not Task.DETECTION and listed.has("labels") and not listed.has("relations"):
        return True
    if task is Task.DETECTION:
        logger.warning(f"{listed.path}: its boxes are not used, since the model is a detector")
    elif listed.has("relations"):
        found = "labels" if task is Task.SGCLS else "boxes and labels"
        logger.warning(
            f"{listed.path} has relations, so it is a test: the model finds its own {found}. "
            "To keep the given ones, leave out 'relations'"
        )
    elif task is Task.SGDET:
        logger.warning(f"{listed.path}: its boxes are not used. To keep them, give their 'labels' too")
    return False


def _for_given_objects(cfg: CfgNode) -> CfgNode:
    """The config by which the input is read when no object has to be found."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.ROI_RELATION_HEAD.USE_GT_BOX = True
    cfg.DATASETS.DETECTIONS = ""
    return cfg


def _input_vocabulary(cfg: CfgNode, of_weights: Vocabulary, names: Vocabulary) -> Vocabulary:
    if schema.takes_new_names(cfg):
        return names
    check_has_names(of_weights, names)
    return of_weights
