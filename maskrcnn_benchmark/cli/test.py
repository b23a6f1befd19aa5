"""Test the checkpoint named in MODEL.WEIGHT, or else the last one in OUTPUT_DIR.

example:
  sgg test --config-file checkpoints/scr/config.yml MODEL.WEIGHT checkpoints/scr/model_best.pth
"""

import argparse

from maskrcnn_benchmark.cli.arguments import add_config_arguments, names_weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.config.loading import load_config
    from maskrcnn_benchmark.engine.run_prediction import run_custom_prediction
    from maskrcnn_benchmark.engine.run_testing import run_testing

    cfg = load_config(arguments.config_file, arguments.overrides)
    (run_custom_prediction if cfg.TEST.CUSTUM_EVAL else run_testing)(cfg, names_weights(arguments))
