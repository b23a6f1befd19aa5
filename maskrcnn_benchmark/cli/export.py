"""Write a model as a slim folder to share: safetensors, a JSON config and a card, without any training state.

If the folder holds another model, or the same model with other settings, that model moves to the subfolder earlier.

example:
  sgg export --weights checkpoints/photos --output my_model --onnx
"""

import argparse
from pathlib import Path

from maskrcnn_benchmark.cli.arguments import add_config_arguments, add_model_arguments, wanted_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--output", required=True, type=Path, metavar="DIR", help="the folder to write")
    parser.add_argument("--onnx", action="store_true", help="also write graphs for ONNX Runtime")
    add_config_arguments(parser, required=False)


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.assembly.loader import config_for_weights
    from maskrcnn_benchmark.workflows.export import run_export

    wanted = wanted_names(arguments)
    checkpoint, cfg = config_for_weights(arguments.weights, arguments.config_file, arguments.overrides)
    run_export(checkpoint, cfg, arguments.output, wanted, arguments.onnx)
