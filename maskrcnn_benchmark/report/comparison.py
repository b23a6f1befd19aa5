"""Many runs as tables. Seeds are averaged; runs on other tasks, splits or protocols never share a column."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.evaluation.intervals import Gap
from maskrcnn_benchmark.report.columns import (
    PARAMETERS,
    PLAIN_COLUMNS,
    PREDICATE_RANK,
    TIME,
    column_named,
    decimals_of,
    is_percentage,
    value_in,
)
from maskrcnn_benchmark.report.notes import absent_predicates_note, cost_notes, notes_on_runs
from maskrcnn_benchmark.report.paper import ZERO_SHOT_LIST
from maskrcnn_benchmark.report.runs import TASK_TITLES, Benchmark, Run, by_benchmark

_RECALLS = ("mR@20", "mR@50", "mR@100", "R@20", "R@50", "R@100", "F@100")
_SUMMARY = ("R@20", "R@100", "mR@20", "mR@100", "F@100", "zR@100")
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
    for benchmark, benchmark_runs in by_benchmark(runs).items():
        if not benchmark.relations:
            yield table_of(f"Detection on {benchmark}", benchmark_runs, _DETECTION)
        elif benchmark.protocol == "open_images":
            yield table_of(f"Relations on {benchmark}", benchmark_runs, _OPEN_IMAGES)
        else:
            yield table_of(f"Recall and mean recall on {benchmark}", benchmark_runs, _RECALLS)
            for (source, _), group in _by_zero_shot(benchmark_runs).items():
                yield table_of(f"Zero-shot recall on {benchmark}, over {source}", group, _ZERO_SHOT)
        if any(run.cost for run in benchmark_runs):
            yield table_of(f"Pairs, size and speed on {benchmark}", benchmark_runs, _pairs_and_cost(benchmark_runs))


def summary_tables(runs: Sequence[Run], metrics: Sequence[str]) -> Iterator[Table]:
    """One table for each benchmark. zR is left out of it unless all its runs have the same unseen triplets."""
    for benchmark, benchmark_runs in by_benchmark(runs).items():
        shown_metrics = [column_named(name) for name in metrics] or _usual_metrics(benchmark)
        if len(_by_zero_shot(benchmark_runs)) != 1:
            shown_metrics = [metric for metric in shown_metrics if "zR" not in metric]
        yield table_of(str(benchmark), benchmark_runs, shown_metrics)


def check_columns(names: Sequence[str], runs: Sequence[Run]) -> None:
    """Refuse a name that is no column of these runs."""
    known = {metric for run in runs for metric in run.result["metrics"]} | PLAIN_COLUMNS.keys()
    for name in names:
        if name not in known and is_percentage(column_named(name)):
            raise InputError(f"no run has {name}.{suggestion(name, known)}")


def _pairs_and_cost(runs: Sequence[Run]) -> list[str]:
    has_pair_recall = any("pR@100" in run.result["metrics"] for run in runs)  # Open Images' protocol has none
    of_pairs = ["pR@100", PREDICATE_RANK] if has_pair_recall else [PREDICATE_RANK]
    return [*of_pairs, PARAMETERS, TIME]


def _usual_metrics(benchmark: Benchmark) -> Sequence[str]:
    if not benchmark.relations:
        return _DETECTION
    if benchmark.protocol == "open_images":
        return _OPEN_IMAGES
    return _SUMMARY


def _by_zero_shot(runs: Sequence[Run]) -> dict[tuple[str, int], list[Run]]:
    """The runs that have a zR, by the source of their unseen triplets and the number of images that have one."""
    groups = defaultdict(list)
    for run in runs:
        if run.result["metrics"].get("zR@100") is not None and not run.is_quoted:
            groups[run.result["zero_shot_source"], run.result["images_scored_zero_shot"]].append(run)
    quoted = [run for run in runs if run.is_quoted and "zR@100" in run.result["metrics"]]
    for (source, _), group in groups.items():
        if source == ZERO_SHOT_LIST:
            group.extend(quoted)
    return groups


def table_of(title: str, runs: Sequence[Run], metrics: Sequence[str]) -> Table:
    """A table of runs on one benchmark. Runs of one name share a row, and each task has a column for each metric."""
    lacks_predicates = bool(runs[0].result.get("absent_predicates"))
    if lacks_predicates:
        metrics = _with_mean_over_present(metrics)
    tasks_present = {run.task for run in runs}
    tasks = [task for task in TASK_TITLES if task in tasks_present]

    rows = {}
    for name in _row_names(runs):
        cells = []
        for task in tasks:
            seeds = [run for run in runs if run.name == name and run.task == task]
            cells += [_cell(seeds, metric) for metric in metrics]
        if any(cells):
            rows[name] = cells

    shown_runs = [run for run in runs if run.name in rows]
    notes = _seed_notes(rows)
    notes += notes_on_runs([run for run in shown_runs if not run.is_quoted])
    notes += cost_notes(shown_runs, metrics)
    if lacks_predicates and any("mR" in metric for metric in metrics):
        notes.append(absent_predicates_note(runs[0]))
    if any(run.is_quoted for run in shown_runs):
        notes.append("Rows marked (paper) are quoted from Kang and Yoo, 2023.")
    columns = [(TASK_TITLES[task], metric) for task in tasks for metric in metrics]
    # A quoted figure was not measured here, and one on training images is too high.
    competing = {run.name for run in shown_runs if not run.is_quoted and not run.result.get("training_images")}
    for place, (_, metric) in enumerate(columns):
        _mark_best([cells for name, cells in rows.items() if name in competing], place, metric, shown_runs)
    return Table(title, columns, rows, notes, runs)


def _mark_best(rows: list[list[Cell | None]], place: int, column: str, runs: Sequence[Run]) -> None:
    """Mark the best cell at this place of the rows, and any that is written the same. One alone is not the best."""
    if column == TIME and len({run.cost["timed_on"] for run in runs if "timed_on" in run.cost}) > 1:
        return
    cells = {row: cell for row, cells in enumerate(rows) if (cell := cells[place])}
    if len(cells) < 2:
        return
    written = {row: round(cell.mean, decimals_of(column)) for row, cell in cells.items()}
    best = max(written.values()) if is_percentage(column) else min(written.values())
    for row, cell in cells.items():
        rows[row][place] = replace(cell, is_best=written[row] == best)


def _with_mean_over_present(metrics: Sequence[str]) -> list[str]:
    """Add the mean over the predicates that the split has, after the last mR column and at its K."""
    extended = list(metrics)
    mean_recall_columns = [column for column, metric in enumerate(metrics) if metric.startswith("mR@")]
    if mean_recall_columns:
        last = mean_recall_columns[-1]
        over_present = f"present-{metrics[last]}"
        if over_present not in metrics:
            extended.insert(last + 1, over_present)
    return extended


def _row_names(runs: Sequence[Run]) -> list[str]:
    """The names in the order given, with the paper's figures under the last row of their method."""
    names = list(dict.fromkeys(run.name for run in runs if not run.is_quoted))
    for quoted_name in dict.fromkeys(run.name for run in runs if run.is_quoted):
        method = quoted_name.removesuffix(" (paper)")
        position = len(names)
        for row, name in enumerate(names):
            if name == method or name.startswith((f"{method} (", f"{method} [")):
                position = row + 1
        names.insert(position, quoted_name)
    return names


def _cell(seeds: Sequence[Run], metric: str) -> Cell | None:
    """The metric over the seeds, or None unless all of them have it."""
    values = [value for run in seeds if (value := value_in(metric, run)) is not None]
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
