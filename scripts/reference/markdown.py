"""From the code's plain text to Markdown."""

import re
from collections.abc import Iterable, Sequence

_CODE = re.compile(r"(`[^`]*`)")
_PAGE = re.compile(r"docs/([\w-]+\.md)(#[\w-]+)?")


def description(text: str | None, of: str) -> str:
    """The text on one line. Only `code` is markup in it, and a page such as docs/video.md becomes a link."""
    if not text or not text.strip():
        raise SystemExit(f"{of} has no description")
    pieces = _CODE.split(" ".join(text.split()))
    for place in range(0, len(pieces), 2):  # those between the code
        escaped = re.sub(r"[\\*<$]", r"\\\g<0>", pieces[place])
        pieces[place] = _PAGE.sub(r"[\1](../\1\2)", escaped)
    return "".join(pieces)


def capitalised(text: str) -> str:
    """For comments, which start in lower case. A name such as x1 or fc6 stays."""
    return text[0].upper() + text[1:] if re.match(r"[a-z']+,? ", text) else text


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_row(header), "|---" * len(header) + "|"]
    lines += [_row(cells) for cells in rows]
    return "\n".join(lines)


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
