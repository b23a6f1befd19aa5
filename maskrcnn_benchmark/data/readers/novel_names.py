"""The value of DATASETS.NOVEL or of --novel: a protocol of OvSGTR, or a JSON or YAML file of one's own lists."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.common.files import open_text, read_json, without_repeated_keys
from maskrcnn_benchmark.structures.novel import OVSGTR, Novel
from maskrcnn_benchmark.structures.vocabulary import name_key, plain_name

_OBJECTS, _PREDICATES, _BASES = "novel_objects", "novel_predicates", "novel_to_base"
_KEYS = (_OBJECTS, _PREDICATES, _BASES, "base_objects", "base_predicates")  # the last two follow from the others
_FORM = f"must be JSON or YAML with the list {_OBJECTS}, {_PREDICATES} or both"


def read_novel(name: str, locate: Callable[[str], Path] = Path) -> Novel:
    """`locate` finds the file of a name."""
    if name.lower() in OVSGTR:
        return OVSGTR[name.lower()]
    with blame(f"the novel names are {', '.join(OVSGTR)} or a file"):
        path = locate(name)
        if not path.is_file():
            raise InputError(f"{name}: no such file")
    content = read_json(path) if path.suffix.lower() == ".json" else _read_yaml(path)
    with blame(path):
        if not isinstance(content, dict):
            raise InputError(_FORM)
        if unknown := [key for key in content if key not in _KEYS]:
            raise InputError(f"has the unknown key {unknown[0]!r}, and {_FORM}.{suggestion(unknown[0], _KEYS)}")
        objects, predicates = (_names(content.get(key), key) for key in (_OBJECTS, _PREDICATES))
        if not objects and not predicates:
            raise InputError(f"has no names, and {_FORM}")
        return Novel(path.name, _with_bases(objects, content.get(_BASES) or {}), predicates)


def _read_yaml(path: Path) -> Any:
    """Every value stays text. YAML would take the predicate `on` for True."""
    with open_text(path) as file:
        try:
            root = yaml.compose(file, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"not valid YAML: {' '.join(str(error).split())}") from None
        return _content_of(root, levels=3)


def _content_of(node: yaml.Node | None, levels: int) -> Any:
    if node is None or isinstance(node, yaml.ScalarNode):
        return node and node.value
    if not levels or (isinstance(node, yaml.MappingNode) and not all(isinstance(k.value, str) for k, _ in node.value)):
        raise InputError(_FORM)
    if isinstance(node, yaml.SequenceNode):
        return [_content_of(item, 0) for item in node.value]
    return without_repeated_keys([(key.value, _content_of(value, levels - 1)) for key, value in node.value])


def _names(value: Any, key: str) -> tuple[str, ...]:
    """One name may stand without its list."""
    if value in (None, ""):
        return ()
    if isinstance(value, str) and "," in value:
        raise InputError(f"{key} needs brackets around several names, as in [{value}]")
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) and plain_name(name) for name in names):
        raise InputError(f"{key} must be a list of names")
    return tuple(dict.fromkeys(map(plain_name, names)))


def _with_bases(objects: tuple[str, ...], given: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(given, dict):
        raise InputError(f"{_BASES} must map novel classes to lists of base classes")
    novel = {name_key(name) for name in objects}
    bases = {}
    for name, value in given.items():
        if name_key(name) not in novel:
            raise InputError(f"{_BASES} has {name!r}, which is not among the {_OBJECTS}")
        bases[name_key(name)] = _names(value, f"{_BASES} of {name!r}")
        if withheld := [base for base in bases[name_key(name)] if name_key(base) in novel]:
            raise InputError(f"{_BASES} turns {name!r} into {withheld[0]!r}, which is novel too")
    return {name: bases.get(name_key(name), ()) for name in objects}
