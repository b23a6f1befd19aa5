"""`sgg compare`: from two paths to the gaps between their methods."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import h5py

from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.data.catalog import Catalog, short_name
from maskrcnn_benchmark.data.convert.psg import read_true_masks
from maskrcnn_benchmark.data.readers.triplet_table import read_table
from maskrcnn_benchmark.evaluation.formats.h5_predictions import StoredPredictions
from maskrcnn_benchmark.evaluation.formats.psg_submission import submission_at
from maskrcnn_benchmark.evaluation.intervals import Gap
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.evaluation.prediction_file import evaluate_file
from maskrcnn_benchmark.evaluation.preparation import Reading
from maskrcnn_benchmark.evaluation.zero_shot import zero_shot_for
from maskrcnn_benchmark.report.gaps import Method, gaps, what_differs
from maskrcnn_benchmark.report.rows import by_name, column_title, told_apart, with_shared_groups
from maskrcnn_benchmark.report.stored_tests import StoredTests
from maskrcnn_benchmark.report.tables import percent, text_table
from maskrcnn_benchmark.report.tables.notes import few_images_notes, notes_on_columns, notes_on_runs
from maskrcnn_benchmark.report.tables.results import METRIC_ORDER
from maskrcnn_benchmark.runs.result_folders import was_moved_aside
from maskrcnn_benchmark.runs.seeds import without_copies
from maskrcnn_benchmark.runs.stored import METRICS, PREDICTIONS, Run, find_runs
from maskrcnn_benchmark.structures.annotations import Protocol, Split, Task

_METRICS_KEY = re.compile(rb'"metrics"\s*:\s*\{')  # which a result has, and predictions have not
_FIRST_BYTES = 1 << 20  # of a file, in which it is looked for


@dataclass(frozen=True)
class Scoring:
    """What the user has said of the test. A run on the other side tells what is left out."""

    ground_truth: str | None
    root: Path | None
    task: str | None
    protocol: str | None
    matching: str | None
    zero_shot: Path | None
    test_set: str | None  # which, of runs that have several


@dataclass(frozen=True)
class Comparison:
    a: Method
    b: Method
    gaps: Mapping[str, Gap]
    paths: tuple[Path, Path]  # they tell two models of one method apart

    def to_dict(self) -> dict[str, Any]:
        sides = {"a": self.a, "b": self.b}
        return {
            "metrics": {name: asdict(gap) for name, gap in self.gaps.items()},
            **{side: {"name": method.name, "seeds": len(method.runs)} for side, method in sides.items()},
            **{key: getattr(self.a.runs[0].result, key) for key in ("task", "protocol", "split", "images", "matching")},
        }

    def __str__(self) -> str:
        runs = [*self.a.runs, *self.b.runs]
        lines = [column_title(runs)]
        for side, method, path in zip("AB", (self.a, self.b), self.paths, strict=True):
            lines.append(f"{side}: {method.name}, {len(method.runs)} seed{'s' * (len(method.runs) > 1)}, from {path}")
        rows = []
        for name in sorted(self.gaps, key=lambda name: METRIC_ORDER.index(name.partition("@")[0])):
            gap = self.gaps[name]
            interval = f"{100 * gap.low:+.2f} to {100 * gap.high:+.2f}"
            verdict = "*" if gap.is_clear else ""
            rows.append([name, percent(gap.a), percent(gap.b), f"{100 * gap.difference:+.2f}", interval, verdict])
        lines.append(text_table(["", "A", "B", "B - A", "95% interval", ""], rows))
        lines.append("* The interval leaves out 0. Any other gap may be chance.")
        if len(self.a.runs) == 1 or len(self.b.runs) == 1:
            lines.append("With one seed, the interval is about that trained model. Another seed may lie outside it.")
        lines += few_images_notes(runs[0].result) + notes_on_runs(runs) + notes_on_columns(runs, list(self.gaps))
        return "\n".join(lines)


def compare(first: Path, second: Path, scoring: Scoring) -> Comparison:
    """Each path is a run, a folder of seeds, a file of `sgg score`, or predictions."""
    tests = StoredTests(scoring.ground_truth, scoring.root)
    files = {path: _prediction_files(path) for path in (first, second)}
    sides = {path: _results(path, scoring, tests) for path in files if not files[path]}
    if len(sides) == 2:
        sides = _on_shared_test_sets(sides)
    sides = {path: _one_method(path, runs) for path, runs in sides.items()}
    beside = next((runs[0] for runs in sides.values()), None)
    for path in files.keys() - sides.keys():
        sides[path] = [_scored(file, path, scoring, beside, tests) for file in files[path]]

    if differences := what_differs(sides[first][0].result, sides[second][0].result):
        raise InputError(f"{first} and {second} cannot be compared: {'; '.join(differences)}")
    runs, num_first = with_shared_groups([*sides[first], *sides[second]]), len(sides[first])
    a, b = Method.of(runs[:num_first], tests), Method.of(runs[num_first:], tests)
    return Comparison(a, b, gaps(a, b), (first, second))


def _prediction_files(path: Path) -> list[Path]:
    """The predictions at the path. There are none if it holds results."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if submission := submission_at(path):
        return [submission]
    if path.is_dir():
        has_results = any(path.rglob(METRICS))
        return [] if has_results else sorted(path.rglob("predictions.json")) or sorted(path.rglob(PREDICTIONS))
    with path.open("rb") as file:
        is_result = _METRICS_KEY.search(file.read(_FIRST_BYTES)) and not h5py.is_hdf5(path)
    return [] if is_result else [path]


def _results(path: Path, scoring: Scoring, tests: StoredTests) -> list[Run]:
    """The latest results at the path, of the test set and the task that the user has named, if any."""
    runs = [
        run for run in find_runs([path]) if not was_moved_aside(run.file.parent) or path in (run.file, run.file.parent)
    ]
    if scoring.test_set:
        runs = [run for run in runs if scoring.test_set in (run.file.parent.name, short_name(run.result.split))]
        if not runs:
            raise InputError(f"{path}: has no result on {scoring.test_set}")
    for option in ("task", "protocol", "matching"):
        wanted = getattr(scoring, option)
        fitting = [run for run in runs if wanted in (None, getattr(run.result, option))]
        if not fitting:
            raise InputError(f"{path}: has no result with --{option} {wanted}; its predictions.h5 can be scored anew")
        runs = fitting
    return [_with_digest(run, tests) for run in runs]


def _with_digest(run: Run, tests: StoredTests) -> Run:
    """A result that knows its test set by name alone gets its digest from the set itself."""
    if run.result.split_digest or run.result.task == Task.DETECTION:
        return run
    with blame(run.file):
        _, digest = tests.ground_truth(run)
    return replace(run, result=replace(run.result, split_digest=digest))


def _on_shared_test_sets(sides: dict[Path, list[Run]]) -> dict[Path, list[Run]]:
    """Only the results that the other side has a counterpart of, unless that leaves none."""
    first, second = ({(run.result.task, run.result.benchmark) for run in runs} for runs in sides.values())
    shared = first & second
    if not shared:
        return sides
    return {
        path: [run for run in runs if (run.result.task, run.result.benchmark) in shared] for path, runs in sides.items()
    }


def _one_method(path: Path, runs: Sequence[Run]) -> list[Run]:
    """The runs, which must be seeds of one method on one test set."""
    for run in runs:
        if differences := what_differs(runs[0].result, run.result):
            raise InputError(f"{path}: holds several tests, as {differences[0]}; choose one with --test-set or --task")
    if all(run.record is None for run in runs):  # files of `sgg score`, which say nothing of their training
        if len({_rules(run) for run in runs}) > 1:
            files = first_few([run.result.marks.on_name(str(run.file)) for run in runs], 3, "; ")
            raise InputError(f"{path}: holds results under different rules, and not seeds of one method: {files}")
        return [replace(run, label=str(path)) for run in runs] if len(runs) > 1 else list(runs)
    seeds = told_apart(without_copies(runs))
    names = list(by_name(seeds))
    if len(names) > 1:
        raise InputError(f"{path}: holds several methods, and not seeds of one: {first_few(names, 3, '; ')}")
    return seeds


def _rules(run: Run) -> tuple[object, ...]:
    """The user's choices in `sgg score` that change a figure."""
    return run.result.marks.copies_kept, tuple(run.result.reading.get("names_matched_by", ()))


def _scored(file: Path, given: Path, scoring: Scoring, beside: Run | None, tests: StoredTests) -> Run:
    """The result of a predictions file. What `scoring` leaves open is as for the run `beside` it."""
    task = scoring.task or (StoredPredictions(file).task if h5py.is_hdf5(file) else beside and beside.result.task)
    if not task:
        raise InputError(f"{file}: to score predictions, give their --task")
    split = _ground_truth(file, scoring, beside, tests)
    if protocol := scoring.protocol or (beside and beside.result.protocol):
        split = replace(split, protocol=Protocol(protocol))
    matching = Matching(scoring.matching or (beside.result.matching if beside else Matching.MANY_TO_ONE))
    reading = Reading(table=read_table(file))
    if beside and beside.result.on_masks:
        reading = replace(reading, true_masks=read_true_masks(Catalog(scoring.root or Path("datasets")), split.name))
    zero_shot, novel = zero_shot_for(split, scoring.zero_shot), beside.result.novel if beside else None
    return Run(str(given), file, evaluate_file(split, file, Task(task), zero_shot, matching, None, novel, reading))


def _ground_truth(file: Path, scoring: Scoring, beside: Run | None, tests: StoredTests) -> Split:
    if scoring.ground_truth:
        return Catalog(scoring.root or Path("datasets")).read(scoring.ground_truth)
    if beside is None or beside.record is None:
        raise InputError(f"{file}: to score predictions, give their --ground-truth")
    with blame(beside.file):
        split, _ = tests.ground_truth(beside)
    return split
