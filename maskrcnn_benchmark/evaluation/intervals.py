"""Whether a gap between two methods is chance: 95% intervals from a paired bootstrap. See docs/comparing.md.

A plain bootstrap computes the metric again on each resample of the images. A rare predicate is then often missing and
counts as 0, which shrinks its part of the gap. Here a resample only adds up the influences of its images, as they are
in the whole split, so every predicate keeps its weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from maskrcnn_benchmark.evaluation.recall import Estimate

_RESAMPLES = 2000
_RESAMPLES_AT_A_TIME = 100
_SEED_DRAWS = 10  # for each resample
_COVERAGE = 0.95


@dataclass(frozen=True)
class Gap:
    """One metric of two methods, as fractions."""

    a: float
    b: float
    difference: float  # b - a
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out 0."""
        return self.low > 0 or self.high < 0


def gap_between(a: Sequence[Estimate], b: Sequence[Estimate], seeds_are_paired: bool = False) -> Gap:
    """The gap between the means of two methods' seeds, on the same images. Paired seeds are in the same order."""
    values_a, values_b = (np.array([seed.value for seed in seeds]) for seeds in (a, b))
    influences_a, influences_b = (np.stack([seed.influence for seed in seeds]) for seeds in (a, b))  # [seeds, I]
    if seeds_are_paired:
        sides = [(values_b - values_a, influences_b - influences_a)]
    else:
        sides = [(values_a, influences_a), (values_b, influences_b)]
    spreads = [_SeedSpread.of(values, influences) for values, influences in sides if len(values) > 1]
    margin = _margin(influences_b.mean(0) - influences_a.mean(0), spreads)
    mean_a, mean_b = float(values_a.mean()), float(values_b.mean())
    difference = mean_b - mean_a
    return Gap(mean_a, mean_b, difference, max(-1, difference - margin), min(1, difference + margin))


@dataclass(frozen=True)
class _SeedSpread:
    """How the mean over several seeds would vary with other seeds."""

    num_seeds: int
    variance: float
    by_luck: float  # the part of it that comes from each seed being lucky on other images

    @classmethod
    def of(cls, values: np.ndarray, influences: np.ndarray) -> "_SeedSpread":
        """From [seeds] values and their [seeds, I] influences."""
        num_seeds = len(values)
        return cls(num_seeds, values.var(ddof=1) / num_seeds, influences.var(0, ddof=1).sum() / num_seeds)


def _margin(influence: np.ndarray, spreads: Sequence[_SeedSpread]) -> float:
    """Half the width of the interval, from the [I] influences on the gap."""
    shifts = np.tile(_resampled_sums(influence), _SEED_DRAWS)
    image_variance = np.square(influence).sum()
    if image_variance > 0:  # the seeds' luck is in the resamples too, and must count once
        shifts *= np.sqrt(max(0, 1 - sum(spread.by_luck for spread in spreads) / image_variance))
    rng = np.random.default_rng(0)
    for spread in spreads:  # Student's t, since resampling three seeds would understate their spread by far
        shifts += np.sqrt(spread.variance) * rng.standard_t(spread.num_seeds - 1, len(shifts))
    return float(np.quantile(np.abs(shifts), _COVERAGE))


def _resampled_sums(influence: np.ndarray) -> np.ndarray:
    """[resamples] how far each resample moves the gap."""
    centred = (influence - influence.mean()).astype(np.float32)
    parts = np.split(_resamples(len(influence)), _RESAMPLES // _RESAMPLES_AT_A_TIME)
    return np.concatenate([counts.astype(np.float32) @ centred for counts in parts]).astype(np.float64)


@lru_cache(maxsize=1)
def _resamples(num_images: int) -> np.ndarray:
    """[resamples, I] how often each image is drawn. They are always the same, and so are the intervals."""
    rng = np.random.default_rng(num_images)
    counts = np.empty((_RESAMPLES, num_images), np.uint8)
    for resample in counts:
        resample[:] = np.bincount(rng.integers(num_images, size=num_images), minlength=num_images)
    return counts
