"""Tables. Here are the plain ones of the terminal; the modules have those of results and of comparisons."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from tabulate import tabulate

from maskrcnn_benchmark.common.errors import first_few as first_few
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.prediction import RANKS as RANKS
from maskrcnn_benchmark.structures.psg import ON_BOXES as ON_BOXES


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"


def text_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table with its first column to the left, and the others to the right."""
    alignment = ["left"] + ["right"] * (len(headers) - 1)
    return tabulate(rows, headers, disable_numparse=True, colalign=alignment)


def protocol_in_words(result: Result) -> str:
    """The usual matching goes without saying."""
    matching = ", one-to-one matching" * (result.matching == Matching.ONE_TO_ONE)
    return f"{result.protocol} protocol{matching}" + ", on masks" * result.on_masks


def format_counts(splits: Sequence[Split]) -> str:
    """One row for each split, with its size."""
    rows = []
    for split in splits:
        _, _, predicates = split.relations.rows.T
        classes_used = len(np.unique(split.labels.rows))
        predicates_used = len(np.unique(predicates))
        counts = [len(split), len(split.boxes.rows), len(predicates), classes_used, predicates_used]
        rows.append([split.name] + [f"{count:,}" for count in counts])
    return text_table(["", "images", "boxes", "relations", "classes used", "predicates used"], rows)


def format_distribution(splits: Sequence[Split]) -> str:
    """The relations of each predicate in each split, most frequent first."""
    counts_by_split = [_predicate_counts(split) for split in splits]
    totals: Counter[str] = Counter()
    for counts in counts_by_split:
        totals.update(counts)
    num_relations = max(1, totals.total())

    rows = []
    for name, total in totals.most_common():
        cells = [f"{counts.get(name, 0):,}" for counts in counts_by_split]
        rows.append([name, *cells, percent(total / num_relations)])
    split_names = [PurePath(split.name).name for split in splits]
    return text_table(["predicate", *split_names, "% of all"], rows)


def _predicate_counts(split: Split) -> dict[str, int]:
    """The number of relations of every predicate of the split's vocabulary, by name."""
    _, _, predicates = split.relations.rows.T
    counts = np.bincount(predicates, minlength=split.vocabulary.num_predicates)
    return dict(zip(split.vocabulary.predicates, counts[1:].tolist(), strict=True))
