"""The gap between two methods on each recall metric, and the refusal where they cannot be compared."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.evaluation.intervals import Gap, gap_between
from maskrcnn_benchmark.evaluation.recall import Estimate, predicate_recall
from maskrcnn_benchmark.report.rows import TASK_TITLES, split_title
from maskrcnn_benchmark.report.stored_tests import Evidence, StoredTests
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.runs.stored import Run

LEAST_IMAGES = 10  # of a predicate. A few may all happen to agree, and their interval would then have no width


@dataclass(frozen=True)
class Method:
    """The seeds of one method, in one task on one test set."""

    runs: Sequence[Run]  # by seed
    evidence: Sequence[Evidence]  # of each

    @classmethod
    def of(cls, runs: Sequence[Run], tests: StoredTests) -> "Method":
        by_seed = sorted(runs, key=lambda run: run.settings.get("SEED", 0))
        return cls(by_seed, [tests.evidence(run) for run in by_seed])

    @property
    def name(self) -> str:
        return self.runs[0].name

    @property
    def seeds(self) -> list[object]:
        """A result of `sgg score` names no seed, and is known by its file."""
        return [run.settings.get("SEED", run.file.resolve()) for run in self.runs]

    def recalls_of(self, predicate: str) -> list[Estimate]:
        """Each seed's recall of the predicate. There are none if the split lacks it."""
        recalls = []
        for run, evidence in zip(self.runs, self.evidence, strict=True):
            label = run.result.predicates.index(predicate) + 1
            if recall := predicate_recall(evidence.outcomes, label, run.result.main_rank):
                recalls.append(recall)
        return recalls


def gaps(a: Method, b: Method, only: Collection[str] | None = None) -> dict[str, Gap]:
    """B against A, on the recall metrics that mean the same for all their seeds, or on `only` some of them.

    The runs must have been given `with_shared_groups`.
    """
    check_same_images(a, b)
    first, *others = evidence = [*a.evidence, *b.evidence]
    same_unseen = all(np.array_equal(each.outcomes.is_zero_shot, first.outcomes.is_zero_shot) for each in others)

    found = {}
    for name in first.estimates:
        is_wanted = (only is None or name in only) and all(name in each.estimates for each in evidence)
        if is_wanted and (same_unseen or "zR" not in name):
            of_a, of_b = ([each.estimates[name] for each in method.evidence] for method in (a, b))
            found[name] = gap_between(of_a, of_b, seeds_are_paired=a.seeds == b.seeds)
    return found


def predicate_gap(a: Method, b: Method, predicate: str) -> Gap | None:
    """B against A, on one predicate's recall. None if too few images have it for an interval."""
    of_a, of_b = a.recalls_of(predicate), b.recalls_of(predicate)
    if not of_a or len(of_a[0].influence) < LEAST_IMAGES:
        return None
    return gap_between(of_a, of_b, seeds_are_paired=a.seeds == b.seeds)


def check_same_images(a: Method, b: Method) -> None:
    first, *others = [*a.evidence, *b.evidence]
    if not all(np.array_equal(each.outcomes.images, first.outcomes.images) for each in others):
        raise InputError(f"{a.name} and {b.name} were not tested on the same images in the same order")


def what_differs(a: Result, b: Result) -> list[str]:
    """Why two results cannot be compared, in words. It is empty if they can."""
    if a.on_masks != b.on_masks:
        return ["one is scored on masks and one on boxes"]
    differences = []
    if a.task != b.task:
        differences.append(f"the tasks are {TASK_TITLES[a.task]} and {TASK_TITLES[b.task]}")
    if a.protocol != b.protocol:
        differences.append(f"the protocols are {a.protocol} and {b.protocol}")
    if a.matching != b.matching:
        differences.append(f"the matchings are {a.matching} and {b.matching}")
    names = set(a.predicates) ^ set(b.predicates)
    first, second = split_title(a), split_title(b)
    if (a.novel and a.novel.digest()) != (b.novel and b.novel.digest()):
        differences.append(f"the novel names are {a.novel or 'none'} and {b.novel or 'none'}")
    elif a.images != b.images:
        differences.append(f"the test sets are {first}, of {a.images:,} images, and {second}, of {b.images:,}")
    elif names:
        differences.append(f"only one of them has the predicate {first_few(sorted(names))}")
    elif (a.benchmark.relations, a.benchmark.content) != (b.benchmark.relations, b.benchmark.content):
        differences.append(f"the test sets, {first} and {second}, have other images or annotations, or another order")
    return differences
