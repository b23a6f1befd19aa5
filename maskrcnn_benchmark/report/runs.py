"""Results, and which of them are seeds of one experiment or can be compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from maskrcnn_benchmark.report.curves import Curve
from maskrcnn_benchmark.report.paper import ZERO_SHOT_LIST

TASK_TITLES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet", "detection": "Detection"}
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
        details = [f"{_short_key(key)} {shown(own_values.get(key))}" for key in sorted(telling[run.name])]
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
    """A part's options are there only where it is used, so a key that is absent does not differ."""
    values = defaultdict(set)
    for own in settings:
        for key, value in own.items():
            values[key].add(repr(value))
    return sorted(key for key, own in values.items() if len(own) > 1)


def _short_key(key: str) -> str:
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
