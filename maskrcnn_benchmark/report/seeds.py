"""Which results are seeds of one experiment, and names that tell the others apart."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.report.runs import Run
from maskrcnn_benchmark.report.short_paths import result_place, short_path, without_folders
from maskrcnn_benchmark.runs.record import HISTORY, TEST_SET, WEIGHTS, Content, differ, short_key, shown

_LOCAL_PATH = re.compile(r"(timm/)?(~|\.\.?|[A-Za-z]:)?[/\\]")  # how it starts, in a setting


class Place(NamedTuple):
    """Where an entry stands in a result's record."""

    key: str
    phase: str  # "training" or "test"


def without_copies(runs: Sequence[Run]) -> list[Run]:
    """Keep the first of the runs that have one name, record and set of metrics. It lists the files of the others."""
    kept: list[Run] = []
    for run in runs:
        for position, earlier in enumerate(kept):
            if _is_copy(run, earlier):
                kept[position] = replace(earlier, copies=(*earlier.copies, run.file))
                break
        else:
            kept.append(run)
    return kept


def _is_copy(run: Run, original: Run) -> bool:
    return (
        run.name == original.name
        and run.result["metrics"] == original.result["metrics"]
        and run.task == original.task
        and run.benchmark == original.benchmark
        and run.has_record_of(original)
    )


def told_apart(runs: Sequence[Run]) -> list[Run]:
    """Rename runs until those that share a name, a task and a benchmark differ in their seed alone."""
    return _with_folders_of_repeats(_with_differences_in_names(runs))


def _with_differences_in_names(runs: Sequence[Run]) -> list[Run]:
    """Add to each name the values on which the runs that would be averaged under it differ."""
    by_name = defaultdict(list)
    by_cell = defaultdict(list)
    for run in runs:
        by_name[run.name].append(run)
        by_cell[run.name, run.task, run.benchmark].append(run)
    places_by_name: dict[str, set[Place]] = defaultdict(set)
    for (name, _, _), cell_runs in by_cell.items():
        places_by_name[name] |= differing_places(cell_runs)

    renamed = []
    for run in runs:
        details = []
        for key, value in values_at(run, places_by_name[run.name], among=by_name[run.name]).items():
            if value:
                details.append(value if key == HISTORY else f"{short_key(key)} {value}")
        if details:
            run = replace(run, name=f"{run.name} ({', '.join(details)})")
        renamed.append(run)
    return renamed


def _with_folders_of_repeats(runs: Sequence[Run]) -> list[Run]:
    """Add the folder to the names under which a seed occurs twice. That is a repeat, not one more sample."""
    counts = Counter((run.name, run.task, run.benchmark, run.settings.get("SEED")) for run in runs)
    repeated_names = {name for (name, _, _, _), count in counts.items() if count > 1}
    renamed = []
    for run in runs:
        if run.name in repeated_names:
            namesakes = [other.file for other in runs if other.name == run.name]
            run = replace(run, name=f"{run.name} [{result_place(run.file, namesakes)}]")
        renamed.append(run)
    return renamed


def differing_places(runs: Iterable[Run]) -> set[Place]:
    """Where the records of these runs differ, their seeds aside.

    A part's options are there only where it is used, so a key that a run lacks does not differ.
    """
    distinct_entries: dict[Place, list[Any]] = defaultdict(list)
    for run in runs:
        for place, entry in _experiment(run).items():
            if entry not in distinct_entries[place]:
                distinct_entries[place].append(entry)
    places = set()
    for place, entries in distinct_entries.items():
        if any(differ(first, second) for first, second in itertools.combinations(entries, 2)):
            places.add(place)
    return places


def values_at(run: Run, places: Iterable[Place], among: Sequence[Run]) -> dict[str, str]:
    """The run's values by key, as text that differs `among` those runs wherever the content does."""
    experiment = _experiment(run)
    other_experiments = [_experiment(other) for other in among]
    values: dict[str, str] = {}
    for place in sorted(places):  # a key's test value sorts before its training value
        if place not in experiment:
            continue
        entry = experiment[place]
        if place.key == HISTORY:
            text = ", ".join(map(without_folders, entry))
        else:
            text = entry_text(entry, [other[place] for other in other_experiments if place in other])
        if place.key not in values:
            values[place.key] = text
        elif values[place.key] != text:
            values[place.key] += f" (trained with {text})"
    return values


def _experiment(run: Run) -> dict[Place, Any]:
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
    if run.record.training is None:
        return entries

    for key, entry in run.record.training.entries().items():
        if key == "SEED":
            continue
        if key.endswith(".FIRST_MODEL") and entry.name and not entry.digests:
            continue  # release 0.2 knew it by its path, which has the seed in it
        if isinstance(entry, Content) and "recipe" in entry.digests:  # a model, which each seed trains anew
            entry = Content(entry.name, {"recipe": entry.digests["recipe"]})
        entries[Place(key, "training")] = entry
    return entries


def entry_text(entry: Any, others: Sequence[Any] = ()) -> str:
    """An entry as text, without local folders.

    Files of one content share the first name that it has among `others`. Different files of one name get their digests.
    """
    rivals = [other for other in others if differ(entry, other)]
    if not _files_in(entry):
        return _with_short_paths(entry, rivals)
    same_content = [other for other in others if not differ(entry, other)]
    first = same_content[0] if same_content else entry
    name = _with_short_paths(first, rivals)
    is_ambiguous = any(shown(other) == shown(first) and differ(other, first) for other in others)
    if not is_ambiguous:
        return name
    digest = data_digest([dict(file.digests) for file in _files_in(first)])
    return f"{name} #{digest[:6]}"


def _with_short_paths(entry: Any, rivals: Sequence[Any]) -> str:
    """A path keeps a folder only if that tells it from a rival's. An input may list several paths."""
    rival_names = [name for rival in rivals for name in shown(rival).split(", ")]
    names = []
    for item in _items(entry):
        for name in shown(item).split(", "):
            is_path = isinstance(item, Content) or _LOCAL_PATH.match(name)
            names.append(short_path(name, rival_names) if is_path else name)
    return shown(tuple(names))


def _files_in(entry: Any) -> list[Content]:
    """The files of an entry: one for an input, several for the plug-ins, and none for a setting."""
    return [item for item in _items(entry) if isinstance(item, Content)]


def _items(entry: Any) -> tuple[Any, ...]:
    return entry if isinstance(entry, tuple) else (entry,)
