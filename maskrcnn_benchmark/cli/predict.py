"""Write DIR/predictions.json for the images of a data set JSON. It needs no training data and no GloVe.

example:
  sgg predict --weights checkpoints/scr/model_final.pth --input datasets/mine/test.json --output graphs
"""

import argparse
from pathlib import Path

from maskrcnn_benchmark.cli.arguments import add_config_arguments, positive_integer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", required=True, metavar="FILE", help="a checkpoint, or its folder")
    parser.add_argument("--input", required=True, type=Path, metavar="FILE", help="a data set JSON")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--top-k", type=positive_integer, default=100, metavar="N", help="pairs per image (100)")
    add_config_arguments(parser, required=False)


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.engine.run_prediction import run_prediction

    run_prediction(
        arguments.weights,
        arguments.input,
        arguments.output,
        arguments.top_k,
        arguments.config_file,
        arguments.overrides,
    )
