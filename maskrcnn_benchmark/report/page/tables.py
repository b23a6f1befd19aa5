"""The report's two tables beside the metrics: recall by predicate, and the keys in which runs differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maskrcnn_benchmark.common.escaping import csv_text, markdown_text
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.report.rows import by_name, column_title, entry_text, values_at
from maskrcnn_benchmark.report.short_paths import result_place
from maskrcnn_benchmark.runs.seeds import differing_places
from maskrcnn_benchmark.runs.stored import Run


@dataclass(frozen=True)
class PredicateRecalls:
    """For one task on one benchmark."""

    title: str
    metric: str
    counts: dict[str, int]  # the test relations of each predicate, most frequent first
    recalls: dict[str, np.ndarray]  # by run: [R - 1] means over its seeds, in that order. NaN where there is none


@dataclass(frozen=True)
class Changes:
    """For one task on one benchmark."""

    title: str
    baseline: str
    places: dict[str, list[str]]  # of the seeds of each row
    by_row: dict[str, dict[str, tuple[str, str]]]  # by row and key: its value, and the baseline's


def recalls_by_predicate(runs: Sequence[Run]) -> PredicateRecalls | None:
    """None for a detector's results."""
    if not runs[0].result.benchmark.relations:
        return None
    counts = dict(sorted(runs[0].result.benchmark.relations, key=lambda entry: (-entry[1], entry[0])))
    metric = f"R@{runs[0].result.main_rank}"
    recalls = {}
    for name, seeds in by_name(runs).items():
        recalls[name] = np.mean([_recalls(run, list(counts), metric) for run in seeds], axis=0)
    return PredicateRecalls(column_title(runs), metric, counts, recalls)


def _recalls(run: Run, predicates: Sequence[str], metric: str) -> np.ndarray:
    recalls = run.result.per_predicate.get(metric, np.nan)
    is_present = np.array(run.result.predicate_counts) > 0
    return np.where(is_present, recalls, np.nan)[run.result.positions_of(predicates)]


def predicates_csv(tables: Sequence[PredicateRecalls]) -> str:
    """One line for each run and predicate, in percent."""
    lines: list[Sequence[object]] = [("table", "model", "predicate", "test_relations", "metric", "recall")]
    for table in tables:
        for name, recalls in table.recalls.items():
            for (predicate, count), recall in zip(table.counts.items(), recalls.tolist(), strict=True):
                shown = "" if np.isnan(recall) else round(100 * recall, 4)
                lines.append((table.title, name, predicate, count, table.metric, shown))
    return csv_text(lines)


def changes_from_baseline(runs: Sequence[Run], baselines: Sequence[str]) -> Changes:
    """If the runs lack the chosen baseline, the first that has a record stands for it."""
    rows = by_name(runs)
    candidates = [*baselines, *(run.name for run in runs if run.record), runs[0].name]
    baseline = next(name for name in candidates if name in rows)
    keys = {name: _changed_keys(seeds[0], rows[baseline][0]) for name, seeds in rows.items()}
    files = [run.file for run in runs]
    places = {name: [result_place(run.file, files) for run in seeds] for name, seeds in rows.items()}
    return Changes(column_title(runs), baseline, places, keys)


def _changed_keys(run: Run, base: Run) -> dict[str, tuple[str, str]]:
    """The keys in which a run differs from its base, each with its value and the base's.

    Of a part that the base does not use, only the options that are not at their defaults count.
    """
    if run.record is None or base.record is None:
        return {}
    places = differing_places([base, run])
    before, after = (values_at(each, places, among=[base, run]) for each in (base, run))
    changes = {key: (value or "none", before.get(key) or "none") for key, value in after.items()}
    defaults = schema.defaults()
    for key, value in run.settings.items():
        if key not in base.settings and value != defaults.get(key):
            changes[key] = (entry_text(value), "unused")
    return changes


def changes_markdown(tables: Sequence[Changes]) -> str:
    blocks = []
    for table in tables:
        lines = [f"| Run | Key | Its value | {markdown_text(table.baseline)} |", "|---|---|---|---|"]
        for name, keys in table.by_row.items():
            for key, values in keys.items():
                lines.append("| " + " | ".join(markdown_text(text) for text in (name, key, *values)) + " |")
        blocks += [f"### {markdown_text(table.title)}", "\n".join(lines)]
    return "\n\n".join(blocks) + "\n"
