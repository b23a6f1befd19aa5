"""From the config to splits and their batches."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.mirroring import build_flip
from maskrcnn_benchmark.assembly.names import check_new_names, scored_names
from maskrcnn_benchmark.common.distributed import world_size
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.plugins import ImportedOnUnpickling
from maskrcnn_benchmark.data.catalog import Catalog, short_name
from maskrcnn_benchmark.data.image_checks import check_image_files
from maskrcnn_benchmark.data.loader import PreparedSplit, TrainingBatches, Views
from maskrcnn_benchmark.data.readers.detections import read_detections
from maskrcnn_benchmark.data.transforms import Resize
from maskrcnn_benchmark.debias.samplers.base import Sampler
from maskrcnn_benchmark.evaluation.evaluator import Evaluator, check_evaluable
from maskrcnn_benchmark.evaluation.groups import PredicateGroups, predicate_groups
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot, read_zero_shot
from maskrcnn_benchmark.modeling.text_vectors import TextEncoder
from maskrcnn_benchmark.structures.annotations import Protocol, Split, Task
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationSet:
    """A validation or test split, checked and ready to score."""

    prepared: PreparedSplit  # numbered as the model reads it
    split: Split  # numbered by the names that are predicted and scored, which may be a part of the model's
    stats: DatasetStats  # of the training set, for those names
    task: Task
    zero_shot: ZeroShot | None
    groups: PredicateGroups | None
    matching: Matching

    def evaluator(self) -> Evaluator:
        return Evaluator(self.split, self.task, self.zero_shot, self.groups, self.matching)


def build_catalog(cfg: CfgNode, for_training: bool = False) -> Catalog:
    """The catalogue that reads data sets as the config's task needs them."""
    task = schema.task_of(cfg)
    return Catalog(
        root=Path(cfg.DATASETS.ROOT).expanduser(),
        num_val=cfg.DATASETS.VG_VAL_IMAGES,
        keep_empty=task is Task.DETECTION,
        overlap_only=for_training and task is Task.SGDET and cfg.MODEL.ROI_RELATION_HEAD.REQUIRE_BOX_OVERLAP,
        opens_images=schema.reads_pixels(cfg),
        held_out=(*cfg.DATASETS.VAL, *cfg.DATASETS.TEST) if for_training else (),
    )


def dataset_names(cfg: CfgNode, key: str) -> tuple[str, ...]:
    """The names in DATASETS.TRAIN, .VAL or .TEST, of which there must be one at least."""
    names = cfg.DATASETS[key]
    if not names:
        raise InputError(f"DATASETS.{key} is empty")
    return names


def result_folders(cfg: CfgNode, names: tuple[str, ...]) -> list[Path]:
    """The folder for the results of each test set."""
    short = [short_name(name) for name in names]
    if len(set(short)) < len(short):  # a/test.json and b/test.json
        short = [f"{Path(name).absolute().parent.name}_{stem}" for name, stem in zip(names, short, strict=True)]
    if len(set(short)) < len(short):
        raise InputError(f"the test sets {', '.join(names)} would share a folder of results; rename one")
    return [Path(cfg.OUTPUT_DIR).expanduser() / "inference" / folder for folder in short]


def prepare_split(
    cfg: CfgNode, as_read: Split, vocabulary: Vocabulary, training: bool, file_vocabulary: Vocabulary | None = None
) -> PreparedSplit:
    """The split in the model's `vocabulary`, with its image files checked and its detections read.

    `file_vocabulary` numbers the detections' classes, if `as_read` is no longer numbered as its file is.
    """
    if not cfg.MODEL.RELATION_ON and not training:
        as_read = as_read.without_relations(vocabulary.predicates)
    split = as_read.in_vocabulary(vocabulary)
    if cfg.DATASETS.PROTOCOL:
        split = replace(split, protocol=Protocol(cfg.DATASETS.PROTOCOL))
    if schema.reads_pixels(cfg):
        check_image_files(split)
    detections = None
    if cfg.DATASETS.DETECTIONS:
        path = build_catalog(cfg).locate(cfg.DATASETS.DETECTIONS)
        limit = cfg.MODEL.ROI_HEADS.DETECTIONS_PER_IMG
        detections = read_detections(path, split, file_vocabulary or as_read.vocabulary, limit)
    return PreparedSplit(split, build_resize(cfg, training), detections)


def build_resize(cfg: CfgNode, training: bool) -> Resize:
    reads_pixels = schema.reads_pixels(cfg)
    keeps_size = schema.works_per_object(cfg)
    if training:
        return Resize(cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN, reads_pixels, keeps_size=keeps_size)
    return Resize((cfg.INPUT.MIN_SIZE_TEST,), cfg.INPUT.MAX_SIZE_TEST, reads_pixels, keeps_size=keeps_size)


def build_evaluation_set(cfg: CfgNode, as_read: Split, stats: DatasetStats) -> EvaluationSet:
    """Prepare a validation or test split for a model whose training set had these `stats`."""
    task = schema.task_of(cfg)
    check_evaluable(as_read, task)
    if task is Task.DETECTION:
        as_read = as_read.without_relations(stats.vocabulary.predicates)
    takes_new_names = schema.takes_new_names(cfg)
    names = scored_names(as_read, stats.vocabulary, takes_new_names)
    if takes_new_names and names != stats.vocabulary:  # now, and not when training has ended
        with blame(as_read.name):
            check_new_names(stats.vocabulary, names, TextEncoder(cfg.TEXT_ENCODER))
    prepared = prepare_split(cfg, as_read, names if takes_new_names else stats.vocabulary, training=False)
    scored = replace(as_read.in_vocabulary(names), protocol=prepared.split.protocol)
    matching = Matching(cfg.TEST.RELATION.MATCHING) if cfg.MODEL.RELATION_ON else Matching.MANY_TO_ONE
    check_evaluable(scored, task, matching)
    unscored = np.count_nonzero(as_read.relations.counts == 0)
    if unscored and task is not Task.DETECTION:
        logger.info(f"{as_read.name}: recall leaves out {unscored:,} of {len(as_read):,} images without relations")
    stats = stats.in_vocabulary(names)
    zero_shot = _zero_shot(cfg, as_read, stats, prepared.split.vocabulary)
    return EvaluationSet(prepared, scored, stats, task, zero_shot, _groups(cfg, stats), matching)


def _zero_shot(cfg: CfgNode, as_read: Split, stats: DatasetStats, of_model: Vocabulary) -> ZeroShot | None:
    """The zero-shot triplets: those of the config's file, or else those that training has not seen."""
    if cfg.TEST.ZERO_SHOT_TRIPLETS:
        path = build_catalog(cfg).locate(cfg.TEST.ZERO_SHOT_TRIPLETS)
        has_lists = as_read.lists_objects and as_read.lists_predicates
        return read_zero_shot(path, as_read.vocabulary, of_model, has_lists).in_vocabulary(stats.vocabulary)
    if stats.is_known:
        return ZeroShot.unseen_in_training(stats.vocabulary, stats.seen_triplets.numpy())
    return None


def _groups(cfg: CfgNode, stats: DatasetStats) -> PredicateGroups | None:
    """The head, body and tail predicates, if the config or the training counts tell them."""
    given = cfg.MODEL.ROI_RELATION_HEAD.LONGTAIL_PART_DICT
    if not stats.predicate_counts[1:].any() and not given:
        return None
    return predicate_groups(stats.vocabulary.predicates, stats.predicate_counts[1:].numpy(), "training", given)


def prepare_training_split(cfg: CfgNode, as_read: Split, vocabulary: Vocabulary) -> PreparedSplit:
    if world_size() > cfg.SOLVER.IMS_PER_BATCH:
        raise InputError(f"SOLVER.IMS_PER_BATCH {cfg.SOLVER.IMS_PER_BATCH} is less than the {world_size()} processes")
    kind = "relations" if cfg.MODEL.RELATION_ON else "boxes"
    truth = as_read.relations if cfg.MODEL.RELATION_ON else as_read.boxes
    if not len(truth.rows):
        raise InputError(f"{as_read.name}: has no {kind} to train on")
    if left_out := np.count_nonzero(truth.counts == 0):
        logger.info(f"{as_read.name}: training leaves out {left_out:,} of {len(as_read):,} images without {kind}")
    return prepare_split(cfg, as_read, vocabulary, training=True)


def build_training_batches(cfg: CfgNode, prepared: PreparedSplit, stats: DatasetStats) -> TrainingBatches:
    """The batches of a run. An image without relations is left out: it is taken as unannotated."""
    rng = np.random.default_rng([cfg.SEED, *b"sampler"])
    if cfg.MODEL.RELATION_ON:
        truth = prepared.split.relations
        sampler = schema.SAMPLER.part(cfg).build(stats, rng)
    else:
        truth = prepared.split.boxes
        sampler = Sampler(stats, rng)
    views = Views(
        flip=build_flip(cfg, prepared.split.vocabulary),
        count=cfg.INPUT.VIEWS,
        augments=cfg.INPUT.AUGMENTATION == "strong",
        pair_predicate=cfg.MODEL.ROI_RELATION_HEAD.PAIR_PREDICATE,
        predicate_counts=stats.predicate_counts.numpy(),
    )
    return TrainingBatches(
        prepared=prepared,
        images=np.flatnonzero(truth.counts),
        sampler=sampler,
        batch_size=cfg.SOLVER.IMS_PER_BATCH,
        seed=cfg.SEED,
        views=views,
        plugins=ImportedOnUnpickling(cfg.PLUGINS),
    )
