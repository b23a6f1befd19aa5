"""What a config key declares about itself: its default, its range, and what it changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Flag, auto
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from maskrcnn_benchmark.common.registry import Between

AUTO = "auto"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast, but not in every build of PyYAML


class Role(Flag):
    """What a key changes. Testing, resuming and the record of a result all follow from it."""

    DETECTOR = auto()  # the meaning of the detector's weights, so it must fit the checkpoint
    MODEL = auto()  # the meaning of the relation model's weights, likewise
    START = auto()  # the weights at step 0; the file is not needed after that
    TRAINING = auto()  # the steps of training; it is fixed for the run
    SOLVER = auto()  # the same, but a resumed run may change it from its step on
    VALIDATION = auto()  # which checkpoint is the best, and when a plateau is reached
    TEST = auto()  # the figures that given weights get
    MACHINE = auto()  # no result, and it is not carried from one machine to another
    NONE = auto()  # no result

    OF_WEIGHTS = DETECTOR | MODEL
    OF_TRAINING = START | TRAINING | SOLVER | VALIDATION
    WITHOUT_EFFECT = MACHINE | NONE


@dataclass(frozen=True)
class Key:
    """The declaration of one config key."""

    default: Any  # its type is the key's type
    role: Role
    help: str = ""
    choices: tuple[Any, ...] = ()  # the values that it may have; any if empty
    bounds: Between | None = None  # of a number, or of each number of a list
    length: int | None = None  # of a list
    required: bool = False  # it must not be empty
    when: str = ""  # the condition under which it has an effect
    file: bool = False  # it names files, which are compared by their content
    auto: Any = None  # if the default is AUTO: a value of the type that it takes otherwise


@cache
def general_keys() -> dict[str, Key]:
    """The declarations of defaults.yaml, by dotted key."""
    text = Path(__file__).with_name("defaults.yaml").read_text(encoding="utf-8")
    return _keys_of(yaml.load(text, _LOADER), "")


def _keys_of(section: Mapping[str, Any], prefix: str) -> dict[str, Key]:
    keys = {}
    for name, content in section.items():
        if "default" in content:
            keys[prefix + name] = _key(**content)
        else:
            keys |= _keys_of(content, f"{prefix}{name}.")
    return keys


def _key(default: Any, role: str | list[str], **fields: Any) -> Key:
    role_names = [role] if isinstance(role, str) else role
    roles = Role(0)
    for name in role_names:
        roles |= Role[name.upper()]
    return Key(
        default=tuple(default) if isinstance(default, list) else default,
        role=roles,
        choices=tuple(fields.pop("choices", ())),
        bounds=Between(*fields.pop("range", [0])),
        **fields,
    )
