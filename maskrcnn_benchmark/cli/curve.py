"""Trace recall against mean recall over a range of a scorer's option, and choose its value on DATASETS.VAL.

The test split is scored only after that choice. The curve is saved in the run's folder, under curves/.

example:
  sgg curve --config-file checkpoints/demo/cross_entropy/config.yml --best mR@100 --min-recall 60
"""

import argparse

from maskrcnn_benchmark.cli.arguments import add_config_arguments, positive_integer, weight_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--scorer", metavar="NAME", help="the scorer to vary (the config's, or mixture if that has no option)"
    )
    parser.add_argument("--option", metavar="KEY", help="which of the scorer's options to vary (the first)")
    parser.add_argument(
        "--range",
        nargs=2,
        type=float,
        default=(0, 1),
        metavar=("LOW", "HIGH"),
        help="the first and the last value to try (0 1)",
    )
    parser.add_argument(
        "--points", type=positive_integer, default=21, metavar="N", help="how many values to try (%(default)s)"
    )
    parser.add_argument("--best", default="F@100", metavar="METRIC", help="the metric to maximise (%(default)s)")
    parser.add_argument(
        "--min-recall",
        type=float,
        default=0,
        metavar="PERCENT",
        help="choose only among values that keep this R, at the K of --best",
    )


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.common.errors import InputError
    from maskrcnn_benchmark.config.loading import load_config
    from maskrcnn_benchmark.runs.curve import Goal
    from maskrcnn_benchmark.workflows.curve import Range, run_curve

    if 0 < arguments.min_recall < 1:
        raise InputError(f"--min-recall is in percent; did you mean {100 * arguments.min_recall:g}?")
    low, high = arguments.range
    span = Range(arguments.scorer, arguments.option, low, high, arguments.points)
    cfg = load_config(arguments.config_file, arguments.overrides, for_training=False)
    run_curve(cfg, weight_source(arguments), span, Goal(arguments.best, arguments.min_recall))
