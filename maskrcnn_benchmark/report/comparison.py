"""Many runs as tables. Seeds are averaged; runs on other tasks, splits or protocols never share a column."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from maskrcnn_benchmark.report.curves import Curve
from maskrcnn_benchmark.report.paper import ZERO_SHOT_LIST

TASK_TITLES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet", "detection": "Detection"}
_RECALLS = ("mR@20", "mR@50", "mR@100", "R@20", "R@50", "R@100", "F@100")
_SUMMARY = ("R@20", "R@100", "mR@20", "mR@100", "F@100", "zR@100")
_ZERO_SHOT = ("zR@20", "zR@50", "zR@100")
_OPEN_IMAGES = ("mR@50", "R@50", "wmAP_rel", "wmAP_phr", "score_wtd")
# What may differ between the seeds of one experiment, or between its results on several splits.
_OF_THE_RUN = ("SEED", "DATASETS.TEST", "DATASETS.TO_TEST")


@dataclass(frozen=True)
class Benchmark:
    """A split under a protocol. It is known by its content, since files move and names repeat."""

    protocol: str
    images: int
    relations: frozenset[tuple[str, int]]  # by predicate
    name: str  # without its folder
    path: str = field(compare=False)

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> "Benchmark":
        relations = frozenset(zip(result.get("predicates", ()), result.get("predicate_counts", ()), strict=True))
        path = PureWindowsPath(result["split"])
        return cls(result["protocol"], result["images"], relations, path.name, "/".join(path.parts[-2:]))

    def __str__(self) -> str:
        relations = f", {sum(count for _, count in self.relations):,} relations" if self.relations else ""
        return f"{self.path} ({self.images:,} images{relations}, {self.protocol} protocol)"


@dataclass(frozen=True)
class Run:
    """One model's result on one split."""

    name: str
    file: Path
    result: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)  # empty for a file of `sgg score`
    curves: tuple[Curve, ...] = ()
    is_quoted: bool = False

    @property
    def folder(self) -> Path:
        return self.file.parents[2] if self.file.parent.parent.name == "inference" else self.file.parent

    @property
    def benchmark(self) -> Benchmark:
        return Benchmark.of(self.result)

    @property
    def task(self) -> str:
        return self.result["task"]

    def quoting(self, metrics: Mapping[str, float | None]) -> "Run":
        """The paper's figures for this run's method and benchmark."""
        result = self.result | {"metrics": metrics, "zero_shot_source": ZERO_SHOT_LIST, "pair_shortlist": None}
        return Run(f"{self.name} (paper)", self.file, result, is_quoted=True)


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


def told_apart(runs: Sequence[Run]) -> list[Run]:
    """Rename runs until those that share a name, a task and a benchmark differ in their seed alone."""
    rivals = defaultdict(list)
    for run in runs:
        rivals[run.name, run.task, run.benchmark].append(run)
    telling: dict[str, set[str]] = defaultdict(set)
    for (name, *_), own in rivals.items():
        telling[name] |= set(differing_keys(_experiment(run) for run in own if run.settings))
    renamed = []
    for run in runs:
        own_values = _experiment(run)
        details = [f"{short_key(key)} {shown(own_values.get(key))}" for key in sorted(telling[run.name])]
        renamed.append(replace(run, name=f"{run.name} ({', '.join(details)})") if details else run)
    # The same seed twice is a repeat, not one more sample.
    repeats = Counter((run.name, run.task, run.benchmark, run.settings.get("SEED")) for run in renamed)
    repeated = {name for (name, *_), count in repeats.items() if count > 1}
    return [replace(run, name=f"{run.name} [{run.file.parent}]") if run.name in repeated else run for run in renamed]


def _experiment(run: Run) -> dict[str, Any]:
    values = {key: value for key, value in run.settings.items() if key not in _OF_THE_RUN}
    if values.get("MODEL.WEIGHT") and Path(values["MODEL.WEIGHT"]).expanduser() in _tested(run):
        values["MODEL.WEIGHT"] = ""
    return values | {"weights": Path(run.result["weights"]).name} if values else {}


def _tested(run: Run) -> tuple[Path, Path]:
    return Path(run.result["weights"]), Path(run.result["weights"]).parent


def differing_keys(settings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Of the keys that all have; a part's options are there only where it is used."""
    listed = list(settings)
    return [key for key in (listed[0] if listed else ()) if len({repr(own[key]) for own in listed if key in own}) > 1]


def short_key(key: str) -> str:
    return ".".join(key.removeprefix("MODEL.ROI_RELATION_HEAD.").split(".")[-2:])


def shown(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else "unset" if value in ("", None) else str(value)


def by_benchmark(runs: Iterable[Run]) -> dict[Benchmark, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.benchmark].append(run)
    return groups


def by_column(runs: Iterable[Run]) -> list[list[Run]]:
    """The runs that can be compared: those of one task on one benchmark."""
    of_task = ([run for run in own if run.task == task] for own in by_benchmark(runs).values() for task in TASK_TITLES)
    return [own for own in of_task if own]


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
    if approximate := dict.fromkeys(run.name for run in runs if run.result.get("pair_shortlist")):
        notes.append(f"Approximate, from a shortlist of pairs: {'; '.join(approximate)}.")
    if any(run.is_quoted and run.name in rows for run in runs):
        notes.append("Rows marked (paper) are quoted from Kang and Yoo, 2023.")
    return Table(title, [(TASK_TITLES[task], metric) for task in tasks for metric in metrics], rows, notes)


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
