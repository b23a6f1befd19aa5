"""A trade-off curve, and choosing a point of it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.runs.record import TEST_SET, Difference, ResultRecord
from maskrcnn_benchmark.runs.result import Metrics, Result

SCORER_KEYS = "TEST.RELATION.SCORER."


@dataclass(frozen=True)
class Goal:
    """What makes a point of a curve the best."""

    metric: str  # to maximise
    min_recall: float = 0  # in percent, at that metric's K

    @property
    def rank(self) -> int:
        """The metric's K. Open Images' weighted score has none, and holds R@50."""
        _, _, k = self.metric.partition("@")
        return int(k or 50)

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
        recalls = [100 * (point[f"R@{self.rank}"] or 0) for point in points]
        allowed = [index for index, recall in enumerate(recalls) if recall >= self.min_recall]
        if not allowed:
            raise InputError(
                f"no value reaches R@{self.rank} {self.min_recall:g} on validation; the best is {max(recalls):.2f}"
            )
        return max(allowed, key=lambda index: points[index][self.metric] or 0)


@dataclass(frozen=True)
class Trace:
    """A curve on one split."""

    result: Result  # at the chosen value
    points: list[Metrics]  # at each value


@dataclass(frozen=True)
class Curve:
    """The metrics of one model as an option of its scorer varies."""

    scorer: str
    key: str  # the config key that varies
    values: list[float]
    goal: Goal
    chosen: int  # the index of the value that was best on validation
    traces: list[Trace]  # on the validation split, and then on each test split
    weights: str
    record: ResultRecord

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Curve":
        return cls(
            scorer=content["scorer"],
            key=content["key"],
            values=content["values"],
            goal=Goal(**content["goal"]),
            chosen=content["chosen"],
            traces=[Trace(Result.from_dict(trace), trace["points"]) for trace in content["traces"]],
            weights=content["weights"],
            record=ResultRecord.from_dict(content["record"]),
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"traces": [trace.result.to_dict() | {"points": trace.points} for trace in self.traces]}

    @property
    def option(self) -> str:
        """The last part of the key, such as A."""
        return self.key.split(".")[-1]

    def belongs_to(self, result: ResultRecord) -> bool:
        """Whether that result is of the same weights and settings, the scorer aside."""
        differing = [difference.key for difference in self.record.differences(result)]
        return all(key.startswith(SCORER_KEYS) or key == TEST_SET for key in differing)

    def differences(self, new: "Curve") -> list[Difference]:
        differences = self.record.differences(new.record)
        if (self.key, self.values) != (new.key, new.values):
            differences.append(Difference(self.key, f"{self.values[0]:g}-{self.values[-1]:g}", None))
        if self.goal.metric != new.goal.metric:
            differences.append(Difference("best", self.goal.metric, new.goal.metric))
        if self.goal.min_recall != new.goal.min_recall:
            differences.append(Difference("min-recall", self.goal.min_recall, new.goal.min_recall))
        return differences


def curve_file(run_folder: Path, scorer: str) -> Path:
    return run_folder / "curves" / f"{scorer}.json"
