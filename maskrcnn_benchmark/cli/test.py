"""Test the checkpoint named in MODEL.WEIGHT, or else the last one in OUTPUT_DIR.

The seed, the fusion and the other training settings are taken from the checkpoint.

example:
  sgg test --config-file checkpoints/scr/config.yml MODEL.WEIGHT checkpoints/scr/model_best.pth
"""

import argparse

from maskrcnn_benchmark.cli.arguments import add_config_arguments, add_task_argument, overrides_of, weight_source
from maskrcnn_benchmark.common.imports import import_for_good


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_task_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    import_for_good("maskrcnn_benchmark.workflows.test")
    from maskrcnn_benchmark.assembly.loader import checkpoint_for_config
    from maskrcnn_benchmark.config.loading import load_config
    from maskrcnn_benchmark.workflows.predict import run_custom_prediction
    from maskrcnn_benchmark.workflows.test import run_testing

    cfg = load_config(arguments.config_file, overrides_of(arguments), for_training=False)
    if cfg.TEST.CUSTUM_EVAL:
        run_custom_prediction(*checkpoint_for_config(cfg, weight_source(arguments)))
    else:
        run_testing(cfg, weight_source(arguments))
