"""Print every kind of model, head, loss, sampler, scorer, staged method, perception and logger, with its config keys.

example:
  sgg list losses --plugins my_loss.py
"""

import argparse
import inspect
import sys
import textwrap
from typing import Any

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.common.registry import Entry

_KINDS = ("models", "heads", "losses", "samplers", "scorers", "stages", "perceptions", "loggers")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", metavar="KIND", help=f"only one of {', '.join(_KINDS)}")
    parser.add_argument("--plugins", nargs="+", default=[], metavar="FILE", help="also the parts that these register")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.config import schema
    from maskrcnn_benchmark.config.plugins import import_plugin

    if arguments.kind not in (None, *_KINDS):
        raise InputError(f"KIND is one of {', '.join(_KINDS)}.{suggestion(arguments.kind, _KINDS)}")
    for name in arguments.plugins:
        import_plugin(name, None)
    for kind, seam in zip(_KINDS, schema.SEAMS, strict=True):
        if arguments.kind not in (None, kind):
            continue
        print(f"{kind.upper()}, named in {seam.key}. Their keys are under {seam.node}.\n")
        for name in seam.registry:
            _print_entry(seam.registry[name])


def _print_entry(entry: Entry[Any]) -> None:
    """Print a part's name, its paper, its docstring and its options."""
    module_doc = sys.modules[entry.part.__module__].__doc__ or ""
    citation = module_doc.split("\n\n")[0]
    paragraphs = inspect.cleandoc(entry.part.__doc__ or "").split("\n\n")
    print(f"  {entry.name}")
    for paragraph in (citation, *paragraphs):
        if paragraph:
            wrapped = textwrap.fill(" ".join(paragraph.split()), 110)
            print(textwrap.indent(wrapped, " " * 6))
    for key, option in entry.options.items():
        line = f"        {entry.subtree}.{key}: {option.default}"
        if option.choices:
            line += f"  ({', '.join(map(str, option.choices))})"
        print(line)
    print()
