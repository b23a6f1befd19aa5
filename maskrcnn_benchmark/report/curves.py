"""A trade-off curve, and choosing a point of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.report.tables import percent, text_table
from maskrcnn_benchmark.structures.record import TEST_SET, ResultRecord

Metrics = Mapping[str, Any]
_SCORER = "TEST.RELATION.SCORER."


@dataclass(frozen=True)
class Goal:
    metric: str  # to maximise
    min_recall: float = 0  # in percent, at that metric's K

    @property
    def rank(self) -> str:
        """K; Open Images' score has none, and holds R@50."""
        return self.metric.partition("@")[2] or "50"

    def check(self, names: Sequence[str]) -> None:
        # A@K reads every annotated pair, and a curve keeps only the best pairs of each image.
        known = [name for name in names if name != "mAP@0.5" and not name.startswith("A@")]
        if self.metric.startswith("A@"):
            raise InputError(f"--best {self.metric}: a curve has no A@K; choose a recall, such as F@100 or mR@100")
        if self.metric not in known or f"R@{self.rank}" not in names:
            raise InputError(f"--best {self.metric} is not a relation metric here.{suggestion(self.metric, known)}")

    def choose(self, points: Sequence[Metrics]) -> int:
        recalls = [100 * point[f"R@{self.rank}"] for point in points]
        allowed = [n for n, recall in enumerate(recalls) if recall >= self.min_recall]
        if not allowed:
            raise InputError(
                f"no value reaches R@{self.rank} {self.min_recall:g} on validation; the best is {max(recalls):.2f}"
            )
        return max(allowed, key=lambda n: points[n][self.metric] or 0)


@dataclass(frozen=True)
class Curve:
    scorer: str
    key: str  # the config key that varies
    values: list[float]
    goal: Goal
    chosen: int  # of the values, on validation
    traces: list[dict[str, Any]]  # for the validation split and then each test split: its result, with `points`
    weights: str
    record: ResultRecord

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], record: ResultRecord) -> "Curve":
        fields = {name: content[name] for name in ("scorer", "key", "values", "chosen", "traces", "weights")}
        return cls(**fields, goal=Goal(**content["goal"]), record=record)

    def belongs_to(self, result: ResultRecord) -> bool:
        """Whether that result is of the same weights and settings, the scorer aside."""
        differing = [difference.key for difference in self.record.differences(result)]
        return all(key.startswith(_SCORER) or key == TEST_SET for key in differing)


def curve_file(run_folder: Path, scorer: str) -> Path:
    return run_folder / "curves" / f"{scorer}.json"


def format_curve(curve: Curve) -> str:
    goal, option = curve.goal, curve.key.rpartition(".")[2]
    wanted = dict.fromkeys([f"R@{goal.rank}", f"mR@{goal.rank}", goal.metric])
    validation, *tests = curve.traces
    rows = [
        [f"{value:g}", *(percent(point[name]) for name in wanted), "chosen" * (n == curve.chosen)]
        for n, (value, point) in enumerate(zip(curve.values, validation["points"], strict=True))
    ]
    condition = f" with R@{goal.rank} at least {goal.min_recall:g}" if goal.min_recall else ""
    value = f"{curve.values[curve.chosen]:g}"
    lines = [f"Best {goal.metric}{condition} on {validation['split']}", text_table([option, *wanted, ""], rows)]
    for test in tests:
        figures = "  ".join(f"{name} {percent(test['metrics'].get(name))}" for name in wanted)
        lines.append(f"With {option} {value}, on {test['split']}: {figures}")
    return "\n".join([*lines, f"To use it: {_SCORER}NAME {curve.scorer} {curve.key} {value}"])
