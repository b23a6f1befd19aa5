"""Results, and which of them can be compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from maskrcnn_benchmark.report.curves import Curve
from maskrcnn_benchmark.report.paper import ZERO_SHOT_LIST
from maskrcnn_benchmark.structures.record import ResultRecord

TASK_TITLES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet", "detection": "Detection"}


@dataclass(frozen=True)
class Benchmark:
    """A split under a protocol. It is known by its content, since files move and names repeat."""

    protocol: str
    images: int
    relations: frozenset[tuple[str, int]]  # by predicate
    content: str  # the digest of its annotations, or else its file's name
    path: str = field(compare=False)

    @classmethod
    def of(cls, result: Mapping[str, Any], by_content: bool = True) -> "Benchmark":
        relations = frozenset(zip(result.get("predicates", ()), result.get("predicate_counts", ()), strict=True))
        path = PureWindowsPath(result["split"])
        content = result.get("split_digest", path.name) if by_content else path.name
        return cls(result["protocol"], result["images"], relations, content, "/".join(path.parts[-2:]))

    def __str__(self) -> str:
        relations = f", {sum(count for _, count in self.relations):,} relations" if self.relations else ""
        return f"{self.path} ({self.images:,} images{relations}, {self.protocol} protocol)"


@dataclass(frozen=True)
class Run:
    """One model's result on one split."""

    name: str
    file: Path
    result: dict[str, Any]
    record: ResultRecord | None = None  # None for a file of `sgg score`
    curves: tuple[Curve, ...] = ()
    is_quoted: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return self.record.settings if self.record else {}

    @property
    def folder(self) -> Path:
        return self.file.parents[2] if self.file.parent.parent.name == "inference" else self.file.parent

    @property
    def benchmark(self) -> Benchmark:
        return Benchmark.of(self.result)

    @property
    def task(self) -> str:
        return self.result["task"]

    def quoting(self, method: str, metrics: Mapping[str, float | None]) -> "Run":
        """The paper's figures for this run's method and benchmark."""
        result = self.result | {"metrics": metrics, "zero_shot_source": ZERO_SHOT_LIST}
        return Run(f"{method.removesuffix(' (approximate)')} (paper)", self.file, result, is_quoted=True)


def short_key(key: str) -> str:
    return ".".join(key.removeprefix("MODEL.ROI_RELATION_HEAD.").split(".")[-2:])


def with_known_benchmarks(runs: Sequence[Run]) -> list[Run]:
    """A result of release 0.2 has no digest of its split. It takes that of a split with its name and counts."""
    digests = defaultdict(set)
    for run in runs:
        if "split_digest" in run.result:
            digests[Benchmark.of(run.result, by_content=False)].add(run.result["split_digest"])

    def completed(result: dict[str, Any]) -> dict[str, Any]:
        candidates = digests[Benchmark.of(result, by_content=False)]
        return {"split_digest": next(iter(candidates))} | result if len(candidates) == 1 else result

    return [replace(run, result=completed(run.result)) for run in runs]


def by_benchmark(runs: Iterable[Run]) -> dict[Benchmark, list[Run]]:
    """Different splits that look alike get their digests into their titles."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.benchmark].append(run)
    titles = Counter(str(benchmark) for benchmark in groups)
    titled = {}
    for benchmark, group in groups.items():
        if titles[str(benchmark)] > 1:
            benchmark = replace(benchmark, path=f"{benchmark.path} #{benchmark.content[:6]}")
        titled[benchmark] = group
    return titled


def by_column(runs: Iterable[Run]) -> list[list[Run]]:
    """The runs that can be compared: those of one task on one benchmark."""
    of_task = ([run for run in own if run.task == task] for own in by_benchmark(runs).values() for task in TASK_TITLES)
    return [own for own in of_task if own]
