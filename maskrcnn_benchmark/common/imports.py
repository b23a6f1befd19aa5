"""Importing large libraries quickly."""

import gc
import importlib
from functools import cache


@cache
def import_for_good(module: str) -> None:
    """Import a module, and keep the garbage collector from ever searching what exists by then.

    It would go through all of torch several times, and again at the exit. Call this before any plug-in runs: a file
    that one leaves open is closed by the collector.
    """
    gc.disable()
    try:
        importlib.import_module(module)
        gc.freeze()
    finally:
        gc.enable()
