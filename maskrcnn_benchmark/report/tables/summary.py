"""From runs to their tables, with each row's gap to a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.report.gaps import Method, gaps
from maskrcnn_benchmark.report.rows import (
    TASK_TITLES,
    baseline_of,
    by_column,
    by_name,
    grouped,
    told_apart,
    with_shared_groups,
)
from maskrcnn_benchmark.report.short_paths import without_folders
from maskrcnn_benchmark.report.stored_tests import StoredTests
from maskrcnn_benchmark.report.tables.columns import columns_named
from maskrcnn_benchmark.report.tables.comparison import Cell, Table, paper_tables, summary_tables
from maskrcnn_benchmark.report.tables.paper import quoted_runs
from maskrcnn_benchmark.runs.seeds import without_copies
from maskrcnn_benchmark.runs.stored import Run
from maskrcnn_benchmark.structures.annotations import Task


@dataclass(frozen=True)
class Summary:
    """What a report or a sweep shows."""

    runs: list[Run]  # named as their rows
    tables: list[Table]
    baselines: list[str]  # the names of the baseline, which may have other marks on each test set
    tests: StoredTests

    @classmethod
    def of_report(
        cls, found: Sequence[Run], tests: StoredTests, metrics: Sequence[str] = (), baseline: str | None = None
    ) -> "Summary":
        """The paper's tables with its figures, or else one table of `metrics`."""
        runs = with_shared_groups(told_apart(without_copies(found)))
        baselines = _rows_meant(baseline, runs) if baseline else []
        rows = [*runs, *quoted_runs(runs)]
        tables = summary_tables(rows, columns_named(metrics, runs)) if metrics else paper_tables(rows)
        return cls(runs, [_with_gaps(table, baselines, tests) for table in tables], baselines, tests)

    @classmethod
    def of_sweep(
        cls, found: Sequence[Run], columns: Sequence[str], baseline: str | None, choices: Sequence[Table]
    ) -> "Summary":
        """The tables of its tests, and then those of its `choices` on validation."""
        runs, tests = with_shared_groups(told_apart(found)), StoredTests()
        baselines = list(by_name(run for run in runs if run.label == baseline))
        tables = [_with_gaps(table, baselines, tests) for table in summary_tables(runs, columns)]
        return cls(runs, [*tables, *choices], baselines, tests)


def _rows_meant(given: str, runs: Sequence[Run]) -> list[str]:
    """The names of the row that the user means: by its name, with or without its marks, or by a path."""
    path = Path(given).expanduser().resolve()
    named = [run for run in runs if given in (run.label, run.label + run.distinction)]
    meant = named or [run for run in runs if run.file.resolve().is_relative_to(path)]
    names = list(by_name(meant))
    if given in by_name(runs):
        return [given, *(name for name in names if name != given)]
    if not meant:
        hint = suggestion(given, by_name(runs))
        raise InputError(f"the baseline {given} is neither the name of a row nor the path of one.{hint}")
    if len({run.label for run in meant}) > 1 or any(len(by_name(column)) > 1 for column in by_column(meant)):
        raise InputError(f"the baseline {given} holds several rows; name one of: {'; '.join(names)}")
    return names


def _with_gaps(table: Table, baselines: Sequence[str], tests: StoredTests) -> Table:
    """The table with each cell's gap to the baseline. If it lacks that row, the first stands for it."""
    shown = [run for run in table.runs if run.name in table.rows]
    measured = [run for run in shown if not run.is_quoted and run.result.task is not Task.DETECTION]
    if len(by_name(measured)) < 2:
        return table
    baseline = baseline_of(measured, baselines)
    rows = {name: list(cells) for name, cells in table.rows.items()}
    notes = []
    for task, task_runs in grouped(measured, lambda run: run.result.task).items():
        seeds = by_name(task_runs)
        if baseline not in seeds:
            continue
        try:
            base = Method.of(seeds.pop(baseline), tests)
        except InputError as error:
            notes.append(f"No intervals against {baseline}: {without_folders(error)}.")
            continue
        columns = {metric: place for place, (title, metric) in enumerate(table.columns) if title == TASK_TITLES[task]}
        for name in progress(seeds, "Resampling", len(seeds), "row"):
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
