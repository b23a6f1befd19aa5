"""Print every kind of model, head, loss, sampler, scorer, staged method, perception and logger, with its config keys.

example:
  sgg list losses --plugins my_loss.py
"""

import argparse
import textwrap
from typing import Any

from maskrcnn_benchmark.common.descriptions import option_descriptions, paragraphs_about
from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.common.registry import Entry

KINDS = ("models", "heads", "losses", "samplers", "scorers", "stages", "perceptions", "loggers")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", metavar="KIND", help=f"only one of {', '.join(KINDS)}")
    parser.add_argument("--plugins", nargs="+", default=[], metavar="FILE", help="also the parts that these register")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.config import schema
    from maskrcnn_benchmark.config.plugins import import_plugin

    if arguments.kind not in (None, *KINDS):
        raise InputError(f"KIND is one of {', '.join(KINDS)}.{suggestion(arguments.kind, KINDS)}")
    for name in arguments.plugins:
        import_plugin(name, None)
    for kind, seam in zip(KINDS, schema.SEAMS, strict=True):
        if arguments.kind not in (None, kind):
            continue
        print(f"{kind.upper()}, named in {seam.key}. Their keys are under {seam.node}.\n")
        for name in seam.registry:
            _print_entry(seam.registry[name])


def _print_entry(entry: Entry[Any]) -> None:
    """Print a part's name, its paper, its docstring and its options."""
    print(f"  {entry.name}")
    for paragraph in paragraphs_about(entry):
        _print_wrapped(paragraph, indent=6)
    descriptions = option_descriptions(entry)
    for key, option in entry.options.items():
        line = f"        {entry.subtree}.{key}: {option.default}"
        if option.choices:
            line += f"  ({', '.join(map(str, option.choices))})"
        print(line)
        _print_wrapped(descriptions[key], indent=12)
    print()


def _print_wrapped(text: str, indent: int) -> None:
    for line in textwrap.wrap(text, 116 - indent):
        print(" " * indent + line)
