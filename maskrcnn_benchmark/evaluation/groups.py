"""Head, body and tail predicates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.structures.vg150 import VG150_GROUPS

GROUP_NAMES = {"h": "head", "b": "body", "t": "tail"}
OF_SCORED_SPLIT = "frequency in the scored split"  # the source of groups where no training set is known
# Of VG150's 50 predicates, BGNN calls the first 7 the head and the next 21 the body.
_HEAD_ENDS_AT = 7 / 50
_BODY_ENDS_AT = 28 / 50


@dataclass(frozen=True)
class PredicateGroups:
    """A division of the foreground predicates into head, body and tail."""

    letters: tuple[str, ...]  # a key of GROUP_NAMES for each foreground predicate
    source: str


def predicate_groups(
    predicates: Sequence[str], counts: np.ndarray, counted_on: str, given: Sequence[str] = ()
) -> PredicateGroups:
    """Divide the predicates into head, body and tail.

    The `given` letters come first. Without them, VG150 gets BGNN's groups, and any other vocabulary is divided in
    BGNN's proportions by the [R - 1] `counts`.
    """
    given_letters = tuple(letter for letter in given if letter in GROUP_NAMES)
    if given_letters:
        if len(given_letters) != len(predicates):
            raise InputError(f"LONGTAIL_PART_DICT has {len(given_letters)} groups for {len(predicates)} predicates")
        return PredicateGroups(given_letters, "LONGTAIL_PART_DICT")
    if set(predicates) == VG150_GROUPS.keys():
        return PredicateGroups(tuple(VG150_GROUPS[name] for name in predicates), "BGNN's division of VG150")
    ranks = np.argsort(-counts, kind="stable").argsort()  # 0 for the most frequent
    letters = tuple(_group_letter(rank / len(predicates)) for rank in ranks)
    return PredicateGroups(letters, f"frequency in {counted_on}")


def group_of(metric: str) -> str:
    """The group that a metric such as tail-mR@100 is over, or nothing for any other metric."""
    prefix, _, _ = metric.partition("-")
    return prefix if prefix in GROUP_NAMES.values() else ""


def _group_letter(share_more_frequent: float) -> str:
    if share_more_frequent < _HEAD_ENDS_AT:
        return "h"
    if share_more_frequent < _BODY_ENDS_AT:
        return "b"
    return "t"
