"""From the config to splits and their batches."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.scored_names import for_task, in_scored_names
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
from maskrcnn_benchmark.engine.evaluation import EvaluationSet
from maskrcnn_benchmark.evaluation.evaluator import check_evaluable
from maskrcnn_benchmark.evaluation.groups import PredicateGroups, predicate_groups
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.evaluation.widening import as_input
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot, read_zero_shot
from maskrcnn_benchmark.modeling.models.two_stage.names import check_new_names
from maskrcnn_benchmark.modeling.text_vectors import TextEncoder
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.runs.record import NOVEL
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.structures.annotations import Protocol, Ragged, Split, Task
from maskrcnn_benchmark.structures.novel import Novel
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.subsets import in_common, lacked_by, united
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


def build_evaluation_set(
    cfg: CfgNode, images: Images, stats: DatasetStats, seen: Seen, chooses: bool = False
) -> EvaluationSet:
    """Prepare a split for a model whose training set had these `stats`.

    One that `chooses` a checkpoint or an option shapes the model, so the novel names are withheld from it too.
    """
    of_model, task, novel = stats.vocabulary, schema.task_of(cfg), novel_of(cfg)
    as_read = for_task(cfg, images.split, of_model)
    scored = in_scored_names(cfg, as_read, of_model, novel, is_across=cfg.DATASETS.ACROSS and not chooses)
    given_groups = cfg.MODEL.ROI_RELATION_HEAD.LONGTAIL_PART_DICT
    if chooses and novel is not None:
        scored = withheld(scored, novel, cfg.SEED, needs_relations=task is not Task.DETECTION)
        novel, given_groups = None, ()  # those letters are for all predicates

    predicted, prepared = _names_and_input(cfg, scored, of_model, as_read)
    scored = replace(scored, protocol=prepared.split.protocol)
    matching = Matching.MANY_TO_ONE if task is Task.DETECTION else Matching(cfg.TEST.RELATION.MATCHING)
    check_evaluable(scored, task, matching)
    unscored = np.count_nonzero(scored.relations.counts == 0)
    if unscored and task is not Task.DETECTION:
        logger.info(f"{scored.name}: recall leaves out {unscored:,} of {len(scored):,} images without relations")

    marks = replace(
        marks_of_config(cfg),
        training_images=len(images.among(seen.training)),
        validation_images=len(images.among(seen.validation)),
        images_without_detections=_images_without_detections(prepared),
        novel_names_seen=novel.count_in(united(of_model, seen.names)) if novel else 0,
        names_lacking=len(lacked_by(predicted, scored.vocabulary)),
        images_left_out=len(images.whole) - len(images.split),
    )
    stats = stats.in_vocabulary(scored.vocabulary)
    listable = united(of_model if cfg.DATASETS.ACROSS else prepared.split.vocabulary, as_read.vocabulary)
    is_changed = cfg.DATASETS.NOVEL or marks.images_left_out
    return EvaluationSet(
        prepared=prepared,
        split=scored,
        stats=stats,
        task=task,
        zero_shot=_zero_shot(cfg, as_read, stats, seen, listable),
        groups=_groups(stats, given_groups),
        matching=matching,
        marks=marks,
        names=predicted,
        novel=novel,
        recorded=for_task(cfg, images.whole, of_model) if is_changed else scored,
    )


def marks_of_config(cfg: CfgNode) -> ResultMarks:
    """Those of every prediction that is made with this config."""
    if not schema.has_head(cfg):
        return ResultMarks()
    return ResultMarks(pair_shortlist=cfg.TEST.RELATION.PAIR_SHORTLIST, relation_nms=cfg.TEST.RELATION.RELATION_NMS)


def _names_and_input(
    cfg: CfgNode, scored: Split, of_model: Vocabulary, as_read: Split
) -> tuple[Vocabulary, PreparedSplit]:
    """Those of the scored names that the model can predict, and the split as it reads it."""
    names = scored.vocabulary
    if schema.takes_new_names(cfg):
        if names != of_model:  # now, and not when training has ended
            with blame(scored.name):
                check_new_names(of_model, names, TextEncoder(cfg.TEXT_ENCODER))
        return names, prepare_split(cfg, scored, names, training=False, whole=as_read)
    shared = in_common(names, of_model)
    if not shared.objects or not shared.predicates:
        kind = "predicate" if shared.objects else "class"
        raise InputError(f"{scored.name}: has no {kind} that the model has. Names must be spelt alike")
    shown = as_input(scored, of_model, schema.task_of(cfg))
    return shared, prepare_split(cfg, shown, of_model, training=False, whole=as_read)


def _images_without_detections(prepared: PreparedSplit) -> int:
    if prepared.detections is None:
        return 0
    return int(np.count_nonzero((prepared.detections.boxes.counts == 0) & (prepared.split.relations.counts > 0)))


def _zero_shot(cfg: CfgNode, as_read: Split, stats: DatasetStats, seen: Seen, listable: Vocabulary) -> ZeroShot | None:
    """The zero-shot triplets: those of the config's file, or else those that neither it nor its ancestors have seen."""
    trained_on = stats.seen_triplets.numpy()
    of_ancestors = np.setdiff1d(seen.triplets_in(stats.vocabulary), trained_on, assume_unique=True)
    if cfg.TEST.ZERO_SHOT_TRIPLETS:
        path = build_catalog(cfg).locate(cfg.TEST.ZERO_SHOT_TRIPLETS)
        has_lists = as_read.lists_objects and as_read.lists_predicates
        listed = read_zero_shot(path, as_read.vocabulary, listable, has_lists)
        return listed.in_vocabulary(stats.vocabulary).without(of_ancestors)
    if stats.is_known:
        return ZeroShot.unseen_in_training(stats.vocabulary, trained_on).without(of_ancestors)
    return None


def _groups(stats: DatasetStats, given: tuple[str, ...]) -> PredicateGroups | None:
    """The head, body and tail predicates, if the config or the training counts tell them."""
    if not stats.predicate_counts[1:].any() and not given:
        return None
    return predicate_groups(stats.vocabulary.predicates, stats.predicate_counts[1:].numpy(), "training", given)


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
