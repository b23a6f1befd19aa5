"""The data of the page's table of predicates: each row's recalls, and their differences from the baseline's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.report.gaps import LEAST_IMAGES, Method, check_same_images, predicate_gap
from maskrcnn_benchmark.report.page.tables import recalls_by_predicate
from maskrcnn_benchmark.report.rows import baseline_of, by_name
from maskrcnn_benchmark.report.short_paths import without_folders
from maskrcnn_benchmark.report.stored_tests import StoredTests
from maskrcnn_benchmark.report.tables.notes import seeds_note
from maskrcnn_benchmark.runs.stored import Run


def predicate_view(runs: Sequence[Run], baselines: Sequence[str], tests: StoredTests) -> dict[str, Any]:
    """For runs of one task on one benchmark. Each list has an entry for each predicate that the split has."""
    table = recalls_by_predicate(runs)
    assert table is not None
    counts = {predicate: count for predicate, count in table.counts.items() if count}  # the others come last
    baseline, seeds = baseline_of(runs, baselines), by_name(runs)

    rows: dict[str, dict[str, Any]] = {}
    pairs = {}
    for name, recalls in table.recalls.items():
        percentages = [None if np.isnan(recall) else 100 * recall for recall in recalls[: len(counts)].tolist()]
        rows[name] = {"name": name, "recalls": percentages, "intervals": [], "note": ""}
        if name != baseline:
            try:
                pair = Method.of(seeds[baseline], tests), Method.of(seeds[name], tests)
                check_same_images(*pair)
                pairs[name] = pair
                rows[name]["note"] = seeds_note([*seeds[baseline], *seeds[name]])
            except InputError as error:
                rows[name]["note"] = f"No intervals: {without_folders(error)}."
    for predicate in counts:  # the outer loop, since the resamples are made anew for each number of images
        for name, (a, b) in pairs.items():
            gap = predicate_gap(a, b, predicate)
            rows[name]["intervals"].append(
                gap and {"low": 100 * gap.low, "high": 100 * gap.high, "isClear": gap.is_clear}
            )
    return {
        "metric": table.metric,
        "baseline": baseline,
        "predicates": list(counts),
        "counts": list(counts.values()),
        "leastImages": LEAST_IMAGES,
        "runs": list(rows.values()),
    }
