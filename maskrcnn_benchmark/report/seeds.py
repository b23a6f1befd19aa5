"""Which results are seeds of one experiment, and names that tell the others apart."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.report.runs import Run, short_key
from maskrcnn_benchmark.structures.record import HISTORY, TEST_SET, WEIGHTS, Content, differ, shown

Place = tuple[str, str]  # a key, and "training" or "test"


def told_apart(runs: Sequence[Run]) -> list[Run]:
    """Rename runs until those that share a name, a task and a benchmark differ in their seed alone."""
    rivals, namesakes = defaultdict(list), defaultdict(list)
    for run in runs:
        rivals[run.name, run.task, run.benchmark].append(run)
        namesakes[run.name].append(run)
    telling: dict[str, set[Place]] = defaultdict(set)
    for (name, *_), group in rivals.items():
        telling[name] |= differing_places(group)

    renamed = []
    for run in runs:
        values = values_at(run, telling[run.name], namesakes[run.name])
        details = [value if key == HISTORY else f"{short_key(key)} {value}" for key, value in values.items() if value]
        renamed.append(replace(run, name=f"{run.name} ({', '.join(details)})") if details else run)

    # The same seed twice is a repeat, not one more sample.
    repeats = Counter((run.name, run.task, run.benchmark, run.settings.get("SEED")) for run in renamed)
    repeated = {name for (name, *_), count in repeats.items() if count > 1}
    return [replace(run, name=f"{run.name} [{run.file.parent}]") if run.name in repeated else run for run in renamed]


def differing_places(runs: Iterable[Run]) -> set[Place]:
    """A part's options are there only where it is used, so a key that a run lacks does not differ."""
    distinct: dict[Place, list[Any]] = defaultdict(list)
    for run in runs:
        for place, entry in _experiment(run).items():
            if entry not in distinct[place]:
                distinct[place].append(entry)
    return {
        place
        for place, entries in distinct.items()
        if any(differ(first, second) for first, second in itertools.combinations(entries, 2))
    }


def values_at(run: Run, places: Iterable[Place], among: Sequence[Run]) -> dict[str, str]:
    """The run's values by key, as text that differs `among` those runs wherever the content does."""
    experiment, others = _experiment(run), [_experiment(other) for other in among]
    values: dict[str, str] = {}
    for place in sorted(places):
        if place in experiment:
            key, text = place[0], _text(experiment[place], [other[place] for other in others if place in other])
            if key == HISTORY and not experiment[place]:
                text = ""
            if values.setdefault(key, text) != text:
                values[key] += f" (trained with {text})"
    return values


def _experiment(run: Run) -> dict[Place, Any]:
    """The run's record without what differs between the seeds of one experiment."""
    if run.record is None:
        return {}
    entries = {(key, "test"): entry for key, entry in run.record.test.entries().items() if key != HISTORY}
    if "image files" not in entries[TEST_SET, "test"].digests:  # its annotations are part of the benchmark
        del entries[TEST_SET, "test"]
    if run.record.training is None:
        return entries

    entries[WEIGHTS, "test"] = Content(entries[WEIGHTS, "test"].name)
    for key, entry in run.record.training.entries().items():
        if key.endswith(".FIRST_MODEL") and entry.name and not entry.digests:
            continue  # release 0.2 knew it by its path, which has the seed in it
        if isinstance(entry, Content) and "recipe" in entry.digests:
            entry = Content(entry.name, {"recipe": entry.digests["recipe"]})
        if key != "SEED":
            entries[key, "training"] = entry
    return entries


def _text(entry: Any, others: Sequence[Any]) -> str:
    """Files of one content share the first name that it has. Different files of one name get their digests."""
    is_files = isinstance(entry, Content) or (isinstance(entry, tuple) and any(isinstance(e, Content) for e in entry))
    if not is_files:
        return shown(entry)
    first = next((other for other in others if not differ(entry, other)), entry)
    if not any(shown(other) == shown(first) and differ(other, first) for other in others):
        return shown(first)
    files = (first,) if isinstance(first, Content) else first
    return f"{shown(first)} #{data_digest([dict(file.digests) for file in files])[:6]}"
