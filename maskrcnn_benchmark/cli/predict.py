"""Write the scene graphs of an image, a folder or a data set JSON: as JSON, as a table of triplets, and as pictures.

It needs the checkpoint and nothing else.

example:
  sgg predict --weights checkpoints/motifs_sgdet --input photos --output graphs
"""

import argparse
from pathlib import Path

from maskrcnn_benchmark.cli.arguments import add_config_arguments, positive_integer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", required=True, metavar="FILE", help="a checkpoint, or its folder")
    parser.add_argument("--input", required=True, type=Path, metavar="PATH", help="an image, a folder or a JSON file")
    parser.add_argument("--output", required=True, type=Path, metavar="DIR")
    parser.add_argument("--top-k", type=positive_integer, default=100, metavar="N", help="pairs per image (100)")
    parser.add_argument("--draw", type=positive_integer, default=20, metavar="N", help="relations per picture (20)")
    parser.add_argument("--no-pictures", action="store_true", help="each takes about 0.3 s")
    parser.add_argument("--features", action="store_true", help="also save object and pair features")
    add_config_arguments(parser, required=False)


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.build.trained import config_for_weights
    from maskrcnn_benchmark.report.prediction_files import Extras
    from maskrcnn_benchmark.workflows.predict import run_prediction

    checkpoint, cfg = config_for_weights(arguments.weights, arguments.config_file, arguments.overrides)
    extras = Extras(0 if arguments.no_pictures else arguments.draw, arguments.features)
    run_prediction(checkpoint, cfg, arguments.input, arguments.output, arguments.top_k, extras)
