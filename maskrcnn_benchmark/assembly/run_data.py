"""All the data of a training run, read and checked before its first step."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import (
    annotations_to_train_on,
    build_catalog,
    dataset_names,
    prepare_training_split,
    result_folders,
    without_novel,
)
from maskrcnn_benchmark.assembly.evaluation_sets import build_evaluation_set
from maskrcnn_benchmark.assembly.loader import (
    CHOSEN_ON_TRAINING_IMAGES,
    detector_classes,
    refuse_testing_on_seen,
    refuse_validating_on_seen,
    seen_by,
)
from maskrcnn_benchmark.assembly.start import Start, first_model
from maskrcnn_benchmark.assembly.unseen_images import unseen_part
from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.in_use import validation_metric
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine.evaluation import EvaluationSet
from maskrcnn_benchmark.engine.training import Validation
from maskrcnn_benchmark.runs.record import VALIDATION_SET, Record
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.subsets import united
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData:
    training: PreparedSplit
    stats: DatasetStats  # of the whole training set, less any novel names, also if DATASETS.OVERFIT has cut that
    names_of_start: Vocabulary  # what the rows of the starting weights stand for
    validation: Validation | None
    tests: dict[Path, EvaluationSet]  # by the folder of their results
    seen: Seen  # by the model that this run makes
    record: Record  # of a new run on this data


def read_run_data(cfg: CfgNode, start: Start, with_tests: bool) -> RunData:
    """The splits, numbered as the model's classes are."""
    as_read = build_catalog(cfg, for_training=True).read_together(dataset_names(cfg, "TRAIN"))
    base = without_novel(cfg, as_read)
    vocabulary = start.vocabulary(cfg, base)
    with blame(f"with {start.checkpoint.path}") if start.checkpoint else nullcontext():
        stats = count_statistics(base.in_vocabulary(vocabulary))
    whole = as_read.in_vocabulary(united(vocabulary, as_read.vocabulary))

    catalog, few = build_catalog(cfg), overfitted_images(cfg, as_read)
    training = Images(few or as_read)
    validating = None
    if few is not None:
        validating = training if cfg.SOLVER.TO_VAL else None
        testing = {"overfit": training} if with_tests else {}
    else:
        if cfg.SOLVER.TO_VAL and cfg.DATASETS.VAL:
            validating = Images(catalog.read_together(cfg.DATASETS.VAL))
        testing = {name: Images(catalog.read(name)) for name in cfg.DATASETS.TEST if with_tests}

    # Another framework's file has no names. They are the data's, or only the base ones if its size says so.
    has_base_size = start.checkpoint is not None and detector_classes(start.checkpoint) == base.vocabulary.num_objects
    of_data = base.vocabulary if has_base_size and start.detector_only else as_read.vocabulary
    names_of_start = start.names_of_weights(cfg, of_data)
    ancestors = _ancestors(cfg, start, names_of_start)
    seen = Seen(training.marks, validating.marks) if validating else Seen(training.marks)
    for of_ancestor in ancestors.values():
        seen |= of_ancestor
    training_title = f"the training set {as_read.name}"
    if few is None:  # DATASETS.OVERFIT tests on its training images on purpose
        for name, images in testing.items():
            if cfg.DATASETS.ACROSS:
                images = testing[name] = unseen_part(cfg, images, vocabulary, seen, "this run")
            images.refuse(images.shared_with(training), training_title)
            for weights, of_ancestor in ancestors.items():
                refuse_testing_on_seen(images, of_ancestor, weights)
    if validating and few is None and not _validated_on_before(cfg, start):
        validating.refuse(validating.shared_with(training), training_title, CHOSEN_ON_TRAINING_IMAGES)
        for weights, of_ancestor in ancestors.items():
            refuse_validating_on_seen(validating, of_ancestor, weights)

    tests = [build_evaluation_set(cfg, images, stats, seen) for images in testing.values()]
    prepared = prepare_training_split(cfg, without_novel(cfg, few) if few else base, vocabulary, training.split)
    validation = _validation(cfg, validating, stats, seen)
    return RunData(
        training=prepared,
        stats=stats,
        names_of_start=names_of_start,
        validation=validation,
        tests=dict(zip(result_folders(cfg, tuple(testing)), tests, strict=True)),
        seen=seen,
        record=records.training_record(cfg, whole, validation.evaluation_set.recorded if validation else None),
    )


def overfitted_images(cfg: CfgNode, training: Split) -> Split | None:
    """The first DATASETS.OVERFIT images that have something to train on, or None if that switch is off."""
    rows = np.flatnonzero(annotations_to_train_on(cfg, training).counts)[: cfg.DATASETS.OVERFIT]
    if not len(rows):
        return None
    logger.info(f"DATASETS.OVERFIT: only {len(rows):,} images of {training.name} are trained on and scored")
    return replace(training.only(rows), name=f"{len(rows):,} images of {training.name}")


def _ancestors(cfg: CfgNode, start: Start, names_of_start: Vocabulary) -> dict[Path, Seen]:
    """What each model that shapes this run has seen: the starting weights, and a first stage that is given."""
    if start.checkpoint is not None and start.resumed is not None:
        return {start.checkpoint.path: start.resumed.origin.seen}
    ancestors = {}
    for checkpoint in filter(None, (start.checkpoint, first_model(cfg, verify=False))):
        seen = seen_by(cfg, checkpoint) if checkpoint.run else Seen(names=names_of_start)
        if checkpoint is start.checkpoint and start.detector_only:  # it has learned no predicates
            seen = Seen(seen.training, seen.validation, replace(seen.names, predicates=()))
        ancestors[checkpoint.path] = seen
    return ancestors


def _validated_on_before(cfg: CfgNode, start: Start) -> bool:
    """Whether a resumed run keeps its validation set. Its schedule may rest on that, so it is not refused now."""
    earlier = start.resumed.validated_with if start.resumed else None
    return earlier is not None and earlier.inputs[VALIDATION_SET].name == ", ".join(cfg.DATASETS.VAL)


def _validation(cfg: CfgNode, images: Images | None, stats: DatasetStats, seen: Seen) -> Validation | None:
    solver = cfg.SOLVER
    if images is None:
        if solver.SCHEDULE.TYPE == "WarmupReduceLROnPlateau" and solver.MAX_ITER > solver.VAL_PERIOD:
            raise InputError(
                "the plateau schedule needs SOLVER.TO_VAL True and a DATASETS.VAL, or it would never decay"
            )
        return None
    evaluation_set = build_evaluation_set(cfg, images, stats, seen, chooses=True)
    metric = validation_metric(schema.flatten(cfg))
    names = evaluation_set.evaluator().metric_names()
    if metric not in names:
        raise InputError(
            f"SOLVER.VAL_METRIC {metric} is not a metric of {images.split.name}.{suggestion(metric, names)}"
        )
    return Validation(evaluation_set, metric, records.validation_record(cfg, images.split))
