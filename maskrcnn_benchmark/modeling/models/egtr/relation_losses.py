"""The losses of EGTR's relation extractor. An *entry* is a subject query, an object query and a predicate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.distributed import global_mean
from maskrcnn_benchmark.debias.losses.base import PairWeighted, count_and_total
from maskrcnn_benchmark.modeling.models.egtr.matching import Match
from maskrcnn_benchmark.structures.batch import IGNORED, Batch
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats


@dataclass(frozen=True)
class Sampling:
    """How many entries without a relation an image adds for each relation that it has. 0 takes all that there are."""

    negatives: int  # both of their queries are matched
    non_matching: int  # one at least is not
    draws_non_matching: bool  # at random. Otherwise those with the highest logits are taken, as negatives are


def relation_loss(
    logits: Tensor,
    relations: Sequence[np.ndarray],
    found: Sequence[Match],
    sampling: Sampling,
    least_uncertainty: float,
    weights: Sequence[Tensor] | None = None,
) -> Tensor:
    """The mean over the sampled entries of all images, of the [B, N, N, R - 1] logits.

    Each image has [M, 3] `matched_relations`, and may have a weight for each of them that is not ignored.
    """
    _, num_queries, _, num_predicates = logits.shape
    errors = []
    for image, (rows, match) in enumerate(zip(relations, found, strict=True)):
        subjects, objects, predicates = rows[rows[:, 2] != IGNORED].T
        pairs = match.queries[subjects] * num_queries + match.queries[objects]
        positives = to_device(pairs * num_predicates + predicates - 1, logits.device)
        # A relation is only as sure as the detections of its two objects.
        certainty = (1 - match.uncertainty(least_uncertainty)).astype(np.float32)
        targets = to_device(certainty[subjects] * certainty[objects], logits.device)

        entries = logits[image].flatten()
        others = _others(entries.detach(), positives, rows, match, num_queries, sampling)
        sampled = entries[torch.cat([positives, others])]
        padding = (0, len(others))
        weight = None if weights is None else F.pad(weights[image], padding, value=1)
        errors.append(F.binary_cross_entropy_with_logits(sampled, F.pad(targets, padding), weight, reduction="none"))
    return global_mean(torch.cat(errors))


def connectivity_loss(logits: Tensor, relations: Sequence[np.ndarray], found: Sequence[Match]) -> Tensor:
    """The mean over all pairs of the [B, N, N] logits."""
    is_related = np.zeros(logits.shape, np.float32)
    for image, (rows, match) in enumerate(zip(relations, found, strict=True)):
        is_related[image, match.queries[rows[:, 0]], match.queries[rows[:, 1]]] = 1
    return global_mean(
        F.binary_cross_entropy_with_logits(logits, to_device(is_related, logits.device), reduction="none")
    )


def matched_relations(relations: np.ndarray, match: Match) -> np.ndarray:
    """[M, 3] an image's distinct relations whose two objects have a query."""
    return np.unique(relations[(match.queries[relations[:, :2]] >= 0).all(1)], axis=0).astype(np.int64)


def _others(
    entries: Tensor, positives: Tensor, relations: np.ndarray, match: Match, num_queries: int, sampling: Sampling
) -> Tensor:
    """[K] the sampled ones of an image's flat `entries` that are no relation. The host knows each pool's size."""
    is_matched = np.isin(np.arange(num_queries), match.queries)
    both_matched = is_matched[:, None] & is_matched  # [N, N]
    has_negatives = both_matched.copy()
    ignored = match.queries[relations[relations[:, 2] == IGNORED, :2]]
    has_negatives[ignored[:, 0], ignored[:, 1]] = False
    subjects, objects = match.queries[relations[:, :2]].T

    num_predicates = len(entries) // num_queries**2
    merits = entries.index_fill(0, positives, -torch.inf).view(-1, num_predicates)  # [N x N, R - 1]
    pools = [
        (has_negatives, sampling.negatives, int(has_negatives[subjects, objects].sum()), False),
        (~both_matched, sampling.non_matching, 0, sampling.draws_non_matching),
    ]
    chosen = []
    for is_in_pool, per_relation, num_positives, is_drawn in pools:
        pairs = to_device(np.flatnonzero(is_in_pool), entries.device)
        pool = merits[pairs].flatten()
        size = len(pool) - num_positives
        count = min(size, per_relation * len(positives)) if per_relation else size
        best = (torch.rand_like(pool) if is_drawn else pool).topk(count, sorted=False).indices
        chosen.append(pairs[best // num_predicates] * num_predicates + best % num_predicates)
    return torch.cat(chosen)


class RelationWeights(nn.Module):
    """Our extension: a loss such as SCR weighs the true relations, and all other entries weigh 1.

    The loss is shown what a two-stage model would show it: every pair of true objects, with its predicate or as
    background, and FREQ as the prior. The weights are scaled to average 1, which keeps the balance with the others.
    """

    rows: Tensor  # [C, C] of `frequency`, by subject and object label
    frequency: Tensor  # [K, R]

    def __init__(self, loss: PairWeighted, stats: DatasetStats):
        super().__init__()
        self.loss = loss
        rows, frequency = stats.frequency_table()
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("frequency", frequency, persistent=False)

    @torch.no_grad()
    def forward(self, batch: Batch, relations: Sequence[np.ndarray]) -> Sequence[Tensor]:
        """For each image, a weight for each of its `relations` that is not ignored."""
        related, unrelated = [], []  # rows of subject label, object label and predicate
        for sample, rows in zip(batch.samples, relations, strict=True):
            is_unrelated = ~np.eye(len(sample.labels), dtype=bool)
            is_unrelated[sample.relations[:, 0], sample.relations[:, 1]] = False
            unrelated.append(np.pad(sample.labels[np.argwhere(is_unrelated)], ((0, 0), (0, 1))))
            rows = rows[rows[:, 2] != IGNORED]
            related.append(np.column_stack([sample.labels[rows[:, :2]], rows[:, 2]]))
        subjects, objects, predicates = to_device(np.concatenate(related + unrelated).T, self.rows.device).long()

        prior = self.frequency[self.rows[subjects, objects]]  # [P, R]
        output = RelationOutput(prior, prior[:, :0], torch.zeros_like(prior), frequency=prior, embedding=None)
        counts = [len(rows) for rows in related]
        weights = self.loss.pair_weights(output, PairTargets(predicates, batch.num_images, batch.step))[: sum(counts)]
        count, total = count_and_total(weights)
        return (weights * count / total).split(counts)
