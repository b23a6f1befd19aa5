"""The `sgg` command. Each subcommand imports what it needs when it runs, so that help comes at once."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from types import ModuleType
from typing import Any, TextIO

from maskrcnn_benchmark import __version__
from maskrcnn_benchmark.common.console import ForgivingStream
from maskrcnn_benchmark.common.errors import InputError, Interrupted, printable

COMMANDS_BY_JOB = {
    "Get started": {
        "demo": "draw a small data set, then train with cross-entropy and with SCR",
    },
    "Get scene graphs from a model": {
        "predict": "write and draw the scene graphs of photographs, of videos or of a data set",
        "export": "write a model as a slim folder to share, and as ONNX graphs",
    },
    "Prepare data": {
        "convert": "convert the annotations of Label Studio, CVAT, COCO, VRD, GQA and others to our JSON",
        "check-data": "list the problems and the counts of data sets, or all that a run lacks",
    },
    "Train": {
        "train": "train a model, or resume its training, then test it",
        "sweep": "train a grid of settings and seeds, and tabulate the results",
        "list": "print every kind of model, head, loss, sampler, scorer, staged method, perception and logger",
    },
    "Evaluate": {
        "test": "test a checkpoint",
        "score": "compute the metrics of a predictions file from any model",
        "curve": "trace recall against mean recall, and choose a scorer's value on validation",
    },
    "Compare results": {
        "compare": "say whether the gap between two methods is chance",
        "report": "compare runs, as tables and as one HTML page",
        "table": "print a table of the paper, with your figures beside it, or train its rows",
    },
}
COMMANDS = [name for commands in COMMANDS_BY_JOB.values() for name in commands]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    with redirect_stdout(_harmless(sys.stdout)), redirect_stderr(_harmless(sys.stderr)):
        return _run(list(sys.argv[1:] if argv is None else argv))


def _harmless(stream: TextIO | None) -> Any:
    """A pipe that nobody reads any more, as after `| head`, ends no command. A file on a full disk still does."""
    if stream is None:  # it was closed from the start
        return open(os.devnull, "w", encoding="utf-8")
    return stream if stream.seekable() or stream.isatty() else ForgivingStream(stream)


def _run(argv: list[str]) -> int:
    launcher_flags = []
    if argv and argv[0].startswith("--local"):  # torch.distributed.launch puts --local-rank before the command
        launcher_flags.append(argv.pop(0))
    name = _main_parser().parse_args(argv[:1] or ["--help"]).command
    arguments = command_parser(name).parse_intermixed_args([*launcher_flags, *argv[1:]])
    try:
        with _console_log():
            _module_of(name).run(arguments)
    except InputError as error:
        return _fail(f"error: {error}", 1)
    except OSError as error:  # a full disk, a folder that cannot be made
        if error.filename:
            return _fail(f"error: {error.filename}: {error.strerror}", 1)
        return _fail(f"error: {error}", 1)
    except Interrupted as error:
        return _fail(str(error), 130)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    return 0


def command_parser(name: str) -> argparse.ArgumentParser:
    """The parser of the words after the command's name."""
    command = _module_of(name)
    parser = argparse.ArgumentParser(
        f"sgg {name}", description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.add_arguments(parser)
    return parser


def _module_of(name: str) -> ModuleType:
    return importlib.import_module(f"maskrcnn_benchmark.cli.{name.replace('-', '_')}")


def _main_parser() -> argparse.ArgumentParser:
    """The parser of the first word, which names the command."""
    lines = ["Scene graph generation."]
    for job, commands in COMMANDS_BY_JOB.items():
        lines += ["", f"{job}:"]
        lines += [f"  {name:12}{summary}" for name, summary in commands.items()]
    parser = argparse.ArgumentParser(
        "sgg",
        usage="%(prog)s [-h] [--version] COMMAND ...",
        description="\n".join(lines),
        epilog="`sgg COMMAND --help` gives its options and an example.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    return parser


def _fail(message: str, code: int) -> int:
    print(f"sgg: {printable(message)}", file=ForgivingStream(sys.stderr))
    return code


class _AboveProgressBar(logging.Handler):
    """Prints log lines without breaking up a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        bars_cleared = tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext()
        with bars_cleared:
            print(printable(self.format(record)), file=ForgivingStream(sys.stdout))


@contextmanager
def _console_log() -> Iterator[None]:
    """Print the package's log. Processes other than the first print only errors."""
    logger = logging.getLogger("maskrcnn_benchmark")
    handler = _AboveProgressBar(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
