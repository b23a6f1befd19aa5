"""From the config to splits and their batches."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.common.distributed import world_size
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import AUTO
from maskrcnn_benchmark.config.plugins import ImportedOnUnpickling
from maskrcnn_benchmark.config.settings import output_folder
from maskrcnn_benchmark.data.catalog import NAMES, Catalog, short_name
from maskrcnn_benchmark.data.image_checks import check_image_files
from maskrcnn_benchmark.data.loader import PreparedSplit, TrainingBatches, Views
from maskrcnn_benchmark.data.mirroring import Flip, is_published_benchmark, read_opposites
from maskrcnn_benchmark.data.readers.detections import SplitDetections, read_detections
from maskrcnn_benchmark.data.readers.novel_names import read_novel
from maskrcnn_benchmark.data.transforms import Resize
from maskrcnn_benchmark.data.withholding import withheld
from maskrcnn_benchmark.debias.samplers.base import Sampler
from maskrcnn_benchmark.runs.record import NOVEL
from maskrcnn_benchmark.structures.annotations import Protocol, Ragged, Split, Task
from maskrcnn_benchmark.structures.novel import Novel
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.subsets import united
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def build_catalog(cfg: CfgNode, for_training: bool = False) -> Catalog:
    """The catalogue that reads data sets as the config's task needs them."""
    task = schema.task_of(cfg)
    needs_overlap = schema.has_head(cfg) and cfg.MODEL.ROI_RELATION_HEAD.REQUIRE_BOX_OVERLAP
    tests = () if cfg.DATASETS.ACROSS else cfg.DATASETS.TEST  # another data set's names are not the model's
    return Catalog(
        root=Path(cfg.DATASETS.ROOT).expanduser(),
        num_val=cfg.DATASETS.VG_VAL_IMAGES,
        keep_empty=task is Task.DETECTION,
        overlap_only=for_training and task is Task.SGDET and needs_overlap,
        opens_images=schema.reads_pixels(cfg),
        held_out=(*cfg.DATASETS.VAL, *tests) if for_training else (),
    )


def dataset_names(cfg: CfgNode, key: str) -> tuple[str, ...]:
    """The names in DATASETS.TRAIN, .VAL or .TEST, of which there must be one at least."""
    names = cfg.DATASETS[key]
    if not names:
        raise InputError(f"DATASETS.{key} is empty")
    return names


def novel_of(cfg: CfgNode) -> Novel | None:
    if not cfg.DATASETS.NOVEL:
        return None
    with blame(NOVEL):
        novel = read_novel(cfg.DATASETS.NOVEL, build_catalog(cfg).locate)
    return novel if schema.has_relations(cfg) else replace(novel, predicates=())


def without_novel(cfg: CfgNode, training: Split) -> Split:
    """What a model may learn of a training set."""
    novel = novel_of(cfg)
    if novel is None:
        return training
    with blame(training.name):
        novel.check_names(training.vocabulary.objects, training.vocabulary.predicates)
    base = withheld(training, novel, cfg.SEED, schema.has_relations(cfg))
    logger.info(
        f"{training.name}: without the novel names of {novel.name}, {len(base):,} of {len(training):,} images and "
        f"{len(base.relations.rows):,} of {len(training.relations.rows):,} relations remain"
    )
    return base


def result_folders(cfg: CfgNode, names: tuple[str, ...]) -> list[Path]:
    """The folder for the results of each test set."""
    short = [short_name(name) for name in names]
    if len(set(short)) < len(short):  # a/test.json and b/test.json
        short = [f"{Path(name).absolute().parent.name}_{stem}" for name, stem in zip(names, short, strict=True)]
    if len(set(short)) < len(short):
        raise InputError(f"the test sets {', '.join(names)} would share a folder of results; rename one")
    return [output_folder(cfg) / "inference" / folder for folder in short]


def prepare_split(
    cfg: CfgNode,
    as_read: Split,
    vocabulary: Vocabulary,
    training: bool,
    file_vocabulary: Vocabulary | None = None,
    whole: Split | None = None,
) -> PreparedSplit:
    """The split in the model's `vocabulary`, with its image files checked and its detections read.

    `file_vocabulary` numbers the detections' classes, if `as_read` is no longer numbered as its file is. `whole` is
    the split as it was, if names or images may have been taken out of it.
    """
    if not schema.has_relations(cfg) and not training:
        as_read = as_read.without_relations(vocabulary.predicates)
    split = as_read.in_vocabulary(vocabulary)
    if cfg.DATASETS.PROTOCOL:
        split = replace(split, protocol=Protocol(cfg.DATASETS.PROTOCOL))
    if schema.reads_pixels(cfg):
        check_image_files(split)
    detections = None
    if cfg.DATASETS.DETECTIONS:
        whole = whole or as_read
        detections = _detections(cfg, split, whole, file_vocabulary or whole.vocabulary)
    return PreparedSplit(split, build_resize(cfg, training), detections)


def _detections(cfg: CfgNode, split: Split, whole: Split, file_vocabulary: Vocabulary) -> SplitDetections:
    """The file is checked against the `whole` split. Only the images and the classes of `split` are kept."""
    path = build_catalog(cfg).locate(cfg.DATASETS.DETECTIONS)
    whole = whole.in_vocabulary(united(split.vocabulary, whole.vocabulary))
    detections = read_detections(path, whole, file_vocabulary, cfg.MODEL.ROI_HEADS.DETECTIONS_PER_IMG)
    return detections.only(np.isin(whole.ids, split.ids), split.vocabulary.num_objects)


def build_resize(cfg: CfgNode, training: bool) -> Resize:
    reads_pixels = schema.reads_pixels(cfg)
    keeps_size = schema.works_per_object(cfg)
    if training:
        return Resize(cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MAX_SIZE_TRAIN, reads_pixels, keeps_size=keeps_size)
    return Resize((cfg.INPUT.MIN_SIZE_TEST,), cfg.INPUT.MAX_SIZE_TEST, reads_pixels, keeps_size=keeps_size)


def annotations_to_train_on(cfg: CfgNode, split: Split) -> Ragged:
    """An image without any is left out: it is taken as unannotated."""
    return split.relations if schema.has_relations(cfg) else split.boxes


def prepare_training_split(
    cfg: CfgNode, as_read: Split, vocabulary: Vocabulary, whole: Split | None = None
) -> PreparedSplit:
    if world_size() > cfg.SOLVER.IMS_PER_BATCH:
        raise InputError(f"SOLVER.IMS_PER_BATCH {cfg.SOLVER.IMS_PER_BATCH} is less than the {world_size()} processes")
    kind = "relations" if schema.has_relations(cfg) else "boxes"
    truth = annotations_to_train_on(cfg, as_read)
    if not len(truth.rows):
        raise InputError(f"{as_read.name}: has no {kind} to train on")
    if left_out := np.count_nonzero(truth.counts == 0):
        logger.info(f"{as_read.name}: training leaves out {left_out:,} of {len(as_read):,} images without {kind}")
    return prepare_split(cfg, as_read, vocabulary, training=True, whole=whole)


def build_training_batches(cfg: CfgNode, prepared: PreparedSplit, stats: DatasetStats) -> TrainingBatches:
    rng = np.random.default_rng([cfg.SEED, *b"sampler"])
    sampler = schema.SAMPLER.part(cfg).build(stats, rng) if schema.has_relations(cfg) else Sampler(stats, rng)
    views = Views(
        flip=build_flip(cfg, prepared.split.vocabulary),
        count=cfg.INPUT.VIEWS,
        augmentation=cfg.INPUT.AUGMENTATION,
        pair_predicate=cfg.MODEL.ROI_RELATION_HEAD.PAIR_PREDICATE,
        predicate_counts=stats.predicate_counts.numpy(),
    )
    return TrainingBatches(
        prepared=prepared,
        images=np.flatnonzero(annotations_to_train_on(cfg, prepared.split).counts),
        sampler=sampler,
        batch_size=cfg.SOLVER.IMS_PER_BATCH,
        seed=cfg.SEED,
        views=views,
        plugins=ImportedOnUnpickling(cfg.PLUGINS),
    )


def build_flip(cfg: CfgNode, vocabulary: Vocabulary) -> Flip:
    """The horizontal flip. "auto" turns it on for a published benchmark, or if the config names opposites."""
    novel = novel_of(cfg)
    of_data = vocabulary if novel is None else novel.added_to(vocabulary)
    with blame("INPUT.MIRRORED_NAMES"):
        opposites = read_opposites(cfg.INPUT.MIRRORED_NAMES, of_data)
    probability = cfg.INPUT.HORIZONTAL_FLIP_PROB_TRAIN
    if probability == AUTO:
        from_catalogue = all(name in NAMES for name in cfg.DATASETS.TRAIN)
        probability = 0.5 if opposites or is_published_benchmark(of_data, from_catalogue) else 0.0
    return Flip(vocabulary, probability, opposites)
