"""Users' YAML files. Values stay text, for `coerce`, and no Python object that a tag asks for is built."""

import io
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import yaml

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import open_text
from maskrcnn_benchmark.config.schema import Flat

_MOST_KEYS = 10_000
_MOST_LEVELS = 9
_BEFORE_A_VALUE = re.compile(r"^[ \xa0]*(?:-|[\w.]+:)?[ \xa0]*", re.MULTILINE)


def read_mapping(path: Path) -> yaml.MappingNode:
    """The file's top-level mapping, as YAML nodes that know their lines."""
    with open_text(path) as file:
        # Lines that were copied from a web page have no-break spaces, which YAML takes for letters.
        text = _BEFORE_A_VALUE.sub(lambda start: start[0].replace("\xa0", " "), file.read())
        try:
            root = _parsed(text, path.name)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"not valid YAML: {' '.join(str(error).split())}") from None
        if not isinstance(root, yaml.MappingNode):
            raise InputError("must hold KEY: value lines")
        return root


@lru_cache(maxsize=32)
def _parsed(text: str, file_name: str) -> yaml.Node | None:
    """Kept, since every run of a sweep reads the same files. So the nodes must never be changed."""
    stream = io.StringIO(text)
    stream.name = file_name
    return yaml.compose(stream, yaml.BaseLoader)


def sections(node: yaml.Node | None) -> dict[str, yaml.Node]:
    """The nodes directly under a mapping, by name."""
    found: dict[str, yaml.Node] = {}
    for name, value in _items(node):
        if found.setdefault(str(name.value), value) is not value:
            raise InputError(f"line {name.start_mark.line + 1}: {name.value} is given twice")
    return found


def flat_values(node: yaml.Node | None) -> Flat:
    """The values at all levels under a mapping, by dotted key."""
    values: Flat = {}
    for key, value, line in _entries(node, ""):
        if key in values:
            raise InputError(f"line {line}: {key} is given twice")
        if len(values) > _MOST_KEYS:  # aliases can multiply a few lines into billions
            raise InputError(f"has more than {_MOST_KEYS:,} keys")
        values[key] = value
    return {key: value for key, value in values.items() if value is not None}


def _items(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    if node is None or node.value == "":
        return []
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"line {node.start_mark.line + 1}: expected KEY: value lines")
    return node.value


def _entries(node: yaml.Node | None, prefix: str) -> Iterator[tuple[str, object, int]]:
    """Dotted key, value and line. A section is listed too, with the value None, so that a second one is noticed."""
    for name, value in _items(node):
        key = f"{prefix}{name.value}"
        line = name.start_mark.line + 1
        if len(key.split(".")) > _MOST_LEVELS:
            raise InputError(f"line {line}: nested too deeply")
        if isinstance(value, yaml.MappingNode):
            yield key, None, line
            yield from _entries(value, f"{key}.")
        elif isinstance(value, yaml.ScalarNode):
            yield key, value.value, line
        elif all(isinstance(item, yaml.ScalarNode) for item in value.value):
            yield key, [item.value for item in value.value], line
        else:
            raise InputError(f"line {line}: {key} must be a list of plain values")
