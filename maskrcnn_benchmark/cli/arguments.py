"""Arguments that several commands share."""

import argparse


def add_config_arguments(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--config-file", required=required, metavar="FILE", help="a YAML file, or a shipped config")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="config values that replace the file's")
    # torch.distributed.launch passes it, and also sets the variable that we read.
    parser.add_argument("--local-rank", "--local_rank", type=int, help=argparse.SUPPRESS)


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)


def names_weights(arguments: argparse.Namespace) -> bool:
    return "MODEL.WEIGHT" in arguments.overrides[::2]
