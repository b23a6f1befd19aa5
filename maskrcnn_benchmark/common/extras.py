"""Libraries that only some users need."""

import importlib
from types import ModuleType

from maskrcnn_benchmark.common.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """The module, or else an error with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise InputError(
            f'{purpose} needs the package {module}; in the project\'s folder, run: pip install ".[{extra}]"'
        ) from None
