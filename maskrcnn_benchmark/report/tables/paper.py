"""The paper's tables, and which of their rows a run can be set beside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.runs.result import Benchmark, Metrics, Result
from maskrcnn_benchmark.runs.stored import Run

ZERO_SHOT_LIST = "the list in zeroshot_triplet.pytorch"
_HEAD = "MODEL.ROI_RELATION_HEAD"


@dataclass(frozen=True)
class PublishedTable:
    """One table of the paper, as published.yaml holds it. Its figures are in percent."""

    number: int
    title: str
    metrics: list[str]
    rows: dict[str, dict[str, list[float | None]]]  # by row, then by setting
    note: str = ""

    @classmethod
    def read(cls, number: int) -> "PublishedTable":
        return cls(number, **_published()[number])

    def fractions(self, row: str, setting: str) -> Metrics:
        """The figures of a row and setting by metric, as fractions."""
        figures = zip(self.metrics, self.rows[row][setting], strict=True)
        return {name: None if figure is None else figure / 100 for name, figure in figures}

    def runs(self) -> list[str]:
        """The table's runs as row/setting. Each names a config under configs/paper, and a folder of results."""
        names = []
        for row, settings in self.rows.items():
            names += [f"{row}/{setting}" for setting in settings]
        return names

    def settings(self) -> list[str]:
        """The settings that any row has, such as predcls or open_images_v6."""
        return sorted(set().union(*self.rows.values()))


def paper_setting(result: Result) -> str | None:
    """The paper's setting that a result can be set beside, if it is on a standard benchmark."""
    split = result.split
    if result.novel or result.marks.images_left_out or result.matching == Matching.ONE_TO_ONE:
        return None
    if split.startswith("VG_stanford") and split.endswith("_test") and result.protocol == "vg":
        return result.task
    if result.task != "sgdet" or result.protocol != "open_images":
        return None
    if split in ("openimage_v4_val", "openimage_v4_test"):  # V4 has no test annotations of its own
        return "open_images_v4"
    if split == "openimage_v6_test":
        return "open_images_v6"
    return None


def quoted_runs(runs: Sequence[Run]) -> list[Run]:
    """For runs on a standard benchmark, what the paper's Tables 1 to 3 give for the same method."""
    quoted: dict[tuple[str, Benchmark, str], Run] = {}
    for run in runs:
        setting = paper_setting(run.result)
        if setting is None or run.record is None:
            continue
        for row in _rows_of_method(run):
            metrics: Metrics = {}
            for table in map(PublishedTable.read, (1, 2, 3)):  # each has some of a row's metrics
                if setting in table.rows.get(row, ()):
                    metrics |= table.fractions(row, setting)
            if metrics:
                result = replace(run.result, metrics=metrics, zero_shot_source=ZERO_SHOT_LIST, predicate_rank=None)
                result = replace(result, record=None, method="", marks=ResultMarks())  # those are the run's own
                label = f"{run.result.method.removesuffix(' (approximate)')} (paper)"
                quoted[row, result.benchmark, setting] = Run(label, run.file, result, is_quoted=True)
    return list(quoted.values())


def _rows_of_method(run: Run) -> list[str]:
    settings = run.settings
    rows = []
    for row, (title, *choices) in _published()["methods"].items():
        options = [choice.split() for choice in choices]
        if title == run.result.method and all(settings.get(f"{_HEAD}.{key}") == value for key, value in options):
            rows.append(row)
    return rows


@cache
def _published() -> dict[Any, Any]:
    return yaml.safe_load(Path(__file__).with_name("published.yaml").read_text(encoding="utf-8"))
