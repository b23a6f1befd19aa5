"""Reading a value as the type of its key's default, in the spellings that people use."""

import math
import re
from typing import Any

import yaml

from maskrcnn_benchmark.common.errors import InputError

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_UNSET = ("None", "null", "~")
_GROUP_OF_THOUSANDS = re.compile(r"0\d+(\.\d*)?")  # no number is written with a leading zero
_THOUSANDS_WITH_A_POINT = re.compile(r"[1-9]\d{0,2}\.000")


def coerce(value: Any, default: Any) -> Any:
    """`value` as the type of `default`. It is text or a sequence of texts, as a user wrote it, or is typed already."""
    if isinstance(default, tuple):
        return _as_tuple(value, default)
    if isinstance(value, list | tuple | dict):
        raise InputError(f"takes a single value, not {value!r}")
    text = str(value).strip()
    if isinstance(default, str):
        return _as_string(text)
    if isinstance(default, bool):
        return _as_bool(text)
    if isinstance(default, float):
        return as_float(text)
    return _as_int(text)


def _as_tuple(value: Any, default: tuple[Any, ...]) -> tuple[Any, ...]:
    items = _items(value)
    example = default[0] if default else ""
    if not isinstance(example, str):
        refuse_separators(items)
    return tuple(coerce(item, example) for item in items)


def _as_string(text: str) -> str:
    if text in _UNSET:
        return ""
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


def _as_bool(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise InputError(f"must be True or False, not {text!r}")
    return _BOOLEANS[text.lower()]


def as_float(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"must be a number, not {text!r}")
    return number


def _as_int(text: str) -> int:
    number = as_float(text)  # so that 4e4 is read too
    if _THOUSANDS_WITH_A_POINT.fullmatch(text):
        raise InputError(f"{text} would read as {number:g}; write a whole number as plain digits")
    if not number.is_integer():
        raise InputError(f"must be a whole number, not {text!r}")
    return int(text) if text.isdecimal() else int(number)


def refuse_separators(items: list[Any]) -> None:
    """Refuse commas inside numbers: (30,000, 45,000) and (0,03, 0,06) would each read as four."""
    if any(isinstance(item, str) and _GROUP_OF_THOUSANDS.fullmatch(item) for item in items[1:]):
        raise InputError(f"a comma ends a number, so this reads as {', '.join(items)}; write numbers as 30000 and 0.03")


def _items(value: Any) -> list[Any]:
    """A YAML list, a Python tuple such as ("a", "b"), or one bare item."""
    if isinstance(value, list | tuple):
        return list(value)
    text = str(value).strip()
    if not text or text in _UNSET:
        return []
    if (text[0], text[-1]) not in (("(", ")"), ("[", "]")):
        return [text]
    try:
        return yaml.load(f"[{text[1:-1]}]", yaml.BaseLoader)
    except yaml.YAMLError:
        raise InputError(f"cannot be read as a list: {text}") from None
