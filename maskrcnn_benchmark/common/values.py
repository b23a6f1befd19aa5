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
    """`value` is text or a sequence of texts from YAML or the command line, or an already typed value."""
    if isinstance(default, tuple):
        items, example = _items(value), default[0] if default else ""
        if not isinstance(example, str):
            refuse_separators(items)
        return tuple(coerce(item, example) for item in items)
    if isinstance(value, list | tuple | dict):
        raise InputError(f"takes a single value, not {value!r}")
    text = str(value).strip()
    if isinstance(default, str):
        is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        return "" if text in _UNSET else text[1:-1] if is_quoted else text
    if isinstance(default, bool):
        if text.lower() not in _BOOLEANS:
            raise InputError(f"must be True or False, not {text!r}")
        return _BOOLEANS[text.lower()]
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"must be a number, not {text!r}")
    if isinstance(default, float):
        return number
    if _THOUSANDS_WITH_A_POINT.fullmatch(text):
        raise InputError(f"{text} would read as {number:g}; write a whole number as plain digits")
    if not number.is_integer():
        raise InputError(f"must be a whole number, not {text!r}")
    return int(text) if text.isdecimal() else int(number)


def refuse_separators(items: list[Any]) -> None:
    """(30,000, 45,000) would read as four numbers, and so would (0,03, 0,06)."""
    if any(isinstance(item, str) and _GROUP_OF_THOUSANDS.fullmatch(item) for item in items[1:]):
        raise InputError(f"a comma ends a number, so this reads as {', '.join(items)}; write numbers as 30000 and 0.03")


def _items(value: Any) -> list[Any]:
    """A YAML list, a Python tuple such as ("a", "b"), or one bare item."""
    if isinstance(value, list | tuple):
        return list(value)
    text = str(value).strip()
    if text[:1] + text[-1:] not in ("()", "[]"):
        return [text] if text and text not in _UNSET else []
    try:
        return yaml.load(f"[{text[1:-1]}]", yaml.BaseLoader)
    except yaml.YAMLError:
        raise InputError(f"cannot be read as a list: {text}") from None
