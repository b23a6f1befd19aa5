"""Many runs as tables. Seeds are averaged; runs on other tasks, splits or protocols never share a column."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from maskrcnn_benchmark.report.paper import ZERO_SHOT_LIST
from maskrcnn_benchmark.report.runs import TASK_TITLES, Run, by_benchmark

_RECALLS = ("mR@20", "mR@50", "mR@100", "R@20", "R@50", "R@100", "F@100")
_SUMMARY = ("R@20", "R@100", "mR@20", "mR@100", "F@100", "zR@100")
_ZERO_SHOT = ("zR@20", "zR@50", "zR@100")
_OPEN_IMAGES = ("mR@50", "R@50", "wmAP_rel", "wmAP_phr", "score_wtd")


@dataclass(frozen=True)
class Cell:
    mean: float
    deviation: float | None  # the sample's, over seeds
    seeds: int


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[tuple[str, str]]  # task and metric
    rows: dict[str, list[Cell | None]]
    notes: list[str]


def paper_tables(runs: Sequence[Run]) -> Iterator[Table]:
    """In the layout of the paper's Tables 1 to 3."""
    for benchmark, own in by_benchmark(runs).items():
        if not benchmark.relations:
            yield table_of(f"Detection on {benchmark}", own, ["mAP@0.5"])
        elif benchmark.protocol == "open_images":
            yield table_of(f"Relations on {benchmark}", own, _OPEN_IMAGES)
        else:
            yield table_of(f"Recall and mean recall on {benchmark}", own, _RECALLS)
            for (source, _), alike in _by_zero_shot(own).items():
                yield table_of(f"Zero-shot recall on {benchmark}, over {source}", alike, _ZERO_SHOT)


def summary_tables(runs: Sequence[Run], metrics: Sequence[str]) -> Iterator[Table]:
    """One table for each benchmark. zR is left out of it unless all its runs have the same unseen triplets."""
    for benchmark, own in by_benchmark(runs).items():
        usual = _OPEN_IMAGES if benchmark.protocol == "open_images" else _SUMMARY
        names = metrics or (usual if benchmark.relations else ["mAP@0.5"])
        yield table_of(
            str(benchmark), own, [name for name in names if "zR" not in name or len(_by_zero_shot(own)) == 1]
        )


def _by_zero_shot(runs: Sequence[Run]) -> dict[tuple[str, int], list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        if run.result["metrics"].get("zR@100") is not None and not run.is_quoted:
            groups[run.result["zero_shot_source"], run.result["images_scored_zero_shot"]].append(run)
    for (source, _), own in groups.items():
        own += [run for run in runs if run.is_quoted and source == ZERO_SHOT_LIST and "zR@100" in run.result["metrics"]]
    return groups


def table_of(title: str, runs: Sequence[Run], metrics: Sequence[str]) -> Table:
    if _absent_predicates(runs):
        metrics = _with_mean_over_present(metrics)
    tasks = [task for task in TASK_TITLES if any(run.task == task for run in runs)]
    rows: dict[str, list[Cell | None]] = {}
    for name in _in_order(runs):
        of_task = ([run for run in runs if (run.name, run.task) == (name, task)] for task in tasks)
        cells = [_cell([run.result["metrics"].get(metric) for run in own]) for own in of_task for metric in metrics]
        if any(cells):
            rows[name] = cells
    notes = []
    for name, cells in rows.items():
        if (seeds := sorted({cell.seeds for cell in cells if cell})) != [1]:
            notes.append(f"{name}: mean and standard deviation over {' or '.join(map(str, seeds))} seeds.")
    measured = [run for run in runs if not run.is_quoted and run.name in rows]
    notes += _cautions(measured)
    if _absent_predicates(runs) and any("mR" in metric for metric in metrics):
        notes.append(_absent_note(runs[0]))
    if any(run.is_quoted and run.name in rows for run in runs):
        notes.append("Rows marked (paper) are quoted from Kang and Yoo, 2023.")
    return Table(title, [(TASK_TITLES[task], metric) for task in tasks for metric in metrics], rows, notes)


def _absent_predicates(runs: Sequence[Run]) -> list[str]:
    """The runs share their split, and so these."""
    return runs[0].result.get("absent_predicates", [])


def _with_mean_over_present(metrics: Sequence[str]) -> list[str]:
    """The mean over the predicates that the split has, after the last mR column and at its K."""
    names, columns = list(metrics), [place for place, name in enumerate(metrics) if name.startswith("mR@")]
    if columns and f"present-{names[columns[-1]]}" not in names:
        names.insert(columns[-1] + 1, f"present-{names[columns[-1]]}")
    return names


def _absent_note(run: Run) -> str:
    absent, total = len(run.result["absent_predicates"]), len(run.result["predicates"])
    return (
        f"The split lacks {absent} of {total} predicates, which count as 0 in mR. "
        f"present-mR is the mean over the other {total - absent}."
    )


def _cautions(runs: Sequence[Run]) -> list[str]:
    cautions = {
        "pair_shortlist": "Approximate, from a shortlist of pairs",
        "relation_nms": "With relation NMS, which raises the recall of any model",
        "training_images": "Tested on images that the model was trained on",
    }
    notes = []
    for field, caution in cautions.items():
        if names := dict.fromkeys(run.name for run in runs if run.result.get(field)):
            notes.append(f"{caution}: {'; '.join(names)}.")
    for run in runs:
        history = run.record.training.history if run.record and run.record.training else ()
        notes += [f"{run.name}: {entry}." for entry in history if entry not in run.name]
    return list(dict.fromkeys(notes))


def _in_order(runs: Sequence[Run]) -> list[str]:
    """As given, with the paper's figures under the last row of their method."""
    names = list(dict.fromkeys(run.name for run in runs if not run.is_quoted))
    for name in dict.fromkeys(run.name for run in runs if run.is_quoted):
        method = name.removesuffix(" (paper)")
        own = [
            n for n, other in enumerate(names) if other == method or other.startswith((f"{method} (", f"{method} ["))
        ]
        names.insert(max(own, default=len(names)) + 1, name)
    return names


def _cell(values: list[Any]) -> Cell | None:
    if not values or None in values:
        return None
    return Cell(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None, len(values))
