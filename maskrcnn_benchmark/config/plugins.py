"""Users' own Python files, which register more parts when they are imported."""

import hashlib
import importlib.util
import sys
from pathlib import Path

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.structures.errors import InputError, blame


def import_plugin(name: str, beside: Path | None) -> str:
    """Run the file, once in a process, and return its full path. It is sought beside the config that names it first."""
    path = Path(name).expanduser()
    found = next((each.resolve() for each in (beside.parent / path if beside else path, path) if each.is_file()), None)
    if found is None:
        raise InputError(f"{name}: no such file")
    module_name = f"sgg_plugin_{hashlib.sha256(bytes(found)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(module_name, found)
    if found.suffix != ".py" or spec is None or spec.loader is None:
        raise InputError(f"{name}: must be a Python file")
    if module_name not in sys.modules:
        schema.defaults()  # our own parts first, so that a clash of names is blamed on this file
        sys.path.append(str(found.parent))  # for the modules beside it
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        try:
            with blame(found):
                spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise
    return str(found)
