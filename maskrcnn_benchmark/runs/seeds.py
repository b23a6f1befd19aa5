"""Which results are copies of one another, and which are seeds of one experiment."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from maskrcnn_benchmark.runs.record import HISTORY, SOURCE, TEST_SET, WEIGHTS, Content, differ
from maskrcnn_benchmark.runs.stored import Run


class Place(NamedTuple):
    """Where an entry stands in a result's record."""

    key: str
    phase: str  # "training" or "test"


def without_copies(runs: Sequence[Run]) -> list[Run]:
    """Keep the first of the runs that have one name, record and set of metrics. It lists the files of the others."""
    kept: list[Run] = []
    for run in runs:
        for position, earlier in enumerate(kept):
            if cell_of(run) == cell_of(earlier) and earlier.result.repeats(run.result):
                kept[position] = replace(earlier, copies=(*earlier.copies, run.file))
                break
        else:
            kept.append(run)
    return kept


def cell_of(run: Run) -> tuple[object, ...]:
    """Runs that have the same are averaged in a table."""
    return run.name, run.result.task, run.result.benchmark


def differing_places(runs: Iterable[Run]) -> set[Place]:
    """Where the records of these runs differ, their seeds aside.

    A part's options are there only where it is used, so a key that a run lacks does not differ.
    """
    distinct_entries: dict[Place, list[Any]] = defaultdict(list)
    for run in runs:
        for place, entry in experiment_of(run).items():
            if entry not in distinct_entries[place]:
                distinct_entries[place].append(entry)
    places = set()
    for place, entries in distinct_entries.items():
        if any(differ(first, second) for first, second in itertools.combinations(entries, 2)):
            places.add(place)
    return places


def experiment_of(run: Run) -> dict[Place, Any]:
    """The run's record without what differs between the seeds of one experiment."""
    if run.record is None:
        return {}
    test_entries = run.record.test.entries()
    del test_entries[HISTORY]
    if "image files" not in test_entries[TEST_SET].digests:  # its annotations are part of the benchmark
        del test_entries[TEST_SET]
    if run.record.training is not None:  # each seed has other weights, so only the file's name counts
        test_entries[WEIGHTS] = Content(test_entries[WEIGHTS].name)
    entries = {Place(key, "test"): entry for key, entry in test_entries.items()}

    training_entries = run.record.training.entries() if run.record.training else {}
    for key, entry in training_entries.items():
        if key == "SEED":
            continue
        if key.endswith(".FIRST_MODEL") and entry.name and not entry.digests:
            continue  # it is known only by its path, which has the seed in it
        if isinstance(entry, Content) and "recipe" in entry.digests:  # a model, which each seed trains anew
            entry = Content(entry.name, {"recipe": entry.digests["recipe"]})
        entries[Place(key, "training")] = entry

    # Each file of the source is an entry, so that a row is named by the files that were edited.
    for phase in ("training", "test"):
        source = entries.pop(Place(SOURCE, phase), Content(""))
        for file, digest in source.digests.items():
            entries[Place(f"{SOURCE} {file}", phase)] = digest
    return entries
