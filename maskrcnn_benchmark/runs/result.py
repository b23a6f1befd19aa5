"""The result of a test, as metrics.json and details.json hold it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.runs.record import ResultRecord
from maskrcnn_benchmark.structures.annotations import Protocol, Task
from maskrcnn_benchmark.structures.novel import Novel

Metrics = dict[str, float | None]  # fractions, by name. One that has nothing to average is None

_OF_ANY_TASK = ("metrics", "task", "protocol", "split", "split_digest", "images")
_OF_RELATIONS = """
    matching predicate_rank images_scored images_scored_zero_shot zero_shot_source groups_source absent_predicates
    predicates predicate_counts predicate_groups per_predicate
""".split()
_SAME_FIGURE = 1e-6


class Benchmark(NamedTuple):
    """A split under a protocol. It is known by its content, since files move and names repeat."""

    protocol: Protocol
    matching: str
    on_masks: bool
    images: int
    relations: frozenset[tuple[str, int]]  # each predicate with its count
    content: str  # the digest of its annotations, or else its file's name; after that of the novel names, if any


@dataclass(frozen=True)
class Result:
    """One model's figures on one split."""

    metrics: Metrics
    task: Task
    protocol: Protocol
    split: str  # the data set's name or path
    images: int
    split_digest: str = ""
    marks: ResultMarks = field(default_factory=ResultMarks)
    has_all_marks: bool = True  # False if its test did not look for some of them

    # Of relations. Each list has an entry for each predicate.
    matching: str = "many_to_one"
    predicates: Sequence[str] = ()
    predicate_counts: Sequence[int] = ()
    predicate_groups: Sequence[str] = ()  # "head", "body" or "tail"
    per_predicate: Mapping[str, Sequence[float]] = field(default_factory=dict)  # by metric
    groups_source: str = ""
    predicate_rank: float | None = None
    images_scored: int = 0  # those that have a relation
    images_scored_zero_shot: int = 0
    zero_shot_source: str | None = None
    psg_on_boxes: bool = False
    novel: Novel | None = None  # the names that the novel recalls are over

    # Of SGDet. They explain the metrics, and stand beside them so that no table or comparison takes them for some.
    recall_ceiling: float | None = None  # the share of the relations whose two objects were found
    by_size: Mapping[str, Metrics] = field(default_factory=dict)  # as `recall_by_size`

    # Of a file of predictions
    on_masks: bool = False  # objects are matched by their masks
    reading: Mapping[str, Any] = field(default_factory=dict)  # the rules by which it was read, and what they did
    pairs_cut_to: int | None = None
    outcomes: str = ""  # as `Outcomes.to_text`. A test keeps them with its details

    # Of a model's test
    record: ResultRecord | None = None
    method: str = ""  # its title, such as "MOTIFS + SCR". Reading it needs neither the registries nor the plug-ins
    weights: str = ""
    step: int | None = None  # None for another framework's checkpoint
    seed: int | None = None
    training_counts: Sequence[int] | None = None  # of each predicate
    lacking: Sequence[str] = ()  # the split's classes and predicates that the model cannot predict
    parts: Mapping[str, Any] = field(default_factory=dict)  # a few settings, for scripts that read the file

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Result":
        values = {each.name: content[each.name] for each in fields(cls) if each.name in content}
        values["task"], values["protocol"] = Task(content["task"]), Protocol(content["protocol"])
        values["marks"] = ResultMarks.from_fields(content)
        values["record"] = ResultRecord.from_dict(content["record"]) if "record" in content else None
        values["novel"] = Novel.from_dict(content["novel"]) if "novel" in content else None
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Keys that mean nothing for this result are left out."""
        names = list(_OF_ANY_TASK)
        if self.predicates:
            names += _OF_RELATIONS
        if self.recall_ceiling is not None:
            names += ["recall_ceiling", "by_size"]
        names += [
            name for name in ("psg_on_boxes", "on_masks", "reading", "outcomes", "lacking") if getattr(self, name)
        ]
        if self.pairs_cut_to is not None:
            names.append("pairs_cut_to")
        content = {name: getattr(self, name) for name in names} | self.marks.to_fields()
        if self.novel is not None:
            content["novel"] = asdict(self.novel)
        if self.record is None:
            return content
        content |= {"method": self.method, "weights": self.weights, "step": self.step, "seed": self.seed}
        content |= {"training_images": self.marks.training_images, **self.parts}
        if self.predicates:
            content["training_counts"] = self.training_counts
        return content | {"record": self.record.to_dict()}

    @property
    def absent_predicates(self) -> list[str]:
        return [name for name, count in zip(self.predicates, self.predicate_counts, strict=True) if count == 0]

    @property
    def groups(self) -> dict[str, str]:
        """The group of each predicate."""
        return dict(zip(self.predicates, self.predicate_groups, strict=True))

    @property
    def main_rank(self) -> int:
        """The K at which the protocol's recalls are usually quoted."""
        return 50 if self.protocol is Protocol.OPEN_IMAGES else 100

    @cached_property
    def benchmark(self) -> Benchmark:
        if not self.split_digest:
            return self.benchmark_by_name
        return self.benchmark_by_name._replace(content=(self.novel.digest() if self.novel else "") + self.split_digest)

    @property
    def benchmark_by_name(self) -> Benchmark:
        """As it would be without a digest of the split."""
        relations = frozenset(zip(self.predicates, self.predicate_counts, strict=True))
        name = PureWindowsPath(self.split).name  # it splits at either kind of slash
        return Benchmark(self.protocol, self.matching, self.on_masks, self.images, relations, name)

    def positions_of(self, predicates: Sequence[str]) -> list[int]:
        """Where each of these predicates stands in the lists."""
        return [self.predicates.index(name) for name in predicates]

    def has_record_of(self, other: "Result") -> bool:
        """Whether both have a record, and the records agree."""
        return self.record is not None and other.record is not None and not self.record.differences(other.record)

    def repeats(self, earlier: "Result") -> bool:
        """Whether this has the record and every figure of the earlier one, so that it can stand for it.

        The figures are compared too, since a record does not cover all of this package.
        """
        if not self.has_record_of(earlier) or not earlier.metrics.keys() <= self.metrics.keys():
            return False
        return all(_is_same_figure(value, self.metrics[name]) for name, value in earlier.metrics.items())


def _is_same_figure(first: float | None, second: float | None) -> bool:
    if first is None or second is None:
        return first is second
    return math.isclose(first, second, abs_tol=_SAME_FIGURE)


@dataclass(frozen=True)
class Cost:
    """What a model costs in a test."""

    parameters: int | None = None  # those that are trained
    parameters_with_frozen: int | None = None  # all above the perception, where only that count was stored
    seconds_per_image: float | None = None  # from a loaded image to its ranked pairs
    timed_on: str = ""
    multiply_adds: float | None = None  # of an image
    images_counted: int = 0  # over which that is the mean
    why_not_counted: str = ""  # if the counter was tried, and would have missed some


@dataclass(frozen=True)
class Details:
    """What a test of relations keeps for reports, beyond its metrics."""

    confusion: list[list[int]]  # as `Outcomes.confusion`
    examples: list[dict[str, Any]]  # a few images, each with its true and its predicted graph
    outcomes: str = ""  # as `Outcomes.to_text`
    cost: Cost | None = None

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Details":
        cost = Cost(**content["cost"]) if "cost" in content else None
        return cls(content["confusion"], content["examples"], content.get("outcomes", ""), cost)
