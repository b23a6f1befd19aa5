"""Head, body and tail predicates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.structures.vg150 import VG150_GROUPS

GROUP_NAMES = {"h": "head", "b": "body", "t": "tail"}


@dataclass(frozen=True)
class PredicateGroups:
    letters: tuple[str, ...]  # a key of GROUP_NAMES for each foreground predicate
    source: str


def predicate_groups(
    predicates: Sequence[str], counts: np.ndarray, counted_on: str, given: Sequence[str] = ()
) -> PredicateGroups:
    """`given` if there is one; else BGNN's groups for VG150; else its proportions, by the [P] `counts`."""
    if letters := tuple(letter for letter in given if letter in GROUP_NAMES):
        if len(letters) != len(predicates):
            raise InputError(f"LONGTAIL_PART_DICT has {len(letters)} groups for {len(predicates)} predicates")
        return PredicateGroups(letters, "LONGTAIL_PART_DICT")
    if set(predicates) == VG150_GROUPS.keys():
        return PredicateGroups(tuple(VG150_GROUPS[name] for name in predicates), "BGNN's division of VG150")
    share_ahead = np.argsort(-counts, kind="stable").argsort() / len(predicates)
    letters = tuple("h" if share < 7 / 50 else "b" if share < 28 / 50 else "t" for share in share_ahead)
    return PredicateGroups(letters, f"frequency in {counted_on}")
