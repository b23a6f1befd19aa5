"""Runs as the rows and columns of a comparison: which stand together, and names that tell the others apart."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any, TypeVar

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.evaluation.groups import OF_SCORED_SPLIT, group_of
from maskrcnn_benchmark.report.short_paths import result_place, short_path, short_test_set, without_folders
from maskrcnn_benchmark.report.tables import protocol_in_words
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.runs.record import HISTORY, SOURCE, Content, differ, short_key, shown
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.runs.seeds import Place, cell_of, differing_places, experiment_of
from maskrcnn_benchmark.runs.stored import Run

TASK_TITLES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet", "detection": "Detection"}
_LOCAL_PATH = re.compile(r"(timm/)?(~|\.\.?|[A-Za-z]:)?[/\\]")  # how it starts, in a setting
_LONGEST_DESCRIPTION = 100  # characters, of the differences in a name

Key = TypeVar("Key", bound=Hashable)


def grouped(runs: Iterable[Run], key: Callable[[Run], Key]) -> dict[Key, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def by_name(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """The seeds of each row."""
    return grouped(runs, lambda run: run.name)


def first_seeds(runs: Iterable[Run]) -> dict[str, Run]:
    """The run that stands for each row where seeds cannot be averaged. Files of `sgg score` have nothing to show."""
    return {name: seeds[0] for name, seeds in by_name(runs).items() if seeds[0].record}


def by_benchmark(runs: Iterable[Run]) -> list[tuple[str, list[Run]]]:
    """Each benchmark's title and runs. Different splits that look alike get their digests into their titles."""
    groups = grouped(runs, lambda run: run.result.benchmark)
    title_counts = Counter(benchmark_title(first.result) for first, *_ in groups.values())
    titled = []
    for group in groups.values():
        result = group[0].result
        titled.append((benchmark_title(result, with_digest=title_counts[benchmark_title(result)] > 1), group))
    return titled


def by_column(runs: Iterable[Run]) -> list[list[Run]]:
    """Group the runs that can be compared: those of one task on one benchmark."""
    columns = []
    for _, benchmark_runs in by_benchmark(runs):
        by_task = grouped(benchmark_runs, lambda run: run.result.task.value)
        columns += [by_task[task] for task in TASK_TITLES if task in by_task]
    return columns


def split_title(result: Result) -> str:
    return short_test_set(PureWindowsPath(result.split), PureWindowsPath(result.weights))


def benchmark_title(result: Result, with_digest: bool = False) -> str:
    digest = f" #{result.benchmark.content[:6]}" if with_digest else ""
    relations = f", {sum(result.predicate_counts):,} relations" if result.predicates else ""
    return f"{split_title(result)}{digest} ({result.images:,} images{relations}, {protocol_in_words(result)})"


def column_title(runs: Sequence[Run]) -> str:
    return f"{TASK_TITLES[runs[0].result.task]} on {benchmark_title(runs[0].result)}"


def baseline_of(runs: Sequence[Run], baselines: Sequence[str]) -> str:
    """The row that the others are compared with. If the runs lack the chosen baseline, the first stands for it."""
    names = list(by_name(runs))
    return next((name for name in baselines if name in names), names[0])


def with_shared_groups(runs: Sequence[Run]) -> list[Run]:
    """Give all runs on a benchmark the same head, body and tail predicates, and their recalls over those.

    They are the groups of the first run that knows its training set.
    """
    leaders = {}
    for benchmark, group in grouped(runs, lambda run: run.result.benchmark).items():
        if any(run.result.groups != group[0].result.groups for run in group):
            leaders[benchmark] = min(group, key=lambda run: run.result.groups_source == OF_SCORED_SPLIT)
    return [
        _in_groups_of(leaders[run.result.benchmark], run) if run.result.benchmark in leaders else run for run in runs
    ]


def _in_groups_of(leader: Run, run: Run) -> Run:
    result, shared = run.result, leader.result.groups
    groups = [shared[predicate] for predicate in result.predicates]
    metrics = dict(result.metrics)
    for name in metrics:
        if group := group_of(name):
            recalls = result.per_predicate.get(f"R@{name.partition('@')[2]}", ())  # none past the end of a cut list
            in_group = [recall for recall, its_group in zip(recalls, groups, strict=False) if its_group == group]
            metrics[name] = statistics.fmean(in_group) if in_group else None
    source = f"{leader.result.groups_source}, as for {leader.name}"
    return replace(run, result=replace(result, metrics=metrics, predicate_groups=groups, groups_source=source))


def told_apart(runs: Sequence[Run]) -> list[Run]:
    """Rename runs until those that share a name, a task and a benchmark differ in their seed alone."""
    return _with_folders_of_repeats(_with_marks_of_seeds(_with_differences_in_names(runs)))


def _with_differences_in_names(runs: Sequence[Run]) -> list[Run]:
    """Add to each name the values on which the runs that would be averaged under it differ."""
    namesakes = grouped(runs, _plain_name)
    places_by_name: dict[Hashable, set[Place]] = defaultdict(set)
    for cell_runs in grouped(runs, _plain_cell).values():
        places_by_name[_plain_name(cell_runs[0])] |= differing_places(cell_runs)

    distinctions = {}
    for name, group in namesakes.items():
        values = [values_at(run, places_by_name[name], among=group) for run in group]
        for run, text in zip(group, _descriptions(values), strict=True):
            distinctions[id(run)] = f" ({text})" if text else run.distinction
    return [replace(run, distinction=distinctions[id(run)]) for run in runs]


def _descriptions(values: Sequence[Mapping[str, str]]) -> list[str]:
    """Each run's values as text.

    If any is too long for a name, all have only the keys that tell the runs apart, and those of the model that fit.
    """

    def texts(keys: Sequence[str]) -> list[str]:
        return [_described(run_values, keys) for run_values in values]

    def length(keys: Sequence[str]) -> int:
        return max(len(text) for text in texts(keys))

    def preference(key: str) -> tuple[bool, bool, int]:
        """The starting weights say most about a fine-tuned run."""
        return key != "MODEL.WEIGHT", not key.startswith("MODEL."), length([key])

    all_keys = list(dict.fromkeys(key for run_values in values for key in run_values))
    if length(all_keys) <= _LONGEST_DESCRIPTION:
        return texts(all_keys)
    kept: list[str] = []
    for key in sorted(all_keys, key=preference):
        tells_more_apart = len(set(texts([*kept, key]))) > len(set(texts(kept)))
        if tells_more_apart or (key.startswith("MODEL.") and length([*kept, key]) <= _LONGEST_DESCRIPTION):
            kept.append(key)
    if len(kept) == len(all_keys) or len(set(texts(kept))) < len(set(texts(all_keys))):
        return texts(all_keys)
    return [f"{text} and {len(all_keys) - len(kept)} more".lstrip() for text in texts(kept)]


def _described(values: Mapping[str, str], keys: Sequence[str]) -> str:
    details = []
    for key, value in values.items():
        if value and key in keys:
            details.append(value if key == HISTORY else f"{short_key(key)} {value}")
    return ", ".join(details)


def _plain_name(run: Run) -> Hashable:
    """The name with only those marks that are settings, and so say by themselves how two runs differ."""
    marks = run.result.marks
    return run.label, bool(marks.pair_shortlist), marks.relation_nms, run.distinction


def _plain_cell(run: Run) -> Hashable:
    return _plain_name(run), run.result.task, run.result.benchmark


def _with_marks_of_seeds(runs: Sequence[Run]) -> list[Run]:
    """A result whose test did not look for every mark takes those of another seed of its experiment."""
    known = {_plain_cell(run): run.result.marks for run in runs if run.result.has_all_marks}
    completed = []
    for run in runs:
        if not run.result.has_all_marks and (marks := known.get(_plain_cell(run))):
            marks = ResultMarks.from_fields(marks.to_fields() | run.result.marks.to_fields())
            run = replace(run, result=replace(run.result, marks=marks))
        completed.append(run)
    return completed


def _with_folders_of_repeats(runs: Sequence[Run]) -> list[Run]:
    """Add the folder to the names under which a seed occurs twice. That is a repeat, not one more sample."""
    by_seed = grouped(runs, lambda run: (cell_of(run), run.settings.get("SEED")))
    repeated_names = {first.name for first, *repeats in by_seed.values() if repeats}
    renamed = []
    for run in runs:
        if run.name in repeated_names:
            namesakes = [other.file for other in runs if other.name == run.name]
            run = replace(run, distinction=f"{run.distinction} [{result_place(run.file, namesakes)}]")
        renamed.append(run)
    return renamed


def values_at(run: Run, places: Iterable[Place], among: Sequence[Run]) -> dict[str, str]:
    """The run's values by key, as text that differs `among` those runs wherever the content does."""
    experiment = experiment_of(run)
    other_experiments = [experiment_of(other) for other in among]
    values: dict[str, str] = {}
    source_files, source_digests = [], []
    for place in sorted(experiment.keys() & places):  # a key's test value sorts before its training value
        entry = experiment[place]
        if place.key.startswith(SOURCE):
            source_files.append(place.key.split()[1].rpartition("/")[2])
            source_digests.append(entry)
            continue
        if place.key == HISTORY:
            text = ", ".join(map(without_folders, entry))
        else:
            text = entry_text(entry, [other[place] for other in other_experiments if place in other])
        if place.key not in values:
            values[place.key] = text
        elif values[place.key] != text:
            values[place.key] += f" (trained with {text})"
    if source_files:
        values[SOURCE] = f"{first_few(list(dict.fromkeys(source_files)))} #{data_digest(source_digests)[:6]}"
    return values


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
