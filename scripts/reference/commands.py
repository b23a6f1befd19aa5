"""The page of the commands, from their parsers."""

import argparse
import textwrap

from maskrcnn_benchmark.cli.main import COMMANDS_BY_JOB, command_parser
from reference.command_details import sections_of
from reference.markdown import description, table

INTRODUCTION = "`sgg COMMAND --help` prints a command's arguments too. A value in round brackets is the default."


def page() -> list[str]:
    blocks = ["# Commands", INTRODUCTION]
    for job, commands in COMMANDS_BY_JOB.items():
        blocks.append(f"## {job}")
        for name in commands:
            blocks += _command(command_parser(name))
    return blocks


def _command(parser: argparse.ArgumentParser) -> list[str]:
    about, _, example = (parser.description or "").partition("\n\nexample:\n")
    blocks = [f"### {parser.prog}"]
    blocks += [description(paragraph, parser.prog) for paragraph in about.split("\n\n")]
    blocks.append(f"```bash\n{textwrap.dedent(example)}```")

    # argparse has no public list of a parser's arguments, and its own help differs between versions of Python.
    positionals, options, *titled_groups = parser._action_groups
    blocks.append(_arguments(parser, positionals._group_actions + options._group_actions))
    for group in titled_groups:
        blocks += [f"Options {group.title}:", _arguments(parser, group._group_actions)]
    return blocks + sections_of(parser.prog)


def _arguments(parser: argparse.ArgumentParser, actions: list[argparse.Action]) -> str:
    rows = []
    for action in actions:
        if action.dest == "help" or action.help == argparse.SUPPRESS:
            continue
        meaning = description((action.help or "") % vars(action), f"{action.dest} of {parser.prog}")
        if action.choices:
            meaning += ". One of " + ", ".join(f"`{choice}`" for choice in action.choices)
        is_required = action.required and action.nargs != "*"
        rows.append([f"`{_as_typed(action)}`" + (" (required)" if is_required else ""), meaning])
    return table(["Argument", "Meaning"], rows)


def _as_typed(action: argparse.Action) -> str:
    """Such as `--classes NAME ...`."""
    words = action.option_strings[:1]
    if isinstance(action.metavar, tuple):
        words += action.metavar
    elif action.nargs != 0:
        words.append(action.metavar or action.dest.upper())
    if action.nargs in ("*", "+"):
        words.append("...")
    return " ".join(words)
