"""From the config to a validation or test set that is ready to score."""

import logging
from dataclasses import replace

import numpy as np
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import build_catalog, novel_of, prepare_split
from maskrcnn_benchmark.assembly.scored_names import for_task, in_scored_names
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.loader import PreparedSplit
from maskrcnn_benchmark.data.withholding import withheld
from maskrcnn_benchmark.engine.evaluation import EvaluationSet
from maskrcnn_benchmark.evaluation.evaluator import check_evaluable
from maskrcnn_benchmark.evaluation.groups import PredicateGroups, predicate_groups
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.evaluation.widening import as_input
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot, read_zero_shot
from maskrcnn_benchmark.modeling.models.two_stage.names import check_new_names
from maskrcnn_benchmark.modeling.text_vectors import TextEncoder
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.structures.annotations import Split, Task
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.subsets import in_common, lacked_by, united
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def build_evaluation_set(
    cfg: CfgNode, images: Images, stats: DatasetStats, seen: Seen, chooses: bool = False
) -> EvaluationSet:
    """Prepare a split for a model whose training set had these `stats`.

    One that `chooses` a checkpoint or an option shapes the model, so the novel names are withheld from it too.
    """
    of_model, task, novel = stats.vocabulary, schema.task_of(cfg), novel_of(cfg)
    as_read = for_task(cfg, images.split, of_model)
    is_across = cfg.DATASETS.ACROSS and not chooses
    names_as_read = as_read.vocabulary
    if is_across:
        as_read = replace(as_read, vocabulary=names_as_read.spelt_as(of_model))
    scored = in_scored_names(cfg, as_read, of_model, novel, is_across)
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
    is_changed = cfg.DATASETS.NOVEL or marks.images_left_out or as_read.vocabulary != names_as_read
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
