"""Many runs as tables. Seeds are averaged; runs on other tasks, splits or protocols never share a column."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from maskrcnn_benchmark.evaluation.intervals import Gap
from maskrcnn_benchmark.report.rows import TASK_TITLES, by_benchmark, by_name, grouped
from maskrcnn_benchmark.report.tables.columns import (
    OPERATIONS,
    PARAMETERS,
    PREDICATE_RANK,
    TIME,
    WITH_FROZEN,
    decimals_of,
    is_percentage,
    value_in,
)
from maskrcnn_benchmark.report.tables.notes import notes_on_columns, notes_on_runs, timed_on
from maskrcnn_benchmark.report.tables.paper import ZERO_SHOT_LIST
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.runs.stored import Run
from maskrcnn_benchmark.structures.annotations import Protocol
from maskrcnn_benchmark.structures.prediction import RANKS

_RECALLS = ("mR@20", "mR@50", "mR@100", "R@20", "R@50", "R@100", "F@100")
_SUMMARY = ("R@20", "R@100", "mR@20", "mR@100", "F@100", "zR@100")
_NOVEL = ("novel_object_R", "novel_relation_R", "novel_mR")
_ZERO_SHOT = ("zR@20", "zR@50", "zR@100")
_OPEN_IMAGES = ("mR@50", "R@50", "wmAP_rel", "wmAP_phr", "score_wtd")
_DETECTION = ("mAP@0.5",)


@dataclass(frozen=True)
class Cell:
    """One metric of one row, over the row's seeds. A metric is in percent."""

    mean: float
    deviation: float | None  # the sample standard deviation; None for one seed
    seeds: int
    is_best: bool = False  # of its column
    gap: Gap | None = None  # to the baseline


@dataclass(frozen=True)
class Table:
    """A comparison on one benchmark, ready to be written in any format."""

    title: str
    columns: list[tuple[str, str]]  # task and metric
    rows: dict[str, list[Cell | None]]  # by name, with a cell for each column
    notes: list[str]
    runs: Sequence[Run]
    baseline: str = ""  # the row that the gaps are to


def paper_tables(runs: Sequence[Run]) -> Iterator[Table]:
    """The tables of each benchmark, in the layout of the paper's Tables 1 to 3, and one of what the models cost."""
    for title, benchmark_runs in by_benchmark(runs):
        result = benchmark_runs[0].result
        if not result.predicates:
            yield table_of(f"Detection on {title}", benchmark_runs, _DETECTION)
        elif result.protocol is Protocol.OPEN_IMAGES:
            yield table_of(f"Relations on {title}", benchmark_runs, _OPEN_IMAGES)
        else:
            yield table_of(f"Recall and mean recall on {title}", benchmark_runs, _RECALLS)
            for (source, _), group in _by_zero_shot(benchmark_runs).items():
                yield table_of(f"Zero-shot recall on {title}, over {source}", group, _ZERO_SHOT)
        if result.novel:
            yield table_of(f"Novel recall on {title}", benchmark_runs, _novel_columns(result, RANKS))
        if any(run.cost for run in benchmark_runs):
            of_pairs = [] if result.protocol is Protocol.OPEN_IMAGES else ["pR@100"]
            columns = [*of_pairs, PREDICATE_RANK, PARAMETERS, TIME]
            if any(run.cost and run.cost.multiply_adds is not None for run in benchmark_runs):
                columns.append(OPERATIONS)
            yield table_of(f"Pairs, size and speed on {title}", benchmark_runs, columns)


def summary_tables(runs: Sequence[Run], columns: Sequence[str]) -> Iterator[Table]:
    """One table for each benchmark. zR is left out of it unless all its runs have the same unseen triplets."""
    for title, benchmark_runs in by_benchmark(runs):
        result = benchmark_runs[0].result
        of_relations = _OPEN_IMAGES if result.protocol is Protocol.OPEN_IMAGES else _SUMMARY
        of_novel = _novel_columns(result, [result.main_rank])
        shown = columns or ((*of_relations, *of_novel) if result.predicates else _DETECTION)
        if len(_by_zero_shot(benchmark_runs)) != 1:
            shown = [column for column in shown if "zR" not in column]
        yield table_of(title, benchmark_runs, shown)


def _novel_columns(result: Result, ranks: Sequence[int]) -> list[str]:
    return [f"{name}@{k}" for name in _NOVEL for k in ranks if f"{name}@{k}" in result.metrics]


def _by_zero_shot(runs: Sequence[Run]) -> dict[tuple[str | None, int], list[Run]]:
    """The runs that have a zR, by the source of their unseen triplets and the number of images that have one."""
    measured = [run for run in runs if run.result.metrics.get("zR@100") is not None and not run.is_quoted]
    groups = grouped(measured, lambda run: (run.result.zero_shot_source, run.result.images_scored_zero_shot))
    for (source, _), group in groups.items():
        if source == ZERO_SHOT_LIST:
            group += [run for run in runs if run.is_quoted and "zR@100" in run.result.metrics]
    return groups


def table_of(title: str, runs: Sequence[Run], metrics: Sequence[str]) -> Table:
    """A table of runs on one benchmark. Runs of one name share a row, and each task has a column for each metric."""
    metrics = _with_companions(metrics, runs)
    tasks = [task for task in TASK_TITLES if any(run.result.task == task for run in runs)]
    seeds = grouped(runs, lambda run: (run.name, run.result.task.value))
    rows = {}
    for name in _row_names(runs):
        cells = [_cell(seeds.get((name, task), []), metric) for task in tasks for metric in metrics]
        if any(cells):
            rows[name] = cells

    shown_runs = [run for run in runs if run.name in rows]
    measured = [run for run in shown_runs if not run.is_quoted]
    notes = _seed_notes(rows) + notes_on_runs(measured) + notes_on_columns(shown_runs or runs, metrics)
    if len(measured) < len(shown_runs):
        notes.append("Rows marked (paper) are quoted from Kang and Yoo, 2023.")
    columns = [(TASK_TITLES[task], metric) for task in tasks for metric in metrics]
    # A quoted figure was not measured here, and one on images that have shaped the model is too high.
    competing = {run.name for run in measured if run.result.marks.is_held_out}
    for place, (_, metric) in enumerate(columns):
        if metric != TIME or len(timed_on(shown_runs)) == 1:
            _mark_best([cells for name, cells in rows.items() if name in competing], place, metric)
    return Table(title, columns, rows, notes, runs)


def _mark_best(rows: list[list[Cell | None]], place: int, column: str) -> None:
    """Mark the best cell at this place of the rows, and any that is written the same. One alone is not the best."""
    cells = {row: cell for row, cells in enumerate(rows) if (cell := cells[place])}
    if len(cells) < 2:
        return
    written = {row: round(cell.mean, decimals_of(column)) for row, cell in cells.items()}
    best = max(written.values()) if is_percentage(column) else min(written.values())
    for row, cell in cells.items():
        rows[row][place] = replace(cell, is_best=written[row] == best)


def _with_companions(metrics: Sequence[str], runs: Sequence[Run]) -> list[str]:
    """Add the mean over the predicates that the split has, if it lacks some, and the other count of parameters."""
    extended = list(metrics)
    mean_recalls = [metric for metric in metrics if metric.startswith("mR@")]
    if mean_recalls and runs[0].result.absent_predicates and f"present-{mean_recalls[-1]}" not in metrics:
        extended.insert(extended.index(mean_recalls[-1]) + 1, f"present-{mean_recalls[-1]}")
    if PARAMETERS in metrics:
        counts = [count for count in (PARAMETERS, WITH_FROZEN) if any(value_in(count, run) is not None for run in runs)]
        place = extended.index(PARAMETERS)
        extended[place : place + 1] = counts or [PARAMETERS]
    return extended


def _row_names(runs: Sequence[Run]) -> list[str]:
    """The names in the order given, with the paper's figures under the last row of their method."""
    names = list(by_name(run for run in runs if not run.is_quoted))
    for quoted_name in by_name(run for run in runs if run.is_quoted):
        method = quoted_name.removesuffix(" (paper)")
        position = len(names)
        for row, name in enumerate(names):
            if name == method or name.startswith((f"{method} (", f"{method} [")):
                position = row + 1
        names.insert(position, quoted_name)
    return names


def _cell(seeds: Sequence[Run], metric: str) -> Cell | None:
    """The metric over the seeds, or None unless all of them have it. One seed is enough for a count."""
    values = [value for run in seeds if (value := value_in(metric, run)) is not None]
    if values and metric in (PARAMETERS, WITH_FROZEN):
        values = values[:1] * len(seeds)
    if not seeds or len(values) < len(seeds):
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return Cell(statistics.fmean(values), deviation, len(values))


def _seed_notes(rows: dict[str, list[Cell | None]]) -> list[str]:
    notes = []
    for name, cells in rows.items():
        seed_counts = sorted({cell.seeds for cell in cells if cell})
        if seed_counts != [1]:
            how_many = " or ".join(str(count) for count in seed_counts)
            notes.append(f"{name}: mean and standard deviation over {how_many} seeds.")
    return notes
