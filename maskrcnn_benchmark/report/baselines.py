"""Setting the rows of tables against a baseline: their gaps with intervals, and the keys in which they differ."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.report.comparison import Cell, Table
from maskrcnn_benchmark.report.gaps import Method, gaps
from maskrcnn_benchmark.report.runs import TASK_TITLES, Run
from maskrcnn_benchmark.report.seeds import differing_places, entry_text, values_at
from maskrcnn_benchmark.report.short_paths import without_folders
from maskrcnn_benchmark.report.stored_tests import StoredTests


def baseline_named(given: str, runs: Sequence[Run]) -> str:
    """The name of the row that the user means, by that name or by a path."""
    names = list(dict.fromkeys(run.name for run in runs if not run.is_quoted))
    if given in names:
        return given
    path = Path(given).expanduser().resolve()
    there = {run.name for run in runs if run.file.resolve().is_relative_to(path)}
    under_path = [name for name in names if name in there]
    if len(under_path) == 1:
        return under_path[0]
    if under_path:
        raise InputError(f"the baseline {given} holds several rows; name one of: {'; '.join(under_path)}")
    raise InputError(
        f"the baseline {given} is neither the name of a row nor the path of one.{suggestion(given, names)}"
    )


def with_gaps(tables: Sequence[Table], baseline: str | None, tests: StoredTests) -> list[Table]:
    """The tables with each cell's gap to the baseline. In a table that lacks that row, the first stands for it."""
    return [_with_gaps(table, baseline, tests) for table in tables]


def _with_gaps(table: Table, chosen: str | None, tests: StoredTests) -> Table:
    measured = [run for run in table.runs if not run.is_quoted and run.name in table.rows and run.task != "detection"]
    names = list(dict.fromkeys(run.name for run in measured))
    if len(names) < 2:
        return table
    baseline = chosen if chosen in names else names[0]
    rows = {name: list(cells) for name, cells in table.rows.items()}
    notes = []
    for task in dict.fromkeys(run.task for run in measured if run.name == baseline):
        seeds = {name: [run for run in measured if (run.name, run.task) == (name, task)] for name in names}
        try:
            base = Method.of(seeds.pop(baseline), tests)
        except InputError as error:
            notes.append(f"No intervals against {baseline}: {without_folders(error)}.")
            continue
        columns = {metric: place for place, (title, metric) in enumerate(table.columns) if title == TASK_TITLES[task]}
        for name in progress([name for name in seeds if seeds[name]], "Resampling", len(seeds), "row"):
            try:
                found = gaps(base, Method.of(seeds[name], tests), only=columns)
            except InputError as error:
                notes.append(f"No intervals for {name}: {without_folders(error)}.")
                continue
            for metric, gap in found.items():
                cell = rows[name][columns[metric]]
                assert isinstance(cell, Cell)
                rows[name][columns[metric]] = replace(cell, gap=gap)
    return replace(table, rows=rows, notes=table.notes + notes, baseline=baseline)


def changed_keys(run: Run, base: Run) -> dict[str, tuple[str, str]]:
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
