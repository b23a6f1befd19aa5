"""Finding and reading results on disk."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from maskrcnn_benchmark.common.errors import InputError, printable
from maskrcnn_benchmark.common.files import read_json, write_json
from maskrcnn_benchmark.runs.curve import Curve
from maskrcnn_benchmark.runs.record import Record, ResultRecord
from maskrcnn_benchmark.runs.result import Cost, Details, Result
from maskrcnn_benchmark.runs.upgrade import upgrade

METRICS, DETAILS, PREDICTIONS, CONFIG = "metrics.json", "details.json", "predictions.h5", "config.yml"  # of a test
_SWEEP_ROW = ".sgg-row"

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """A stored result, as one seed of a row in a table."""

    label: str  # what the user, its sweep or its method calls it
    file: Path
    result: Result
    distinction: str = ""  # what tells it from other runs with that label
    is_quoted: bool = False  # its metrics are the paper's
    copies: tuple[Path, ...] = ()  # other files with the same result, which do not count

    @cached_property
    def name(self) -> str:
        """The row's name. It has the marks in it, since every format of a table keeps the name."""
        return self.result.marks.on_name(self.label, self.result.method) + self.distinction

    @property
    def record(self) -> ResultRecord | None:
        """None for a file of `sgg score`."""
        return self.result.record

    @property
    def settings(self) -> dict[str, Any]:
        return self.record.settings if self.record else {}

    @property
    def folder(self) -> Path:
        """The run's folder for a file in `inference/<data set>`, and else the file's."""
        above_result = self.file.parent.parent
        return above_result.parent if above_result.name == "inference" else self.file.parent

    @cached_property
    def details(self) -> Details | None:
        file = self.file.with_name(DETAILS)
        return _read(file, Details.from_dict, "a file of `sgg test`") if self.record and file.is_file() else None

    @property
    def cost(self) -> Cost | None:
        return self.details.cost if self.details else None

    def curves(self) -> list[Curve]:
        """Those in its folder that are of its weights and settings."""
        curves = []
        for path in sorted(self.folder.glob("curves/*.json")):
            with suppress(InputError):  # a file of the user's
                curves.append(read_curve(path))
        return [curve for curve in curves if self.record and curve.belongs_to(self.record)]

    def was_trained_in_its_folder(self) -> bool:
        """Whether the training curves in its folder are its model's, which may only have been tested there."""
        if self.record is None or self.record.training is None:
            return False
        file = self.folder / "record.json"
        if not file.is_file():
            return True
        differences = _read(file, Record.from_dict, "a run's record").differences(self.record.training)
        return all(difference.key == "SOLVER.MAX_ITER" for difference in differences)


def read_result(file: Path) -> Result:
    result = _read(file, Result.from_dict, "a metrics file of `sgg test` or `sgg score`")
    if not isinstance(result.metrics, dict):
        raise InputError(f"{file}: is not a metrics file of `sgg test` or `sgg score`")
    if any(isinstance(value, dict) for value in result.metrics.values()):
        raise InputError(f"{file}: is a file of `sgg compare`, and not a result")
    return result


def read_curve(file: Path) -> Curve:
    return _read(file, Curve.from_dict, "a file of `sgg curve`")


def _read(file: Path, from_dict: Callable[[dict[str, Any]], T], kind: str) -> T:
    content = read_json(file)
    try:
        return from_dict(upgrade(content, file))
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InputError(f"{file}: is not {kind}") from None


def read_run(file: Path) -> Run:
    """A file that the user has named is called so. A metrics.json is called as its sweep's row, or as its method."""
    result = read_result(file)
    if file.stem != "metrics":
        return Run(file.stem, file, result)
    return Run(_sweep_row(file).get("name") or result.method or file.parent.name, file, result)


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Read the results at these paths. Each is a metrics file, or a folder with runs anywhere below it."""
    runs = {}  # by real path, so that a file that is reached twice counts once
    for path in paths:
        found = _runs_below(path) if path.is_dir() else [read_run(path)]
        if not found:
            raise InputError(f"{path}: holds no {METRICS}; `sgg test` writes one")
        for run in sorted(found, key=_place_in_sweep):
            runs[run.file.resolve()] = run
    return _with_split_digests(list(runs.values()))


def _runs_below(folder: Path) -> list[Run]:
    """Skip each metrics.json of another program. One in a run's inference folder is a damaged result, and an error."""
    runs = []
    for file in sorted(folder.rglob(METRICS)):
        if file.parent.suffix == ".partial":  # a test that is under way
            continue
        try:
            runs.append(read_run(file))
        except InputError as error:
            if "inference" in file.resolve().parts[-3:-1]:
                raise
            # The log goes to the standard output, where it would spoil a table that is piped into a file.
            print(printable(f"sgg: warning: skipped {error}"), file=sys.stderr)
    return runs


def _with_split_digests(runs: Sequence[Run]) -> list[Run]:
    """Give a result that has no digest of its split that of the one split with its name and counts."""
    digests = defaultdict(set)
    for run in runs:
        if run.result.split_digest:
            digests[run.result.benchmark_by_name].add(run.result.split_digest)
    completed = []
    for run in runs:
        candidates = digests[run.result.benchmark_by_name]
        if len(candidates) == 1:
            [digest] = candidates
            run = replace(run, result=replace(run.result, split_digest=digest))
        completed.append(run)
    return completed


def note_sweep_row(folder: Path, name: str, place: int) -> None:
    """Leave a row's name and place in the folder of its seeds, for reports."""
    write_json(folder / _SWEEP_ROW, {"name": name, "place": place}, indent=None)


def _sweep_row(result_file: Path) -> dict[str, Any]:
    """For a file in <row>/<seed>/inference/<data set>."""
    note = result_file.resolve().parent.parent.parent.parent / _SWEEP_ROW
    return read_json(note) if note.is_file() else {}


def _place_in_sweep(run: Run) -> tuple[Path, int]:
    """A key that keeps each sweep's rows together, and in their order."""
    row = _sweep_row(run.file)
    return (run.file.resolve().parents[4], row["place"]) if row else (run.file.resolve(), 0)
