"""Train a model, then test it. If OUTPUT_DIR holds a checkpoint, training resumes from it.

example:
  sgg train --config-file configs/boxes_only.yaml --task predcls LOSS.NAME scr OUTPUT_DIR checkpoints/scr
"""

import argparse

from maskrcnn_benchmark.cli.arguments import add_config_arguments, add_task_argument, overrides_of
from maskrcnn_benchmark.common.imports import import_for_good


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_task_argument(parser)
    parser.add_argument("--skip-test", action="store_true", help="do not test the final model")
    parser.add_argument(
        "--resume-anyway",
        action="store_true",
        help="resume although a plug-in, the source, the images or the detections have changed, and record that",
    )


def run(arguments: argparse.Namespace) -> None:
    import_for_good("maskrcnn_benchmark.workflows.train.run")
    from maskrcnn_benchmark.config.loading import load_config
    from maskrcnn_benchmark.workflows.train.run import run_training

    cfg = load_config(arguments.config_file, overrides_of(arguments))
    run_training(cfg, test=not arguments.skip_test, resume_anyway=arguments.resume_anyway)
