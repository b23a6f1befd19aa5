"""Writing a user's text into Markdown or a spreadsheet, so that it stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_MARKDOWN_SPECIAL = re.compile(r"([\\`*_\[\]<>|&~$#!])")
_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\1", " ".join(text.splitlines()))  # any line break would end a row


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """The rows as CSV that is safe to open in a spreadsheet."""
    lines = []
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow([_escape_formula(value) for value in row])  # its \r\n makes it quote both of them
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def _escape_formula(value: object) -> object:
    """Put an apostrophe in front of a name such as =1+1, which a spreadsheet would run."""
    if isinstance(value, str) and _FORMULA_START.match(value):
        return f"'{value}"
    return value
