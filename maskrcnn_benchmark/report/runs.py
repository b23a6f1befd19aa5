"""Results, and which of them can be compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.report.curves import Curve
from maskrcnn_benchmark.report.paper import ZERO_SHOT_LIST
from maskrcnn_benchmark.report.short_paths import short_test_set
from maskrcnn_benchmark.report.tables import protocol_in_words
from maskrcnn_benchmark.runs.record import ResultRecord

TASK_TITLES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet", "detection": "Detection"}


@dataclass(frozen=True)
class Benchmark:
    """A split under a protocol. It is known by its content, since files move and names repeat."""

    protocol: str
    matching: Matching
    images: int
    relations: frozenset[tuple[str, int]]  # each predicate with its count
    content: str  # the digest of its annotations, or else its file's name
    path: str = field(compare=False)

    @classmethod
    def of(cls, result: Mapping[str, Any], by_content: bool = True) -> "Benchmark":
        """The benchmark of a result. Without `by_content`, its file's name stands for its annotations."""
        predicates = result.get("predicates", ())
        counts = result.get("predicate_counts", ())
        path = PureWindowsPath(result["split"])  # it splits at either kind of slash
        return cls(
            protocol=result["protocol"],
            matching=Matching(result.get("matching", Matching.MANY_TO_ONE)),
            images=result["images"],
            relations=frozenset(zip(predicates, counts, strict=True)),
            content=result.get("split_digest", path.name) if by_content else path.name,
            path=short_test_set(path, PureWindowsPath(result.get("weights", ""))),
        )

    def __str__(self) -> str:
        size = f"{self.images:,} images"
        if self.relations:
            size += f", {sum(count for _, count in self.relations):,} relations"
        return f"{self.path} ({size}, {protocol_in_words(self.protocol, self.matching)})"


@dataclass(frozen=True)
class Run:
    """One model's result on one split."""

    name: str
    file: Path
    result: dict[str, Any]
    record: ResultRecord | None = None  # None for a file of `sgg score`
    curves: tuple[Curve, ...] = ()
    is_quoted: bool = False  # its metrics are the paper's
    copies: tuple[Path, ...] = ()  # other files with the same result, which do not count

    @property
    def settings(self) -> dict[str, Any]:
        return self.record.settings if self.record else {}

    @property
    def folder(self) -> Path:
        """The run's folder for a file in `inference/<data set>`, and else the file's."""
        above_result = self.file.parent.parent
        if above_result.name == "inference":
            return above_result.parent
        return self.file.parent

    @property
    def benchmark(self) -> Benchmark:
        return Benchmark.of(self.result)

    @property
    def task(self) -> str:
        return self.result["task"]

    @property
    def matching(self) -> Matching:
        return self.benchmark.matching

    @cached_property
    def details(self) -> dict[str, Any]:
        """The content of the details.json that a test has left, if any."""
        file = self.file.with_name("details.json")
        return read_json(file) if self.record and file.is_file() else {}

    @property
    def cost(self) -> dict[str, Any]:
        return self.details.get("cost", {})

    def positions_of(self, predicates: Sequence[str]) -> list[int]:
        """Where each of these predicates stands in the lists of the result."""
        return [self.result["predicates"].index(name) for name in predicates]

    def has_record_of(self, other: "Run") -> bool:
        """Whether both runs have a record, and the records agree."""
        if self.record is None or other.record is None:
            return False
        return not self.record.differences(other.record)

    def quoting(self, method: str, metrics: Mapping[str, float | None]) -> "Run":
        """The paper's figures for this run's method and benchmark."""
        result = self.result | {"metrics": metrics, "zero_shot_source": ZERO_SHOT_LIST}
        return Run(f"{method.removesuffix(' (approximate)')} (paper)", self.file, result, is_quoted=True)


def with_known_benchmarks(runs: Sequence[Run]) -> list[Run]:
    """Give a result of release 0.2, which has no digest of its split, that of the split with its name and counts."""
    digests = defaultdict(set)
    for run in runs:
        if "split_digest" in run.result:
            digests[Benchmark.of(run.result, by_content=False)].add(run.result["split_digest"])

    completed = []
    for run in runs:
        candidates = digests[Benchmark.of(run.result, by_content=False)]
        if "split_digest" not in run.result and len(candidates) == 1:
            [digest] = candidates
            run = replace(run, result=run.result | {"split_digest": digest})
        completed.append(run)
    return completed


def by_benchmark(runs: Iterable[Run]) -> dict[Benchmark, list[Run]]:
    """Group the runs by benchmark. Different splits that look alike get their digests into their titles."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.benchmark].append(run)
    title_counts = Counter(str(benchmark) for benchmark in groups)
    titled = {}
    for benchmark, group in groups.items():
        if title_counts[str(benchmark)] > 1:
            benchmark = replace(benchmark, path=f"{benchmark.path} #{benchmark.content[:6]}")
        titled[benchmark] = group
    return titled


def by_column(runs: Iterable[Run]) -> list[list[Run]]:
    """Group the runs that can be compared: those of one task on one benchmark."""
    columns = []
    for benchmark_runs in by_benchmark(runs).values():
        for task in TASK_TITLES:
            column = [run for run in benchmark_runs if run.task == task]
            if column:
                columns.append(column)
    return columns


def column_title(runs: Sequence[Run]) -> str:
    return f"{TASK_TITLES[runs[0].task]} on {runs[0].benchmark}"


def by_name(runs: Iterable[Run]) -> dict[str, list[Run]]:
    """The seeds of each row."""
    rows: dict[str, list[Run]] = {}
    for run in runs:
        rows.setdefault(run.name, []).append(run)
    return rows


def first_seeds(runs: Iterable[Run]) -> dict[str, Run]:
    """The run that stands for each row where seeds cannot be averaged. Files of `sgg score` have nothing to show."""
    return {name: seeds[0] for name, seeds in by_name(runs).items() if seeds[0].record}
