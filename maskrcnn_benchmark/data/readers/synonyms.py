"""A file of other words for the names of a data set: JSON, or a line for each name with its synonyms."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import open_text, read_json
from maskrcnn_benchmark.evaluation.free_names import Synonyms

_SEPARATOR = re.compile(r"[,;:=|\t]")
_AROUND_NAME = " \n\"'[]"


def read_synonyms(path: Path) -> Synonyms:
    if path.suffix.lower() == ".json":
        content = read_json(path)
        with blame(path):
            return Synonyms(path.name, list(_groups_in(content)))
    # Its lines differ in length, so no delimiter can be told from their shape, and any counts.
    with open_text(path) as file:
        lines = [_SEPARATOR.split(line) for line in file if not line.lstrip().startswith("#")]
    return Synonyms(path.name, [[name for cell in cells if (name := cell.strip(_AROUND_NAME))] for cells in lines])


def _groups_in(content: Any) -> Iterator[list[str]]:
    """Of {name: [synonyms]}, {synonym: name} or a list of groups. They may stand under headings such as "objects"."""
    if isinstance(content, list) and all(map(_is_group, content)):
        yield from content
    elif isinstance(content, dict):
        for key, value in content.items():
            if isinstance(value, str):
                yield [value, key]
            elif _is_group(value):
                yield [key, *value]
            else:
                with blame(key):
                    yield from _groups_in(value)
    else:
        raise InputError('must give each name a list of other words, as in {"man": ["guy", "gentleman"]}')


def _is_group(content: Any) -> bool:
    return isinstance(content, list) and all(isinstance(name, str) for name in content)
