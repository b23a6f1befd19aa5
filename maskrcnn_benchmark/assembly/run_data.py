"""All the data of a training run, read and checked before its first step."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import (
    EvaluationSet,
    build_catalog,
    build_evaluation_set,
    dataset_names,
    prepare_training_split,
    result_folders,
)
from maskrcnn_benchmark.assembly.starting_point import Start
from maskrcnn_benchmark.assembly.training_images import refuse_training_images
from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.settings import validation_metric
from maskrcnn_benchmark.data.catalog import shared_images
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.runs.record import Record
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validation:
    evaluation_set: EvaluationSet
    metric: str  # picks the best checkpoint, and drives the plateau
    record: Record


@dataclass(frozen=True)
class RunData:
    training: PreparedSplit
    whole_training: Split  # the same, unless DATASETS.OVERFIT has cut that; `stats` are of this one
    stats: DatasetStats
    names_of_start: Vocabulary  # what the rows of the starting weights stand for
    validation: Validation | None
    tests: dict[Path, EvaluationSet]  # by the folder of their results


def read_run_data(cfg: CfgNode, start: Start, with_tests: bool) -> RunData:
    """The splits, numbered as the model's classes are."""
    as_read = build_catalog(cfg, for_training=True).read_together(dataset_names(cfg, "TRAIN"))
    vocabulary = start.vocabulary(cfg, as_read)
    with blame(f"with {start.checkpoint.path}") if start.checkpoint else nullcontext():
        whole = as_read.in_vocabulary(vocabulary)
        stats = count_statistics(whole)
    few = overfitted_images(cfg, as_read)
    tests = {}
    if with_tests and few is not None:
        tests = {result_folders(cfg, ("overfit",))[0]: build_evaluation_set(cfg, few, stats)}
    elif with_tests:
        tests = _tests(cfg, as_read, stats, start)
    return RunData(
        training=prepare_training_split(cfg, as_read if few is None else few, vocabulary),
        whole_training=whole,
        stats=stats,
        names_of_start=start.names_of_weights(cfg, as_read.vocabulary),
        validation=_validation(cfg, as_read, stats, few),
        tests=tests,
    )


def overfitted_images(cfg: CfgNode, training: Split) -> Split | None:
    """The first DATASETS.OVERFIT images that have something to train on, or None if that switch is off."""
    if not cfg.DATASETS.OVERFIT:
        return None
    truth = training.relations if cfg.MODEL.RELATION_ON else training.boxes
    rows = np.flatnonzero(truth.counts)[: cfg.DATASETS.OVERFIT]
    if not len(rows):
        return None  # training is refused, with the cause
    logger.info(f"DATASETS.OVERFIT: only {len(rows):,} images of {training.name} are trained on and scored")
    return replace(training.only(rows), name=f"{len(rows):,} images of {training.name}")


def _validation(cfg: CfgNode, training: Split, stats: DatasetStats, few: Split | None) -> Validation | None:
    """`few` training images stand in for the validation set."""
    solver = cfg.SOLVER
    if not (solver.TO_VAL and (cfg.DATASETS.VAL or few is not None)):
        if solver.SCHEDULE.TYPE == "WarmupReduceLROnPlateau" and solver.MAX_ITER > solver.VAL_PERIOD:
            raise InputError(
                "the plateau schedule needs SOLVER.TO_VAL True and a DATASETS.VAL, or it would never decay"
            )
        return None
    split = build_catalog(cfg).read_together(cfg.DATASETS.VAL) if few is None else few
    evaluation_set = build_evaluation_set(cfg, split, stats)
    metric = validation_metric(schema.flatten(cfg))
    names = evaluation_set.evaluator().metric_names()
    if metric not in names:
        raise InputError(f"SOLVER.VAL_METRIC {metric} is not a metric of {split.name}.{suggestion(metric, names)}")
    if few is None and (leak := shared_images(training, split)):
        logger.warning(f"{leak}, so validation figures are too high")
    return Validation(evaluation_set, metric, records.validation_record(cfg, split))


def _tests(cfg: CfgNode, training: Split, stats: DatasetStats, start: Start) -> dict[Path, EvaluationSet]:
    splits = [build_catalog(cfg).read(name) for name in cfg.DATASETS.TEST]
    for split in splits:
        if leak := shared_images(training, split):
            raise InputError(leak)
    if start.checkpoint:
        refuse_training_images(splits, start.training_images(), start.checkpoint.path)
    evaluation_sets = [build_evaluation_set(cfg, split, stats) for split in splits]
    return dict(zip(result_folders(cfg, cfg.DATASETS.TEST), evaluation_sets, strict=True))
