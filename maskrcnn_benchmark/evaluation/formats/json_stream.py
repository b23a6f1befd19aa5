"""Streaming a JSON object that is keyed by image id, so that one image is in memory at a time.

ijson does the parsing. It is given standard JSON only, whereas Python's json also writes NaN and half an emoji.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

import ijson

from maskrcnn_benchmark.common.errors import InputError, printable

_BLOCK = 1 << 16  # characters read at a time
_STRING = r'"(?:[^"\\]|\\.)*+"'
_UP_TO_LAST_STRING = re.compile(rf'(?:[^"]*+{_STRING})*+')
_STRING_OR_CONSTANT = re.compile(rf"{_STRING}|NaN|-?Infinity")


class _Members(dict[str, Any]):
    """A JSON object that notes a repeated key, which ijson would pass over. It cannot raise from inside ijson."""

    repeated: str | None = None

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            self.repeated = key
        super().__setitem__(key, value)


def images_in(file: TextIO) -> Iterator[tuple[str, Any]]:
    """Each image's id and content. A NaN or an infinity comes as text, which `parsing.numbers` understands."""
    try:
        for image_id, content in ijson.kvitems(_standard_stream(file), "", map_type=_Members, use_float=True):
            if isinstance(content, _Members) and content.repeated is not None:
                raise InputError(f"the key {content.repeated!r} is given twice, at image {image_id}")
            yield image_id, content
    except ijson.JSONError as error:
        if "trailing garbage" in str(error):
            raise InputError("is not valid JSON: more text follows its one object") from None
        fault = "has a number that is too large" if "overflow" in str(error) else "is cut short or not valid JSON"
        raise InputError(fault + _place_of_fault(file)) from None


def _place_of_fault(file: TextIO) -> str:
    """ijson gives an id only with its whole image, so the file is read again up to the fault."""
    place = ""
    with suppress(ijson.JSONError, OSError):  # a pipe cannot be read again
        file.seek(0)
        for prefix, kind, value in ijson.parse(_standard_stream(file), use_float=True):
            if kind == "map_key" and not prefix:
                place = f", at image {value}"
    return place


def _standard_stream(file: TextIO) -> Any:
    return ijson.from_iter(block for block in _standard_json(file) if block)  # an empty one would end it


def _standard_json(file: TextIO) -> Iterator[bytes]:
    """The file in blocks of standard JSON. A block ends after a string, so that it splits no string or constant."""
    text = file.read(_BLOCK).lstrip()
    if not text.startswith("{"):
        raise InputError("must be one JSON object, keyed by image id")
    while more := file.read(max(_BLOCK, len(text))):
        whole_strings = _UP_TO_LAST_STRING.match(text)
        end = whole_strings.end() if whole_strings else 0
        yield _standard_block(text[:end])
        text = text[end:] + more
    yield _standard_block(text) + b"\n"  # without it, ijson overlooks an unclosed string after the object


def _standard_block(text: str) -> bytes:
    if "NaN" in text or "Infinity" in text or "\\" in text:
        text = _STRING_OR_CONSTANT.sub(_standard_token, text)
    return text.encode()


def _standard_token(match: re.Match[str]) -> str:
    """Put a constant in quotes, and spell out half an emoji as the readers of the ground truth do."""
    token = match.group()
    if not token.startswith('"'):
        return f'"{token}"'
    try:
        return json.dumps(printable(json.loads(token)))
    except json.JSONDecodeError:
        return token  # ijson refuses it in its turn
