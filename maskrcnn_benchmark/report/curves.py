"""A trade-off curve, and choosing a point of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.report.tables import percent, text_table
from maskrcnn_benchmark.runs.record import TEST_SET, ResultRecord

Metrics = Mapping[str, Any]
_SCORER = "TEST.RELATION.SCORER."


@dataclass(frozen=True)
class Goal:
    """What makes a point of a curve the best."""

    metric: str  # to maximise
    min_recall: float = 0  # in percent, at that metric's K

    @property
    def rank(self) -> str:
        """The metric's K. Open Images' weighted score has none, and holds R@50."""
        _, _, k = self.metric.partition("@")
        return k or "50"

    def check(self, names: Sequence[str]) -> None:
        """Refuse a metric that a curve with these metrics cannot be judged by."""
        # A@K reads every annotated pair, and a curve keeps only the best pairs of each image.
        known = [name for name in names if name != "mAP@0.5" and not name.startswith("A@")]
        if self.metric.startswith("A@"):
            raise InputError(f"--best {self.metric}: a curve has no A@K; choose a recall, such as F@100 or mR@100")
        if self.metric not in known or f"R@{self.rank}" not in names:
            raise InputError(f"--best {self.metric} is not a relation metric here.{suggestion(self.metric, known)}")

    def choose(self, points: Sequence[Metrics]) -> int:
        """The index of the best point that keeps enough recall."""
        recalls = [100 * point[f"R@{self.rank}"] for point in points]
        allowed = [index for index, recall in enumerate(recalls) if recall >= self.min_recall]
        if not allowed:
            raise InputError(
                f"no value reaches R@{self.rank} {self.min_recall:g} on validation; the best is {max(recalls):.2f}"
            )
        return max(allowed, key=lambda index: points[index][self.metric] or 0)


@dataclass(frozen=True)
class Curve:
    """The metrics of one model as an option of its scorer varies."""

    scorer: str
    key: str  # the config key that varies
    values: list[float]
    goal: Goal
    chosen: int  # the index of the value that was best on validation
    traces: list[dict[str, Any]]  # for the validation split and then each test split: its result, with `points`
    weights: str
    record: ResultRecord

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], record: ResultRecord) -> "Curve":
        return cls(
            scorer=content["scorer"],
            key=content["key"],
            values=content["values"],
            goal=Goal(**content["goal"]),
            chosen=content["chosen"],
            traces=content["traces"],
            weights=content["weights"],
            record=record,
        )

    @property
    def option(self) -> str:
        """The last part of the key, such as A."""
        return self.key.split(".")[-1]

    def belongs_to(self, result: ResultRecord) -> bool:
        """Whether that result is of the same weights and settings, the scorer aside."""
        differing = [difference.key for difference in self.record.differences(result)]
        return all(key.startswith(_SCORER) or key == TEST_SET for key in differing)


def curve_file(run_folder: Path, scorer: str) -> Path:
    return run_folder / "curves" / f"{scorer}.json"


def format_curve(curve: Curve) -> str:
    """A table of the points on validation, the test metrics of the chosen one, and the keys that select it."""
    goal = curve.goal
    metrics = list(dict.fromkeys([f"R@{goal.rank}", f"mR@{goal.rank}", goal.metric]))
    validation, *tests = curve.traces

    rows = []
    for index, (value, point) in enumerate(zip(curve.values, validation["points"], strict=True)):
        cells = [percent(point[name]) for name in metrics]
        remark = "chosen" if index == curve.chosen else ""
        rows.append([f"{value:g}", *cells, remark])
    condition = f" with R@{goal.rank} at least {goal.min_recall:g}" if goal.min_recall else ""
    lines = [f"Best {goal.metric}{condition} on {validation['split']}", text_table([curve.option, *metrics, ""], rows)]

    chosen_value = f"{curve.values[curve.chosen]:g}"
    for test in tests:
        figures = "  ".join(f"{name} {percent(test['metrics'].get(name))}" for name in metrics)
        lines.append(f"With {curve.option} {chosen_value}, on {test['split']}: {figures}")
    lines.append(f"To use it: {_SCORER}NAME {curve.scorer} {curve.key} {chosen_value}")
    return "\n".join(lines)
