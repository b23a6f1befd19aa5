"""Bi-level resampling (Li et al., BGNN, CVPR 2021): repeat images with rare predicates, and thin their common ones."""

from dataclasses import replace
from typing import Literal

import numpy as np

from maskrcnn_benchmark.common.registry import NonNegative, Share
from maskrcnn_benchmark.debias.samplers.base import SAMPLERS, Sampler
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.batch import IGNORED
from maskrcnn_benchmark.structures.statistics import DatasetStats


@SAMPLERS.register("bilevel", title="bi-level resampling")
class BiLevel(Sampler):
    """Repeats an image as often as its rarest predicate asks, and drops some of its other relations each time.

    Args:
        repeat_factor: The paper's t. A predicate with a share f of the relations asks for sqrt(t / f) appearances in an
            epoch, and at least 1.
        instance_drop_rate: The paper's gamma_d. A relation is dropped with this probability, times the share of its
            image's repeats that its predicate did not ask for.
        dropped_as: An `ignored` relation gets no loss. As `background` it trains as unrelated, as in PySGG's PredCls.
    """

    def __init__(
        self,
        stats: DatasetStats,
        rng: np.random.Generator,
        *,
        repeat_factor: Share = 0.07,
        instance_drop_rate: NonNegative = 0.7,
        dropped_as: Literal["ignored", "background"] = "ignored",
    ):
        counts = stats.predicate_counts.numpy()
        factors = np.sqrt(repeat_factor * counts[1:].sum() / counts.clip(min=1)).clip(min=1)
        self.factors = np.floor(factors + rng.random(len(factors))).astype(int)  # [R], rounded once for the run
        self.drop_rate = instance_drop_rate
        self.dropped_as = dropped_as

    def repeats(self, record: ImageRecord) -> int:
        predicates = record.relations[:, 2]
        return int(self.factors[predicates].max(initial=1))

    def thin(self, record: ImageRecord, rng: np.random.Generator) -> ImageRecord:
        predicates = record.relations[:, 2]
        # The share of the image's repeats that a relation's predicate did not ask for.
        surplus = 1 - self.factors[predicates] / self.repeats(record)
        is_dropped = rng.random(len(predicates)) < self.drop_rate * surplus
        if self.dropped_as == "background":
            return replace(record, relations=record.relations[~is_dropped])
        relations = record.relations.copy()
        relations[is_dropped, 2] = IGNORED
        return replace(record, relations=relations)
