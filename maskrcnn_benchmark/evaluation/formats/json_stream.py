"""Reading a JSON file of predictions with one image in memory at a time.

A test set's scores fill gigabytes. Streaming parsers take three times as long over them as orjson, so the text is cut
between images here, and orjson parses each piece.
"""

import codecs
import itertools
import json
import logging
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.files import open_text, without_repeated_keys
from maskrcnn_benchmark.evaluation.formats.output import UnusableAnswer

logger = logging.getLogger(__name__)

_BLOCK = 1 << 20  # bytes read at a time
_INVALID = "is cut short or not valid JSON"
_TWO_VALUES = "is not valid JSON: more text follows its one object"
_ID_KEYS = ("image_id", "img_id", "imageId", "custom_id", "id", "image", "file_name", "filename", "file")
_ID_IN_TEXT = re.compile(rf'"(?:{"|".join(_ID_KEYS)})"\s*:\s*(?:"([^"]+)"|(\d+))')
_FIRST_KEY = re.compile(rb'\{\s*"((?:[^"\\]|\\.)*)"')
_DATA_SET_START = re.compile(r'\s*\{\s*"(object_classes|predicate_classes)"|\s*\{[^{]*"images"\s*:\s*\[')


def images_in(path: Path) -> Iterator[tuple[str, Any]]:
    """Each image's id and content, from an object that is keyed by id, a list, JSON Lines or a data set.

    The content of a line that is not valid JSON is an UnusableAnswer.
    """
    with open_text(path) as text_file:
        yield from _images_in(text_file.buffer, path)  # decoding it all would take a tenth of the time


def _images_in(file: BinaryIO, path: Path) -> Iterator[tuple[str, Any]]:
    start = file.read(max(_BLOCK, 4)).removeprefix(codecs.BOM_UTF8)
    head = codecs.getincrementaldecoder("utf-8")().decode(start)
    is_named_lines = path.suffix.lower() in (".jsonl", ".ndjson") and not head.lstrip().startswith("[")
    if is_named_lines or _starts_with_record(head):
        yield from _lines(start + file.readline(), file, path)
    elif _DATA_SET_START.match(head):
        content = _parsed(start + file.read())
        lists = {key: content[key] for key in ("object_classes", "predicate_classes") if key in content}
        yield from ((_id_of(image), lists | image) for image in parsing.required_list(content, "images"))
    else:
        for piece, num_fields in _pieces(start, file):
            yield from _images_of(piece, num_fields)


def _starts_with_record(text: str) -> bool:
    """Whether its first line is an object that has an id among its own fields."""
    line = text.lstrip().partition("\n")[0]
    with suppress(ValueError, RecursionError):
        return _id_in(json.loads(line)) is not None
    return line.startswith("{") and _ID_IN_TEXT.match(line[1:].lstrip()) is not None and line != text.strip()


def _id_in(record: Any) -> Any:
    values = [record.get(key) for key in _ID_KEYS] if isinstance(record, dict) else []
    return next((value for value in values if isinstance(value, str | int | float)), None)


def _id_of(record: Any) -> str:
    if _id_in(record) is None:
        raise InputError("must be keyed by image id, or give each image an 'image_id'")
    return parsing.image_id(_id_in(record))


def _lines(start: bytes, file: BinaryIO, path: Path) -> Iterator[tuple[str, Any]]:
    lines = itertools.chain(start.splitlines(), file)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = _parsed(line)
        except InputError as error:
            if found := _ID_IN_TEXT.search(line.decode()):
                yield found[1] or found[2], UnusableAnswer(f"line {number} {error}")
            else:
                logger.warning(f"{path}: line {number} {error}, and names no image")
            continue
        if isinstance(record, dict) and len(record) == 1 and _id_in(record) is None:  # {id: content}
            yield from record.items()
        else:
            with blame(f"line {number}"):
                image_id = _id_of(record)
            yield image_id, record


def _images_of(piece: bytes, num_fields: int) -> Iterator[tuple[str, Any]]:
    try:
        members = _parsed(piece)
        if isinstance(members, list):
            images = [(_id_of(record), record) for record in members]
        else:
            images = [(printable(key), content) for key, content in members.items()]
        if len(images) == 1 and isinstance(images[0][1], dict) and len(images[0][1]) < num_fields:
            json.loads(piece, object_pairs_hook=without_repeated_keys)  # orjson has passed over one
    except InputError as error:
        raise InputError(f"{error}{_place(piece)}") from None
    yield from images


def _place(piece: bytes) -> str:
    key = _FIRST_KEY.match(piece)
    return f", at image {key[1].decode()}" if key else ""


def _parsed(text: bytes) -> Any:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text)
    decoded = text.decode()
    try:  # Python's json also writes NaN and half an emoji, which only it reads
        return json.loads(decoded, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise InputError(_TWO_VALUES if "Extra data" in str(error) else _INVALID) from None


def _finite(text: str) -> float:
    if math.isinf(float(text)):
        raise InputError("has a number that is too large")
    return float(text)


def _pieces(start: bytes, file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Each member of the file's object or list, in brackets of that kind, and the number of its own fields."""
    text = start.lstrip()
    if not text.startswith((b"{", b"[")):
        raise InputError(
            "must be JSON: one object that is keyed by image id, a list of images, or a line for each. "
            "The name of a table must end in .csv or .tsv"
        )
    opener, closer = (b"{", b"}") if text.startswith(b"{") else (b"[", b"]")
    while True:
        commas, num_fields = _members_in(text)
        befores = [0, *commas]
        for before, comma, count in zip(befores, commas, num_fields, strict=False):
            yield b"".join([opener, memoryview(text)[before + 1 : comma], closer]), count
        rest = memoryview(text)[befores[-1] + 1 :]
        more = file.read(max(_BLOCK, len(rest)))
        text = b"".join([opener, rest, more])
        if not more:
            yield text, num_fields[-1]
            return


def _members_in(text: bytes) -> tuple[list[int], list[int]]:
    """Of the start of an object or a list of objects: the commas between its members, and the fields of each."""
    if b"\\" in text:  # an escaped quote ends no string
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    codes = np.frombuffer(text, np.uint8)
    is_sign = codes >= ord("{")  # square brackets play no part, so a table of numbers has no sign at all
    is_sign |= codes == ord('"')
    is_sign |= codes == ord(":")
    places = np.flatnonzero(is_sign)
    signs = codes[places]
    signs = np.where(np.logical_xor.accumulate(signs == ord('"')), 0, signs)  # none inside a string counts
    depths = np.cumsum(signs == ord("{")) - np.cumsum(signs == ord("}"))
    if text.startswith(b"{"):  # a member starts with the string before a colon
        depths -= 1
        opening_quotes = np.flatnonzero(codes[places] == ord('"'))[::2]
        keys = np.searchsorted(opening_quotes, np.flatnonzero((signs == ord(":")) & (depths == 0))) - 1
        starts = opening_quotes[keys[keys > 0]]
    else:
        starts = np.flatnonzero((signs == ord("{")) & (depths == 1))[1:]
    commas = [text.rfind(b",", places[start - 1], places[start]) for start in starts.tolist()]
    commas = [comma for comma in commas if comma >= 0]  # without one, the parser will refuse the two
    fields = places[(signs == ord(":")) & (depths == 1)]
    return commas, np.bincount(np.searchsorted(commas, fields), minlength=len(commas) + 1).tolist()
