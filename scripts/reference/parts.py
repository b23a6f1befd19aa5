"""A page for each kind of part, from the registries and the parts' docstrings."""

from typing import Any

from maskrcnn_benchmark.cli.list import KINDS
from maskrcnn_benchmark.common.descriptions import details_about, option_descriptions, paragraphs_about
from maskrcnn_benchmark.common.registry import Entry
from maskrcnn_benchmark.config.schema import SEAMS, Seam
from reference.config_keys import COLUMNS, key_row
from reference.markdown import bullets, description, table


def pages() -> dict[str, list[str]]:
    return {kind: _page(kind, seam) for kind, seam in zip(KINDS, SEAMS, strict=True)}


def _page(kind: str, seam: Seam) -> list[str]:
    title = "Staged methods" if kind == "stages" else kind.capitalize()
    blocks = [
        f"# {title} and their options",
        f"`{seam.key}` names the {seam.registry.kind}, and only that one's options have an effect.\n"
        f"`sgg list {kind}` prints them too. [Config keys](config.md#all-keys) explains the roles.",
    ]
    for name in seam.registry:
        blocks += _part(seam, seam.registry[name])
    return blocks


def _part(seam: Seam, entry: Entry[Any]) -> list[str]:
    blocks = [f"## {entry.name}"]
    blocks += [description(paragraph, entry.name) for paragraph in paragraphs_about(entry)]
    blocks += _options(seam, entry)
    if details := details_about(entry):
        blocks += ["Details:", bullets(description(detail, entry.name) for detail in details)]
    return blocks


def _options(seam: Seam, entry: Entry[Any]) -> list[str]:
    if not entry.options:
        return ["It has no options."]
    descriptions = option_descriptions(entry)
    rows = []
    for full_name, key in seam.keys(entry).items():
        name = full_name.rpartition(".")[2]
        rows.append(key_row(name, key, description(descriptions[name], full_name)))
    return [f"Its keys are under `{seam.node}.{entry.subtree}`.", table(COLUMNS, rows)]
