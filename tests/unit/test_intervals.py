"""The intervals, in simulated tests whose true difference is known."""

import numpy as np
import pytest

from maskrcnn_benchmark.evaluation.intervals import gap_between
from maskrcnn_benchmark.evaluation.outcomes import Outcomes
from maskrcnn_benchmark.evaluation.recall import Recalls
from maskrcnn_benchmark.structures.annotations import Protocol


class World:
    """Predicates with a long tail. B is worse than A on the common ones, and better on the rare ones.

    An image has up to seven relations, and is easy or hard for both methods. Half of the time the two draw their luck
    on a relation together. A seed shifts all of a method's chances alike.
    """

    def __init__(self, num_images, num_predicates, skew, seed_spread=0.0):
        self.num_images, self.seed_spread = num_images, seed_spread
        self.shares = np.arange(1, num_predicates + 1) ** -skew / (np.arange(1, num_predicates + 1) ** -skew).sum()
        self.chances = np.linspace(0.7, 0.2, num_predicates), np.linspace(0.55, 0.5, num_predicates)
        gaps = self.chances[1] - self.chances[0]
        planted = num_predicates / (4 * num_images)  # the share of relations that make every predicate occur
        self.true_gaps = {"R@100": (1 - planted) * gaps @ self.shares + planted * gaps.mean(), "mR@100": gaps.mean()}

    def trial(self, rng, seeds):
        """The estimates of each seed of A, and of B."""
        images = np.repeat(np.arange(self.num_images), rng.integers(1, 8, self.num_images))
        predicates = rng.choice(len(self.shares), len(images), p=self.shares)
        predicates[rng.choice(len(images), len(self.shares), replace=False)] = np.arange(len(self.shares))
        ease, shared_luck = rng.uniform(-0.1, 0.1, self.num_images)[images], rng.random(len(images))
        methods = []
        for chances, num_seeds in zip(self.chances, seeds, strict=True):
            methods.append([])
            for _ in range(num_seeds):
                luck = np.where(rng.random(len(images)) < 0.5, shared_luck, rng.random(len(images)))
                is_recalled = luck < chances[predicates] + ease + rng.normal(0, self.seed_spread)
                methods[-1].append(self.estimates(images, predicates, is_recalled))
        return methods

    def estimates(self, images, predicates, is_recalled):
        ranks, no = np.where(is_recalled, 0, 100), np.zeros(len(images), bool)
        recalls = Recalls(
            Outcomes(images, predicates + 1, no, no, *[ranks] * 6), self.num_images, [""] * len(self.shares)
        )
        return recalls.estimates(Protocol.VG)

    def coverage(self, trials, seeds=(1, 1), paired=False):
        rng, covered = np.random.default_rng(0), dict.fromkeys(self.true_gaps, 0)
        for _ in range(trials):
            a, b = self.trial(rng, seeds)
            for metric, true_gap in self.true_gaps.items():
                gap = gap_between([seed[metric] for seed in a], [seed[metric] for seed in b], paired)
                covered[metric] += gap.low <= true_gap <= gap.high
        return {metric: count / trials for metric, count in covered.items()}


def test_coverage_with_a_long_tail():
    coverage = World(300, 30, skew=1.5).coverage(400)
    assert all(0.92 <= share <= 0.98 for share in coverage.values()), coverage


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "seeds", "paired"),
    [
        (World(200, 50, skew=1.5), (1, 1), False),
        (World(1000, 50, skew=2.0), (1, 1), False),
        (World(1000, 10, skew=3.0), (1, 1), False),
        (World(5000, 50, skew=1.8), (1, 1), False),
        (World(1000, 50, skew=1.5), (3, 3), True),
        (World(1000, 50, skew=1.5, seed_spread=0.01), (3, 3), True),
        (World(1000, 50, skew=1.5, seed_spread=0.03), (3, 3), True),
        (World(1000, 50, skew=1.5, seed_spread=0.03), (3, 5), False),
    ],
)
def test_coverage_in_other_worlds(world, seeds, paired):
    coverage = world.coverage(1000, seeds, paired)
    print(coverage)
    is_cautious = seeds != (1, 1) and not paired  # a sum of two t distributions errs on the safe side
    assert all(0.92 <= share <= (0.99 if is_cautious else 0.98) for share in coverage.values())


def test_a_method_against_itself():
    seeds, _ = World(50, 10, skew=1.5, seed_spread=0.1).trial(np.random.default_rng(0), (3, 1))
    for metric in ("R@100", "mR@100", "F@100"):
        estimates = [seed[metric] for seed in seeds]
        gap = gap_between(estimates, estimates, seeds_are_paired=True)
        assert (gap.difference, gap.low, gap.high) == (0, 0, 0)


def test_the_margin_of_a_plain_mean_is_the_textbooks():
    """One relation in each of 400 images, of which B alone recalls 100: 1.96 sqrt(0.25 x 0.75 / 399) is 0.0425."""
    world, images = World(400, 1, skew=1.0), np.arange(400)
    a, b = (world.estimates(images, images * 0, images < count)["R@100"] for count in (100, 200))
    gap = gap_between([a], [b])
    assert (gap.a, gap.b, gap.difference) == (0.25, 0.5, 0.25)
    assert (gap.high - 0.25, 0.25 - gap.low) == pytest.approx((0.0425, 0.0425), rel=0.06)
