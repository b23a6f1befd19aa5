"""What produced a model or a result, by content. Resuming, sweeps, reports and `sgg table` all compare these."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import first_few

PLUGINS = "PLUGINS"
HISTORY = "history"
WEIGHTS = "weights"
SOURCE = "source"  # of the built-in parts in use
TRAINING_SET = "DATASETS.TRAIN"
VALIDATION_SET = "DATASETS.VAL"
TEST_SET = "DATASETS.TEST"
NOVEL = "DATASETS.NOVEL"
ACROSS = "DATASETS.ACROSS"
FINAL, BEST = "model_final.pth", "model_best.pth"  # the names of the weights that a run keeps
RECORD_VERSION = 4  # it rises when a setting comes to mean something else


@dataclass(frozen=True)
class Content:
    """A data set, a file or a model's weights."""

    name: str  # what the user called it. It is for messages, and is compared only where there is no digest
    digests: Mapping[str, str] = field(default_factory=dict)  # by aspect, such as "annotations" or "pixels"

    def differing_aspects(self, other: "Content") -> list[str]:
        """The aspects that both have, with different digests. If they share none, their names are compared."""
        if "weights" in self.digests and self.digests["weights"] == other.digests.get("weights"):
            return []  # any other aspect follows from the file, though a later release may describe it otherwise
        shared = [aspect for aspect in self.digests if aspect in other.digests]
        if not shared:
            return [] if self.name == other.name else ["name"]
        return [aspect for aspect in shared if self.digests[aspect] != other.digests[aspect]]


UNSET = Content("")
UNLESS_SET = {NOVEL: UNSET, ACROSS: False}  # a record holds these keys only if they have other values


@dataclass(frozen=True)
class Difference:
    """An entry in which two records differ. As a string, it tells the user what has changed."""

    key: str  # a dotted config key, or one of the names above
    old: Any  # a setting's value, a Content, the plug-ins' Contents, or the history
    new: Any  # of the same kind as `old`

    def __str__(self) -> str:
        if self.key == PLUGINS:
            return _plugin_changes(self.old, self.new)
        if self.key == HISTORY:
            return "; ".join(self.old or self.new)
        if self.key == SOURCE:
            files = [aspect.partition(" ")[0] for aspect in self.old.differing_aspects(self.new)]
            return f"the package's {first_few(files)} has been edited"
        if isinstance(self.old, Content) and self.old.name == self.new.name:
            aspects = " and ".join(self.old.differing_aspects(self.new))
            return f"the {aspects} of {self.key} {self.new.name} have changed"
        change = f"{self.key} was {shown(self.old)} and is now {shown(self.new)}"
        if isinstance(self.old, Content) and self.old.digests and self.new.digests:
            change += f", with other {' and '.join(self.old.differing_aspects(self.new))}"
        return change


@dataclass(frozen=True)
class Record:
    """Everything that bears on a run's training, or on one test."""

    settings: Mapping[str, Any]  # the config keys in use, by dotted key
    inputs: Mapping[str, Content]  # by the key that names each
    plugins: tuple[Content, ...] = ()  # each source file
    history: tuple[str, ...] = ()  # how the run departed from those, as by a change on resuming
    software: Mapping[str, str] = field(default_factory=dict)  # noted, and never compared
    version: int = RECORD_VERSION

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Record":
        settings = {
            key: tuple(value) if isinstance(value, list) else value for key, value in content["settings"].items()
        }
        return cls(
            settings=settings,
            inputs={key: Content(**fields) for key, fields in content["inputs"].items()},
            plugins=tuple(Content(**fields) for fields in content["plugins"]),
            history=tuple(content["history"]),
            software=dict(content["software"]),
            version=content["version"],
        )

    def entries(self) -> dict[str, Any]:
        """All that is compared, by key."""
        return {**UNLESS_SET, **self.settings, **self.inputs, PLUGINS: self.plugins, HISTORY: self.history}

    def differences(self, new: "Record") -> list[Difference]:
        """The entries that differ in `new`.

        A key that one of the two does not use is no difference; the key that puts it to use is.
        """
        before, after = self.entries(), new.entries()
        shared = [key for key in names_first(after) if key in before]
        return [Difference(key, before[key], after[key]) for key in shared if differ(before[key], after[key])]

    def without(self, keys: Collection[str]) -> "Record":
        return replace(
            self,
            settings={key: value for key, value in self.settings.items() if key not in keys},
            inputs={key: value for key, value in self.inputs.items() if key not in keys},
        )

    def digest(self) -> str:
        inputs = {key: dict(content.digests) for key, content in self.inputs.items()}
        return data_digest([dict(self.settings), inputs, _source_digests(self.plugins), self.history])


@dataclass(frozen=True)
class ResultRecord:
    """What produced a result: a run's training, and a test of its weights."""

    training: Record | None  # None for another framework's checkpoint
    test: Record  # its inputs include the weights

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "ResultRecord":
        training = Record.from_dict(content["training"]) if content["training"] else None
        return cls(training, Record.from_dict(content["test"]))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the training and of the test; the test's win."""
        if self.training is None:
            return dict(self.test.settings)
        return {**self.training.settings, **self.test.settings}

    def differences(self, new: "ResultRecord") -> list[Difference]:
        """The entries that differ in `new`: those of the training first, and each key once."""
        of_training = []
        if self.training and new.training:
            of_training = self.training.differences(new.training)
        known = {difference.key for difference in of_training}
        of_test = [difference for difference in self.test.differences(new.test) if difference.key not in known]
        return of_training + of_test


def differ(first: Any, second: Any) -> bool:
    """Whether two entries of one key differ."""
    if isinstance(first, Content):
        return bool(first.differing_aspects(second))
    if _are_plugins(first) and _are_plugins(second):
        return bool(_unmatched(first, second) or _unmatched(second, first))
    return first != second


def shown(entry: Any) -> str:
    """An entry as a message shows it."""
    if isinstance(entry, Content):
        entry = entry.name
    if isinstance(entry, tuple):
        entry = ", ".join(shown(item) for item in entry)
    return "unset" if entry in ("", None) else str(entry)


def short_key(key: str) -> str:
    """At most the last two parts of a config key, such as LOSS.NAME."""
    parts = key.removeprefix("MODEL.ROI_RELATION_HEAD.").split(".")
    return ".".join(parts[-2:])


def names_first(keys: Iterable[str]) -> list[str]:
    """The keys, with those that name a part first, since they explain more than the part's options."""
    return sorted(keys, key=lambda key: not key.endswith((".NAME", ".PREDICTOR")))


def _are_plugins(entry: Any) -> bool:
    return isinstance(entry, tuple) and any(isinstance(item, Content) for item in entry)


def _unmatched(files: tuple[Content, ...], others: tuple[Content, ...]) -> list[str]:
    """The names of the `files` whose content none of the `others` has."""
    return [file.name for file in files if all(file.differing_aspects(other) for other in others)]


def _source_digests(plugins: tuple[Content, ...]) -> list[str]:
    return sorted(file.digests.get("source", file.name) for file in plugins)


def _plugin_changes(old: tuple[Content, ...], new: tuple[Content, ...]) -> str:
    only_old = _unmatched(old, new)
    only_new = _unmatched(new, old)
    changes = []
    for name in only_new:
        if name in only_old:
            changes.append(f"the plug-in {name} has been edited")
        else:
            changes.append(f"the plug-in {name} is new")
    for name in only_old:
        if name not in only_new:
            changes.append(f"the plug-in {name} is no longer loaded")
    return "; ".join(changes)
