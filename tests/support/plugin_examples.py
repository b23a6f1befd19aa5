"""The plug-ins in examples/, which the tests load into their own process."""

from helpers import REPOSITORY

from maskrcnn_benchmark.config import plugins, schema

EXAMPLES = REPOSITORY / "examples"


def forget_plugins(monkeypatch):
    """Makes the registries those of a new process. What is registered from now on goes when the test ends."""
    for seam in schema.SEAMS:
        built_in = {name: seam.registry[name] for name in seam.registry if seam.registry[name].part.is_built_in()}
        monkeypatch.setattr(seam.registry, "_entries", built_in)
    monkeypatch.setattr(plugins, "_sources_of", {})
