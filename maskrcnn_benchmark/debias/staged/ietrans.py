"""IETrans (Zhang et al., Fine-Grained Scene Graph Generation with Data Transfer, ECCV 2022).

A first model moves training labels from general predicates to specific ones (internal transfer), and from the
background to rare ones (external transfer). The final model trains from scratch on the result.
"""

import logging
from typing import Annotated

import numpy as np
import torch

from maskrcnn_benchmark.common.registry import Between, Share
from maskrcnn_benchmark.debias.staged.base import (
    STAGED_METHODS,
    FinalStage,
    ImageOutputs,
    StagedMethod,
    Workshop,
    most_frequent,
)
from maskrcnn_benchmark.structures.annotations import Ragged, rows_by_key

logger = logging.getLogger(__name__)


def internal_transfer(class_pairs: np.ndarray, labels: np.ndarray, scores: np.ndarray, share: float) -> np.ndarray:
    """[M] new predicates, from each relation's pair of classes, its predicate and its [M, R] probabilities."""
    totals = np.bincount(labels, minlength=scores.shape[1]).clip(min=1)
    new_labels = labels.copy()
    for rows in rows_by_key(class_pairs):
        own, own_scores = labels[rows], scores[rows]
        attraction = np.bincount(own, minlength=len(totals)) / totals
        # The most attractive triplet goes last, and so keeps a relation that several claim.
        for target in sorted(np.unique(own), key=lambda predicate: attraction[predicate]):
            summed = own_scores[own == target].sum(0)
            is_source = (summed > summed[target]) & (attraction < attraction[target])
            pool = np.flatnonzero(is_source[own])
            best = np.argsort(-own_scores[pool, target], kind="stable")[: int(share * len(pool) + 1e-9)]
            new_labels[rows[pool[best]]] = target
    return new_labels


def external_candidates(logits: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[p] the best of each pair's `allowed` [p, R] predicates, and the background's probability beside those."""
    restricted = np.where(allowed, logits, -np.inf)
    restricted[:, 0] = logits[:, 0]
    return restricted[:, 1:].argmax(1) + 1, _softmax(restricted)[:, 0]


def _softmax(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).softmax(1).numpy()


@STAGED_METHODS.register("ietrans", title="IETrans")
class IETrans(StagedMethod):
    """The shares are the paper's k_I and k_E. No pair leaves the background for the `common_predicates`.

    As in the authors' code, both models train without FREQ. That of the original annotations is added to the first
    for the internal transfer, and to the final one at test time, where it gives back to the general predicates much
    of the recall that the transfer takes.
    """

    frequency = "at_test"

    def __init__(
        self,
        *,
        internal_share: Share = 0.7,
        external_share: Share = 1.0,
        common_predicates: Annotated[int, Between(0)] = 15,
    ):
        self.internal_share, self.external_share = internal_share, external_share
        self.common_predicates = common_predicates

    def prepare(self, workshop: Workshop) -> FinalStage:
        split, vocabulary, seen = workshop.split, workshop.stats.vocabulary, workshop.stats.seen_triplets.numpy()
        first = workshop.first_model(with_frequency=False)
        frequency = None  # [C, C, R]
        if first.has_frequency:
            logger.warning("The first model has FREQ, so both transfers use it; published IETrans trains it without")
        elif workshop.has_frequency:
            frequency = workshop.stats.frequency_logits().numpy()

        def keep(outputs: ImageOutputs) -> tuple[np.ndarray, ...]:
            record, (relations, rows) = outputs.record, outputs.annotated
            logits = outputs.logits[rows]
            if frequency is not None:
                subjects, objects = record.labels[outputs.pairs[rows].T]
                logits = logits + frequency[subjects, objects]
            scores = np.zeros((len(record.relations), vocabulary.num_predicates), np.float32)
            scores[relations, 1:] = _softmax(logits[:, 1:])

            rows = outputs.unannotated(overlapping=True)
            subjects, objects = record.labels[outputs.pairs[rows].T][..., None]
            codes = vocabulary.triplet_codes(subjects, objects, np.arange(vocabulary.num_predicates))
            allowed = seen[np.searchsorted(seen, codes).clip(max=len(seen) - 1)] == codes
            rows, allowed = rows[allowed.any(1)], allowed[allowed.any(1)]
            predicates, background = external_candidates(outputs.logits[rows], allowed)
            return scores, np.column_stack([outputs.pairs[rows], predicates]), background

        scores, proposed, background = zip(*first.collect(split, keep), strict=True)
        moved = internal_transfer(
            split.class_pairs(), split.relations.rows[:, 2], np.concatenate(scores), self.internal_share
        )
        candidates = Ragged.of(proposed)
        place = np.argsort(np.concatenate(background), kind="stable").argsort()
        is_common = np.isin(candidates.rows[:, 2], most_frequent(workshop.stats, self.common_predicates))
        added = candidates.where((place < self.external_share * len(place)) & ~is_common)
        return FinalStage(split.with_predicates(moved).relations.extended(added))
