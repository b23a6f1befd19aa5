"""Streaming a JSON object that is keyed by image id, so that one image is in memory at a time.

ijson does the parsing. It is given standard JSON only, whereas Python's json also writes NaN and half an emoji.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

import ijson

from maskrcnn_benchmark.common.errors import InputError, printable
from maskrcnn_benchmark.common.files import without_repeated_keys

_Event = tuple[str, Any]  # its kind, such as "number" or "start_map", and its value
_BLOCK = 1 << 16  # characters read at a time
_PIECE = 1 << 11  # bytes parsed at a time
_STRING = r'"(?:[^"\\]|\\.)*+"'
_UP_TO_LAST_STRING = re.compile(rf'(?:[^"]*+{_STRING})*+')
_STRING_OR_CONSTANT = re.compile(rf"{_STRING}|NaN|-?Infinity")


def images_in(file: TextIO) -> Iterator[tuple[str, Any]]:
    """Each image's id and content. A NaN or an infinity comes as text, which `parsing.numbers` understands."""
    events = ijson.basic_parse(ijson.from_iter(_in_pieces(_standard_json(file))), use_float=True)
    place = ""
    try:
        next(events)  # the opening brace
        for kind, image_id in events:
            if kind == "end_map":
                break
            place = f", at image {image_id}"
            yield image_id, _value(next(events), events)
    except ijson.JSONError as error:
        fault = "has a number that is too large" if "overflow" in str(error) else "is cut short or not valid JSON"
        raise InputError(fault + place) from None
    try:
        next(events, None)
    except ijson.JSONError:
        raise InputError("is not valid JSON: more text follows its one object") from None


def _value(first: _Event, events: Iterator[_Event]) -> Any:
    """Build the value that starts with this event. ijson's builders would pass over a repeated key in silence."""
    first_kind, scalar = first
    if first_kind == "start_array":
        items = []
        for kind, item in events:
            if kind == "number":  # nearly all are, so they are spared the call
                items.append(item)
            elif kind == "end_array":
                return items
            else:
                items.append(_value((kind, item), events))
    if first_kind == "start_map":
        members: list[tuple[str, Any]] = []
        for kind, key in events:
            if kind == "end_map":
                return without_repeated_keys(members)
            members.append((key, _value(next(events), events)))
    return scalar


def _in_pieces(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Cut the blocks up. ijson makes all the events of a piece at once, and is faster with few."""
    for block in blocks:
        for start in range(0, len(block), _PIECE):
            yield block[start : start + _PIECE]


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
