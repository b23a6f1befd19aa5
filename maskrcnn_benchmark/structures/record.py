"""What produced a model or a result, by content. Resuming, sweeps, reports and `sgg table` all compare these."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from maskrcnn_benchmark.common.digests import data_digest

PLUGINS, HISTORY, WEIGHTS, TEST_SET = "PLUGINS", "history", "weights", "DATASETS.TEST"


@dataclass(frozen=True)
class Content:
    """A data set, a file or a model's weights."""

    name: str  # what the user called it. It is for messages, and is compared only where there is no digest
    digests: Mapping[str, str] = field(default_factory=dict)  # by aspect, such as "annotations" or "pixels"

    def differing_aspects(self, other: "Content") -> list[str]:
        shared = [aspect for aspect in self.digests if aspect in other.digests]
        if not shared:
            return [] if self.name == other.name else ["name"]
        return [aspect for aspect in shared if self.digests[aspect] != other.digests[aspect]]


UNSET = Content("")


@dataclass(frozen=True)
class Difference:
    key: str
    old: Any  # a setting's value, a Content, the plug-ins' Contents, or the history
    new: Any

    def __str__(self) -> str:
        if self.key == PLUGINS:
            return _plugin_changes(self.old, self.new)
        if self.key == HISTORY:
            return "; ".join(self.old or self.new)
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
        )

    def entries(self) -> dict[str, Any]:
        return {**self.settings, **self.inputs, PLUGINS: self.plugins, HISTORY: self.history}

    def differences(self, new: "Record") -> list[Difference]:
        """A key that one of the two does not use is no difference; the key that puts it to use is."""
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
    training: Record | None  # None for another framework's checkpoint
    test: Record  # its inputs include the weights

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "ResultRecord":
        training = content["training"] and Record.from_dict(content["training"])
        return cls(training, Record.from_dict(content["test"]))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def settings(self) -> dict[str, Any]:
        return {**(self.training.settings if self.training else {}), **self.test.settings}

    def differences(self, new: "ResultRecord") -> list[Difference]:
        """Those of the training first, and each key once."""
        of_training = self.training.differences(new.training) if self.training and new.training else []
        known = {difference.key for difference in of_training}
        return of_training + [each for each in self.test.differences(new.test) if each.key not in known]


def differ(first: Any, second: Any) -> bool:
    """For two entries of one key."""
    if isinstance(first, Content):
        return bool(first.differing_aspects(second))
    if _are_plugins(first) and _are_plugins(second):
        return bool(_unmatched(first, second) or _unmatched(second, first))
    return first != second


def shown(entry: Any) -> str:
    if isinstance(entry, Content):
        entry = entry.name
    if isinstance(entry, tuple):
        entry = ", ".join(shown(item) for item in entry)
    return "unset" if entry in ("", None) else str(entry)


def names_first(keys: Iterable[str]) -> list[str]:
    """A part's name explains more than the keys that follow from it."""
    return sorted(keys, key=lambda key: not key.endswith((".NAME", ".PREDICTOR")))


def _are_plugins(entry: Any) -> bool:
    return isinstance(entry, tuple) and any(isinstance(item, Content) for item in entry)


def _unmatched(files: tuple[Content, ...], others: tuple[Content, ...]) -> list[str]:
    return [file.name for file in files if all(file.differing_aspects(other) for other in others)]


def _source_digests(plugins: tuple[Content, ...]) -> list[str]:
    return sorted(file.digests.get("source", file.name) for file in plugins)


def _plugin_changes(old: tuple[Content, ...], new: tuple[Content, ...]) -> str:
    gone, come = _unmatched(old, new), _unmatched(new, old)
    changes = [f"the plug-in {name} {'has been edited' if name in gone else 'is new'}" for name in come]
    changes += [f"the plug-in {name} is no longer loaded" for name in gone if name not in come]
    return "; ".join(changes)
