"""What a part's docstrings say about it. Its options are described under `Args:`, as in Google's style.

A list under `Details:` holds its limits and its differences from its paper. Only the reference prints that list.
"""

import inspect
import re
import sys
import textwrap
from typing import Any

from maskrcnn_benchmark.common.registry import Entry

_ARGS_SECTION = re.compile(r"^Args:[ \t]*\n((?:[ \t].*\n|\n)*)", re.MULTILINE)  # up to the next line without indent
_DETAILS_SECTION = re.compile(r"^Details:\n((?:[ \t].*\n|\n)*)", re.MULTILINE)
_BULLET = re.compile(r"^- ", re.MULTILINE)
_ARGUMENT = re.compile(r"^(\w+)(?: \(.*?\))?:(.*\n(?:[ \t].*\n)*)", re.MULTILINE)  # perhaps with its type


def paragraphs_about(entry: Entry[Any]) -> list[str]:
    """The first paragraph of the part's file, which cites its paper, and then its class's. Each is one line."""
    citation = (sys.modules[entry.part.__module__].__doc__ or "").split("\n\n")[0]
    prose = _DETAILS_SECTION.sub("\n", _ARGS_SECTION.sub("\n", _docstring(entry.part)))
    paragraphs = [citation, *prose.split("\n\n")]
    return [_one_line(paragraph) for paragraph in paragraphs if paragraph.strip()]


def details_about(entry: Entry[Any]) -> list[str]:
    """The items of the list under `Details:` in the class's docstring. Each is one line."""
    return details_in(entry.part)


def details_in(documented: object) -> list[str]:
    """The same for any class, function or module."""
    section = "".join(_DETAILS_SECTION.findall(_docstring(documented)))
    items = _BULLET.split(textwrap.dedent(section))
    return [_one_line(item) for item in items if item.strip()]


def option_descriptions(entry: Entry[Any]) -> dict[str, str]:
    """By config key; empty for an option that neither the class nor a base class describes."""
    by_argument: dict[str, str] = {}
    for cls in reversed(entry.part.__mro__):
        for section in _ARGS_SECTION.findall(_docstring(cls)):
            by_argument |= dict(_ARGUMENT.findall(textwrap.dedent(section)))
    return {key: _one_line(by_argument.get(option.argument, "")) for key, option in entry.options.items()}


def _docstring(documented: object) -> str:
    text = inspect.cleandoc(documented.__doc__ or "") + "\n"
    if re.match(r"Args:\s*\n\S", text):  # right after the quotes, its entries lose their indent
        return textwrap.indent(text, " ").lstrip()
    return text


def _one_line(text: str) -> str:
    return " ".join(text.split())
