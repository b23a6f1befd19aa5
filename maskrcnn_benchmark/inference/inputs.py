"""What there is to predict on, and under which task."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import build_resize, prepare_split
from maskrcnn_benchmark.common.digests import arrays_digest, data_digest
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.image_checks import read_headers
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.data.readers.media_folders import Media, find_media
from maskrcnn_benchmark.data.readers.prediction_input import JsonInput, photograph_records
from maskrcnn_benchmark.data.readers.problems import split_of
from maskrcnn_benchmark.data.readers.videos import Frame, read_frames
from maskrcnn_benchmark.data.transforms import Resize
from maskrcnn_benchmark.inference.prediction import Setup, WantedNames
from maskrcnn_benchmark.runs.image_digests import image_digests
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task, View
from maskrcnn_benchmark.structures.batch import Sample
from maskrcnn_benchmark.structures.calibration import Calibration
from maskrcnn_benchmark.structures.prediction import Detections
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """One image or frame to predict on, with what is given of its objects."""

    record: ImageRecord
    task: Task
    resize: Resize
    image: Image.Image | None = None  # stands in for the record's file
    detections: Detections | None = None  # another detector's
    scores: np.ndarray | None = None  # [N] with these, the model keeps the record's boxes and labels
    frame: Frame | None = None  # of a video, whose image this is

    def calibration(self, setup: Setup) -> Calibration:
        calibration = setup.calibrations[self.task]
        return calibration if self.scores is None else calibration.for_given_objects()

    def sample(self) -> Sample:
        sample = self.resize(self.record, self.detections, self.resize.min_sizes[0], self.image)
        if self.scores is None:
            return sample
        detections = None if self.task.boxes_given else Detections(sample.boxes, sample.labels, self.scores)
        return replace(sample, detections=detections, given_scores=self.scores)


@dataclass(frozen=True)
class Inputs:
    """Images and videos. No pixels are read until some of them are asked for."""

    setup: Setup
    path: Path  # what the user gave
    task: Task  # that the model runs
    images: Mapping[str, str | Path]  # the file of each id
    videos: Mapping[str, Path] = field(default_factory=dict)  # by name
    view: View = View.SHOWN  # SHOWN if all are bare photographs, which are read as a viewer shows them
    split: Split | None = None  # a JSON file's images, numbered as the model reads them
    file_vocabulary: Vocabulary | None = None  # its class lists
    has_boxes: bool = False
    kept_ids: frozenset[str] = frozenset()  # the images whose given objects stand in for those that the model finds
    failures: list[str] = field(default_factory=list)  # it gains one for each file that cannot be read
    passed_over: str = ""  # a sentence that counts what else the folder holds

    def contents(self) -> dict[str, str]:
        """For each image and video, a digest of all that the model is given of it."""
        files = {**self.images, **self.videos}
        contents = dict(zip(files, image_digests([str(file) for file in files.values()]), strict=True))
        for record in self.split or ():
            given = [record.size, record.annotated_as, self.view, record.id in self.kept_ids]
            contents[record.id] = data_digest(
                [contents[record.id], given, arrays_digest([record.boxes, record.labels])]
            )
        return contents

    def prepared(self, ids: Collection[str]) -> tuple[PreparedSplit | None, list[int]]:
        """A split that has those of these images that can be read, and their rows in it."""
        cfg = _for_given_objects(self.setup.cfg) if len(self.kept_ids) == len(self.images) else self.setup.cfg
        wanted = set(ids)
        # A file of detections is checked against all the images.
        needed = [name for name in self.images if name in wanted or (wanted and cfg.DATASETS.DETECTIONS)]
        split = self._readable(needed, schema.reads_pixels(cfg))
        if split is None:
            return None, []
        prepared = prepare_split(cfg, split, split.vocabulary, training=False, file_vocabulary=self.file_vocabulary)
        prepared = replace(prepared, resize=replace(prepared.resize, of_photographs=self.view is View.SHOWN))
        return prepared, [row for row, name in enumerate(split.ids.tolist()) if name in wanted]

    def sources(self, prepared: PreparedSplit | None, rows: Sequence[int]) -> Iterator[Source]:
        for row in rows:
            assert prepared is not None
            record = prepared.split[row]
            scores = np.ones(len(record.labels), np.float32) if record.id in self.kept_ids else None
            yield Source(record, self.task, prepared.resize, detections=prepared.detections_of(row), scores=scores)

    def frames(self, video: str, per_second: float) -> Iterator[Source]:
        """Those of a video's frames that can be read."""
        resize = build_resize(self.setup.cfg, training=False)
        try:
            for frame in read_frames(self.videos[video], per_second):
                record = ImageRecord.without_annotations(f"{video}@{frame.seconds:.3f}", frame.image.size)
                yield Source(record, self.task, resize, frame.image, frame=frame)
        except InputError as error:
            logger.warning(str(error))
            self.failures.append(str(error))

    def _readable(self, ids: Sequence[str], needs_pixels: bool) -> Split | None:
        if self.split is None:
            records, failures = photograph_records({name: Path(self.images[name]) for name in ids}, self.view)
            self.failures.extend(_named(failures))
            with blame(self.path):
                return split_of(str(self.path), self.setup.input_names, records) if records else None
        decoded = [name for name in ids if needs_pixels and self.images[name]]
        headers = zip(decoded, read_headers([str(self.images[name]) for name in decoded], decode=True), strict=True)
        damaged = {name: str(header) for name, header in headers if isinstance(header, InputError)}
        self.failures.extend(_named(list(damaged.values())))
        rows = np.flatnonzero(np.isin(self.split.ids, [name for name in ids if name not in damaged]))
        return self.split.only(rows) if len(rows) else None


def read_inputs(setup: Setup, path: Path, listed: JsonInput | None) -> Inputs:
    """`path` is an image, a video, a folder of them, or the file that is `listed`."""
    return _listed_images(setup, listed) if listed else photographs(setup, path, find_media(path), View.SHOWN)


def photographs(setup: Setup, path: Path, media: Media, view: View) -> Inputs:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    passed_over = media.passed_over_sentence()
    if not media.images and not media.videos and not media.failures:
        raise InputError(sentences(f"{path}: holds no image", passed_over))
    if path in media.images.values():  # a lone file that cannot be read is refused first, and leaves no output folder
        report_failures(photograph_records(media.images, view)[1], "")
    if media.videos and setup.cfg.DATASETS.DETECTIONS:
        video = next(iter(media.videos.values()))
        raise InputError(f"{video}: a video needs a model with its own detector, and not DATASETS.DETECTIONS")
    task, failures = _task_for(setup, has_boxes=False), _named(media.failures)
    return Inputs(setup, path, task, media.images, media.videos, view, failures=failures, passed_over=passed_over)


def report_failures(failures: Sequence[str], passed_over: str) -> None:
    if failures:
        count = f"{len(failures):,} of the files could not be read"
        raise InputError(sentences(count, first_few(failures, 2, "; "), passed_over))


def sentences(*parts: str) -> str:
    return ". ".join(part for part in parts if part)


def _named(failures: list[str]) -> list[str]:
    for failure in failures:
        logger.warning(f"Skipped {failure}")
    return failures


def _listed_images(setup: Setup, listed: JsonInput) -> Inputs:
    cfg, own_task = setup.cfg, schema.task_of(setup.cfg)
    task_read = listed.task_read(own_task)
    listed.warn_of_unused_boxes(task_read)
    keeps_objects = task_read is not own_task
    keeps_all_objects = keeps_objects and len(listed.rows_with_boxes) == len(listed.content["images"])
    listed, failures = listed.without_unreadable(
        schema.reads_pixels(_for_given_objects(cfg) if keeps_all_objects else cfg)
    )
    _named(failures)
    if not listed.content["images"]:
        report_failures(failures, "")
    split = listed.split(setup.input_names, setup.names, task_read)
    if task_read is Task.PREDCLS:  # every given label must have a number in the output
        replace(split, lists_objects=False, lists_predicates=False).in_vocabulary(setup.names, "those asked for")

    kept_ids = frozenset(split.ids[listed.rows_with_boxes].tolist() if keeps_objects else ())
    if kept_ids:
        instead = " in place of DATASETS.DETECTIONS" if cfg.DATASETS.DETECTIONS else ""
        logger.info(f"The given boxes and labels of {len(kept_ids):,} of the {len(split):,} images are kept{instead}")
    if kept_ids and own_task is Task.SGCLS:
        task = Task.PREDCLS
    else:
        task = own_task if len(kept_ids) == len(split) else _task_for(setup, listed.has("boxes") and not keeps_objects)
    are_bare = not listed.has("relations") and all(record.annotated_as is View.SHOWN for record in split)
    return Inputs(
        setup,
        listed.path,
        task,
        images=dict(zip(split.ids.tolist(), split.file_names(), strict=True)),
        view=View.SHOWN if are_bare else View.UNSTATED,
        split=split,
        file_vocabulary=WantedNames(listed.lists.objects, listed.lists.predicates).or_else(setup.of_weights),
        has_boxes=listed.has("boxes"),
        kept_ids=kept_ids,
        failures=failures,
    )


def _task_for(setup: Setup, has_boxes: bool) -> Task:
    """The model's own task, or SGDet if that needs boxes and the input has none. Refuses if nothing can find them."""
    cfg, task = setup.cfg, schema.task_of(setup.cfg)
    if cfg.DATASETS.DETECTIONS or (has_boxes and task.boxes_given):
        return task
    if has_boxes and schema.finds_boxes(cfg):
        # A data set is predicted as `sgg test` would, since its score shows what the detector is worth.
        if not setup.checkpoint.detector_is_trained:
            logger.warning(f"The detector of {setup.checkpoint.path} was never trained, so its boxes are random")
        return task
    setup.check_finds_boxes("give a data set JSON that has them" if task.boxes_given else "give DATASETS.DETECTIONS")
    if not task.boxes_given:
        return task
    logger.warning(
        f"The model is set to {task}, but the input has no boxes; its detector supplies the boxes and labels"
    )
    return Task.SGDET


def _for_given_objects(cfg: CfgNode) -> CfgNode:
    """The config by which the input is read when no object has to be found."""
    cfg = cfg.clone()
    cfg.defrost()
    cfg.MODEL.ROI_RELATION_HEAD.USE_GT_BOX = True
    cfg.DATASETS.DETECTIONS = ""
    return cfg
