"""Finding results on disk, with the records of what gave them."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.checkpoint.upgrade import upgrade
from maskrcnn_benchmark.common.errors import InputError, printable
from maskrcnn_benchmark.common.files import read_json, write_json
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.in_use import head_choices, method_name
from maskrcnn_benchmark.config.loading import SHIPPED, load_config
from maskrcnn_benchmark.config.run_folder import read_saved_config
from maskrcnn_benchmark.config.schema import Flat
from maskrcnn_benchmark.report.curves import Curve
from maskrcnn_benchmark.report.paper import PublishedTable, paper_setting
from maskrcnn_benchmark.report.runs import Benchmark, Run, with_known_benchmarks
from maskrcnn_benchmark.runs.record import ResultRecord

_RESULT_KEYS = {"metrics", "task", "protocol", "split", "images"}
_SWEEP_ROW = ".sgg-row"
MOVED_ASIDE = ".sgg-moved-aside"  # it holds the name that its folder was given


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Read the results at these paths. Each is a metrics file, or a folder with runs anywhere below it."""
    files: dict[Path, Path] = {}  # by real path, so that a file that is reached twice is read once
    for path in paths:
        found = sorted(path.rglob("metrics.json")) if path.is_dir() else [path]
        found = [file for file in found if file.parent.suffix != ".partial"]  # a test that is under way
        if path.is_dir():
            found = _without_foreign_files(found)
        if not found:
            raise InputError(f"{path}: holds no metrics.json; `sgg test` writes one")
        for file in sorted(found, key=_place_in_sweep):
            files[file.resolve()] = file
    return with_known_benchmarks([read_run(file) for file in files.values()])


def note_sweep_row(folder: Path, name: str, place: int) -> None:
    """Leave a row's name and place in the folder of its seeds, for reports."""
    write_json(folder / _SWEEP_ROW, {"name": name, "place": place}, indent=None)


def _sweep_row(result_file: Path) -> dict[str, Any]:
    """For a file in <row>/<seed>/inference/<data set>."""
    note = result_file.resolve().parent.parent.parent.parent / _SWEEP_ROW
    return read_json(note) if note.is_file() else {}


def _place_in_sweep(result_file: Path) -> tuple[Path, int]:
    """A key that keeps each sweep's rows together, and in their order."""
    row = _sweep_row(result_file)
    return (result_file.resolve().parents[4], row["place"]) if row else (result_file.resolve(), 0)


def was_moved_aside(folder: Path) -> bool:
    """Whether a later test has taken this result's place. A folder that the user has copied or renamed is theirs."""
    note = folder / MOVED_ASIDE
    return note.is_file() and note.read_text(encoding="utf-8") == folder.name


def _without_foreign_files(files: Sequence[Path]) -> list[Path]:
    """Skip each metrics.json of another program. One in a run's inference folder is a damaged result, and an error."""
    kept = []
    for file in files:
        try:
            _read_result(file)
        except InputError as error:
            folder = file.parent.resolve()
            if "inference" in (folder.name, folder.parent.name):
                raise
            # The log goes to the standard output, where it would spoil a table that is piped into a file.
            print(printable(f"sgg: warning: skipped {error}"), file=sys.stderr)
        else:
            kept.append(file)
    return kept


def _read_result(file: Path) -> dict[str, Any]:
    result = read_json(file)
    if not isinstance(result, dict) or not result.keys() >= _RESULT_KEYS or not isinstance(result["metrics"], dict):
        raise InputError(f"{file}: is not a metrics file of `sgg test` or `sgg score`")
    if any(isinstance(value, dict) for value in result["metrics"].values()):
        raise InputError(f"{file}: is a file of `sgg compare`, and not a result")
    return result


def read_run(file: Path, name: str = "") -> Run:
    """Read one metrics file, with its record and its curves.

    Without a `name`, a file that the user has named gives its stem. A metrics.json gives its row of a sweep, or
    else its method or its folder.
    """
    result = _read_result(file)
    record = _record_of(result, file)
    method = method_name(record.settings) if record else ""
    if not name and file.stem != "metrics":
        name = file.stem
    name = name or _sweep_row(file).get("name") or method or file.parent.name
    run = Run(marked_name(name, method, result), file, result, record)
    if record is None:
        return run
    curves = [curve for curve in _curves_in(run.folder) if curve.belongs_to(record)]
    return replace(run, curves=tuple(curves))


def _curves_in(run_folder: Path) -> list[Curve]:
    curves = []
    for path in sorted(run_folder.glob("curves/*.json")):
        with suppress(InputError):  # a file of the user's
            curves.append(read_curve(path))
    return curves


def marked_name(name: str, method: str, result: dict[str, Any]) -> str:
    """The name with what a reader must know of the row, since every format of a table keeps the name."""
    marks = []
    if "approximate" in method or result.get("pair_shortlist"):
        marks.append("approximate")
    if result.get("relation_nms"):
        marks.append("relation NMS")
    if result.get("training_images"):
        marks.append("on training images")
    missing = [mark for mark in marks if mark.casefold() not in name.casefold()]
    if not missing:
        return name
    return f"{name} ({', '.join(missing)})"


def _record_of(result: dict[str, Any], file: Path) -> ResultRecord | None:
    """What gave the result, or None for a file of `sgg score`."""
    try:
        upgrade(result, file)
        return ResultRecord.from_dict(result["record"]) if "record" in result else None
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{file}: its record is not one that `sgg test` writes") from None


def saved_config(result_file: Path) -> Flat:
    """The config of the test that wrote a metrics file, or the defaults if it is gone."""
    has_config = result_file.with_name("config.yml").is_file()
    return schema.defaults() | (read_saved_config(result_file.with_name("config.yml")) if has_config else {})


def read_curve(path: Path) -> Curve:
    content = read_json(path)
    try:
        return Curve.from_dict(content, ResultRecord.from_dict(upgrade(content, path)["record"]))
    except (TypeError, KeyError, AttributeError):
        raise InputError(f"{path}: is not a file of `sgg curve`") from None


def with_published(runs: Sequence[Run]) -> list[Run]:
    """For runs on a standard benchmark, add what the paper's Tables 1 to 3 give for the same method."""
    quoted: dict[tuple[str, Benchmark, str], Run] = {}
    for run in runs:
        setting = paper_setting(run.result) if run.record else None
        if setting is None:
            continue
        for table in _main_tables():
            for row in _rows_of_method(table, setting, _method(run.settings)):
                key = (row, run.benchmark, setting)
                metrics = table.fractions(row, setting)
                if key in quoted:  # each table has some of a row's metrics
                    metrics = quoted[key].result["metrics"] | metrics
                quoted[key] = run.quoting(method_name(run.settings), metrics)
    return [*runs, *quoted.values()]


@cache
def _main_tables() -> list[PublishedTable]:
    return [PublishedTable.read(number) for number in (1, 2, 3)]


def _rows_of_method(table: PublishedTable, setting: str, method: tuple[str, Flat]) -> list[str]:
    """The rows of the table that have figures for this method in this setting."""
    rows = []
    for row, figures in table.rows.items():
        any_setting = next(iter(figures))  # a row's method is the same in all
        if setting in figures and _paper_method(row, any_setting) == method:
            rows.append(row)
    return rows


def paper_config(row: str, setting: str) -> Flat:
    """The shipped config of one of the paper's runs."""
    return schema.flatten(load_config(SHIPPED / "paper" / row / f"{setting}.yaml"))


def _method(settings: Flat) -> tuple[str, Flat]:
    """What two runs must share to be of one method."""
    return method_name(settings), head_choices(settings)


@cache
def _paper_method(row: str, setting: str) -> tuple[str, Flat]:
    return _method(paper_config(row, setting))
