"""IETrans (Zhang et al., Fine-Grained Scene Graph Generation with Data Transfer, ECCV 2022)."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.registry import Between, Share
from maskrcnn_benchmark.debias.losses.base import most_frequent
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS, FinalStage, ImageOutputs, StagedMethod, Workshop
from maskrcnn_benchmark.structures.annotations import Ragged, rows_by_key
from maskrcnn_benchmark.structures.statistics import DatasetStats

logger = logging.getLogger(__name__)


def internal_transfer(class_pairs: np.ndarray, labels: np.ndarray, scores: np.ndarray, share: float) -> np.ndarray:
    """Move relations from general predicates to specific ones. Returns their [M] new predicates.

    Each relation has a code for its two classes in `class_pairs`, its predicate in `labels`, and the first model's
    probabilities in the [M, R] `scores`. A target predicate takes that `share` of its sources' relations.
    """
    num_predicates = scores.shape[1]
    totals = np.bincount(labels, minlength=num_predicates).clip(min=1)
    new_labels = labels.copy()
    for rows in rows_by_key(class_pairs):
        group_labels = labels[rows]
        group_scores = scores[rows]
        # [R] the share of each predicate's relations that are between these two classes.
        attraction = np.bincount(group_labels, minlength=num_predicates) / totals
        # The most attractive triplet goes last, and so keeps a relation that several claim.
        for target in sorted(np.unique(group_labels), key=lambda predicate: attraction[predicate]):
            # A source is a less attractive predicate that the model prefers on the target's relations.
            summed = group_scores[group_labels == target].sum(0)
            is_source = (summed > summed[target]) & (attraction < attraction[target])
            pool = np.flatnonzero(is_source[group_labels])
            likeliest_first = pool[np.argsort(-group_scores[pool, target], kind="stable")]
            num_moved = int(share * len(pool) + 1e-9)
            new_labels[rows[likeliest_first[:num_moved]]] = target
    return new_labels


def external_candidates(logits: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[P] the best of each pair's `allowed` [P, R] predicates, and [P] the background's probability beside those."""
    restricted = np.where(allowed, logits, -np.inf)
    restricted[:, 0] = logits[:, 0]
    return restricted[:, 1:].argmax(1) + 1, _softmax(restricted)[:, 0]


def _softmax(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).softmax(1).numpy()


@dataclass(frozen=True)
class _Evidence:
    """What the two transfers need of one image's outputs."""

    scores: np.ndarray  # [M, R] foreground probabilities of the annotated relations
    candidates: np.ndarray  # [K, 3] subject, object and predicate of K relations that could be added
    background: np.ndarray  # [K] the probability that each of those is unrelated


def _evidence_of(outputs: ImageOutputs, stats: DatasetStats, frequency: tuple[Tensor, Tensor] | None) -> _Evidence:
    """Score the annotated relations, with the logits of the `frequency` table added, and propose new ones."""
    record = outputs.record
    num_predicates = stats.vocabulary.num_predicates
    relation_rows, pair_rows = outputs.annotated
    logits = outputs.logits[pair_rows]
    if frequency is not None:
        subject_labels, object_labels = record.labels[outputs.pairs[pair_rows].T]
        rows, table = frequency
        logits = logits + table[rows[subject_labels, object_labels]].numpy()
    scores = np.zeros((len(record.relations), num_predicates), np.float32)
    scores[relation_rows, 1:] = _softmax(logits[:, 1:])

    unannotated = outputs.unannotated(overlapping=True)
    allowed = _seen_predicates(record.labels[outputs.pairs[unannotated]], stats)
    has_any = allowed.any(1)
    candidate_rows = unannotated[has_any]
    predicates, background = external_candidates(outputs.logits[candidate_rows], allowed[has_any])
    return _Evidence(scores, np.column_stack([outputs.pairs[candidate_rows], predicates]), background)


def _seen_predicates(labels: np.ndarray, stats: DatasetStats) -> np.ndarray:
    """[P, R] whether the training set has each predicate between the [P, 2] subject and object labels."""
    subject_labels, object_labels = labels.T
    predicates = np.arange(stats.vocabulary.num_predicates)
    codes = stats.vocabulary.triplet_codes(subject_labels[:, None], object_labels[:, None], predicates)
    seen = stats.seen_triplets.numpy()  # sorted
    places = np.searchsorted(seen, codes).clip(max=len(seen) - 1)
    return seen[places] == codes


@STAGED_METHODS.register("ietrans", title="IETrans")
class IETrans(StagedMethod):
    """Trains on labels that a first model has moved to more specific predicates, and added to unannotated pairs.

    Args:
        internal_share: The paper's k_I: the share that a specific predicate takes of the relations of the general ones
            that it is mistaken for.
        external_share: The paper's k_E: the share of the unannotated candidate pairs that get a label, the least likely
            to be background first.
        common_predicates: No unannotated pair gets one of this many most frequent predicates.

    Details:
        - The internal transfer moves labels from general predicates to specific ones. The external transfer moves them
          from the background to rare predicates.
        - The final model trains from scratch. `LOSS.NAME median_reweight` gives the paper's "+Rwt".
        - As in the authors' code, both models train without FREQ. The FREQ of the original annotations is added to the
          first model for the internal transfer, and to the final model at test time. There it gives the general
          predicates back much of the recall that the transfer takes.
        - A head that cannot work without FREQ keeps it, with a warning. If the run's model has no FREQ, none is added.
        - The first model is trained in PredCls. A `STAGES.FIRST_MODEL` may have any head.
        - For the published method, a `STAGES.FIRST_MODEL` must have been trained with `PREDICT_USE_BIAS False`. An
          IETrans run leaves such a model in `stages/cross_entropy_no_freq`. A model with FREQ is taken as it is, with a
          warning, and both transfers then see its FREQ.
    """

    frequency = "at_test"

    def __init__(
        self,
        *,
        internal_share: Share = 0.7,
        external_share: Share = 1.0,
        common_predicates: Annotated[int, Between(0)] = 15,
    ):
        self.internal_share = internal_share
        self.external_share = external_share
        self.common_predicates = common_predicates

    def prepare(self, workshop: Workshop) -> FinalStage:
        split, stats = workshop.split, workshop.stats
        first = workshop.first_model(with_frequency=False)
        frequency = None
        if first.has_frequency:
            logger.warning("The first model has FREQ, so both transfers use it; published IETrans trains it without")
        elif workshop.has_frequency:
            frequency = stats.frequency_table()
        images = first.collect(split, partial(_evidence_of, stats=stats, frequency=frequency))

        scores = np.concatenate([image.scores for image in images])
        predicates = split.relations.rows[:, 2]
        moved = internal_transfer(split.class_pairs(), predicates, scores, self.internal_share)
        added = self._external_transfer(images, stats)
        return FinalStage(relations=split.with_predicates(moved).relations.extended(added))

    def _external_transfer(self, images: list[_Evidence], stats: DatasetStats) -> Ragged:
        """The relations to add: the candidates least likely to be background, without those of common predicates."""
        candidates = Ragged.of([image.candidates for image in images])
        background = np.concatenate([image.background for image in images])
        rank = np.argsort(background, kind="stable").argsort()
        is_likely = rank < self.external_share * len(rank)
        is_common = np.isin(candidates.rows[:, 2], most_frequent(stats, self.common_predicates))
        return candidates.where(is_likely & ~is_common)
