"""Arguments that several commands share."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from maskrcnn_benchmark.build.trained import WeightSource


def add_config_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    """Add --config-file, and the KEY VALUE pairs that follow it."""
    parser.add_argument("--config-file", required=required, metavar="FILE", help="a YAML file, or a shipped config")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="config values that replace the file's")
    # torch.distributed.launch passes it, and also sets the variable that we read.
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def weight_source(arguments: argparse.Namespace) -> "WeightSource":
    """Where the config's MODEL.WEIGHT comes from: the command line, a run's saved config or another file."""
    from maskrcnn_benchmark.build.trained import WeightSource
    from maskrcnn_benchmark.config.loading import find_config
    from maskrcnn_benchmark.config.run_folder import is_saved_config

    if "MODEL.WEIGHT" in arguments.overrides[::2]:
        return WeightSource.COMMAND_LINE
    if is_saved_config(find_config(arguments.config_file)):
        return WeightSource.SAVED_CONFIG
    return WeightSource.OTHER_FILE
