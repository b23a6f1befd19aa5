"""Users' own Python files, which register more parts when they are imported."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.registry import PLUGIN_MODULE
from maskrcnn_benchmark.config import schema

Sources = dict[str, bytes]  # by path, relative to the plug-in's folder

_sources_of: dict[str, Sources] = {}  # by the plug-in's full path, as they were when it ran


def find_plugin(name: str, beside: Path | None) -> Path | None:
    """The file's full path. It is sought beside the config that names it first."""
    path = Path(name).expanduser()
    candidates = [beside.parent / path, path] if beside else [path]
    return next((candidate.resolve() for candidate in candidates if candidate.is_file()), None)


def import_plugin(name: str, beside: Path | None) -> str:
    """Run the file, once in a process, and return its full path."""
    found = find_plugin(name, beside)
    if found is None:
        raise InputError(f"{name}: no such file")
    if found.suffix != ".py":
        raise InputError(f"{name}: must be a Python file")
    if str(found) not in _sources_of:
        schema.defaults()  # our own parts first, so that a clash of names is blamed on this file
        with blame(found):
            _sources_of[str(found)] = _run(found)
    return str(found)


def sources_of(plugin: str) -> Sources:
    """The source of an imported plug-in, and of the modules beside it that it imports."""
    return _sources_of[plugin]


class ImportedOnUnpickling:
    """Imports the plug-ins where it is unpickled.

    A loader worker that is spawned, not forked, needs them before it can unpickle their objects.
    """

    def __init__(self, plugins: Sequence[str]):
        self.plugins = tuple(plugins)

    def __getstate__(self) -> Mapping[str, Any]:
        return {"plugins": self.plugins}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.plugins = tuple(import_plugin(plugin, None) for plugin in state["plugins"])


def forget_edited_plugins() -> None:
    """Drop each plug-in whose source has changed since it ran, so that it runs again when a config names it."""
    for plugin, sources in list(_sources_of.items()):
        folder = Path(plugin).parent
        files = {folder / name: source for name, source in sources.items()}
        if all(file.is_file() and file.read_bytes() == source for file, source in files.items()):
            continue
        del _sources_of[plugin]
        paths = {str(file) for file in files}
        # `getattr` would make some libraries' lazy modules import all they have.
        modules = {name: getattr(module, "__dict__", {}) for name, module in list(sys.modules.items())}
        _forget({name for name, attributes in modules.items() if attributes.get("__file__") in paths})
        for file in files:
            Path(importlib.util.cache_from_source(str(file))).unlink(missing_ok=True)  # it goes by whole seconds


def _forget(modules: set[str]) -> None:
    for seam in schema.SEAMS:
        seam.registry.forget(modules)
    for name in modules:
        del sys.modules[name]


def _module_name(file: Path) -> str:
    return PLUGIN_MODULE + hashlib.sha256(bytes(file)).hexdigest()[:12]


def _run(file: Path) -> Sources:
    """Run a plug-in as a module, and return its source with that of the modules beside it that it imports."""
    source = file.read_bytes()
    folder = file.parent
    module_name = _module_name(file)
    module = ModuleType(module_name)
    sys.modules[module_name] = module
    module.__file__ = str(file)
    sys.path.append(str(folder))  # for the modules beside it
    known_modules = set(sys.modules)
    try:
        exec(compile(source, file, "exec"), module.__dict__)  # these very bytes, and no cached copy of older ones
    except BaseException:
        _forget({module_name})
        raise

    # Its text shows the imports that a function makes later, and sys.modules those that it made by name.
    sources = {file.name: source}
    pending = [*_imported_names(source, ""), *(sys.modules.keys() - known_modules)]
    while pending:
        for path in _files_of_module(pending.pop(), folder):
            name = path.as_posix()
            if name not in sources:
                sources[name] = (folder / path).read_bytes()
                package = ".".join(path.parent.parts)
                pending += _imported_names(sources[name], package)
    return sources


def _imported_names(source: bytes, package: str) -> Iterator[str]:
    """Every dotted name in the import statements that could be a module."""
    package_depth = len(package.split(".")) if package else 0
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package_depth:
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)


def _files_of_module(name: str, folder: Path) -> Iterator[Path]:
    """The files in `folder`, relative to it, of a module and of its packages. Ours are not followed."""
    parts = name.split(".")
    if parts[0] == "maskrcnn_benchmark":
        return
    for depth in range(1, len(parts) + 1):
        *packages, last = parts[:depth]
        as_module = Path(*packages, f"{last}.py")
        as_package = Path(*packages, last, "__init__.py")
        for path in (as_module, as_package):
            if (folder / path).is_file():
                yield path
