"""Write the scene graphs of photographs, videos or a data set JSON: as JSON, as a table of triplets, and as pictures.

Without --weights it uses the ready model, which takes any class and predicate names. The same command predicts
only what is new or changed, so it also goes on after an interruption.

example:
  sgg predict --input photos --output graphs
  sgg predict --input clip.mp4 --output graphs --classes person dog "tennis ball" --predicates holding near
  sgg predict --input photos --output graphs --classes classes.txt
  sgg predict --weights checkpoints/photos --input photos --output graphs
"""

import argparse
import os
from pathlib import Path

from maskrcnn_benchmark.cli.arguments import (
    add_config_arguments,
    add_model_arguments,
    add_task_argument,
    non_negative_number,
    overrides_of,
    positive_integer,
    positive_number,
    wanted_names,
)
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.imports import import_for_good


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The manual's reference of this command says how each kind of input is read."
    parser.add_argument(
        "--input",
        required=True,
        type=Path,
        metavar="PATH",
        help="an image, a video, a folder with its subfolders, or a JSON file",
    )
    parser.add_argument("--output", required=True, type=Path, metavar="DIR", help="the folder for the graphs")
    add_model_arguments(parser)
    parser.add_argument(
        "--min-score",
        type=non_negative_number,
        metavar="S",
        help="show the relations and objects that score at least S, in place of the model's own thresholds",
    )
    parser.add_argument(
        "--top-k",
        type=positive_integer,
        default=100,
        metavar="N",
        help="the pairs of an image in predictions.json (100)",
    )
    parser.add_argument(
        "--draw", type=positive_integer, default=20, metavar="N", help="the most relations in a picture (20)"
    )
    parser.add_argument(
        "--fps",
        type=positive_number,
        default=1.0,
        metavar="N",
        help="the frames to predict in each second of a video (1)",
    )
    parser.add_argument("--no-pictures", action="store_true", help="draw nothing, which saves time")
    parser.add_argument(
        "--all-triplets", action="store_true", help="list all ranked pairs in triplets.csv, not only the likely ones"
    )
    parser.add_argument("--features", action="store_true", help="also save object and pair features")
    parser.add_argument("--masks", action="store_true", help="add a mask to each box, with SAM; slow on a CPU")
    parser.add_argument("--mask-model", metavar="NAME", help="another SAM, or its folder (facebook/sam-vit-base)")
    parser.add_argument(
        "--label-studio",
        action="store_true",
        help="also write tasks for correcting the graphs in Label Studio; finished images are not predicted again",
    )
    add_config_arguments(parser, required=False)
    add_task_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.overrides and os.path.isfile(arguments.overrides[0]):  # as after --input *.jpg
        raise InputError(f"--input takes one file or folder, but {arguments.overrides[0]} follows. Give their folder")
    import_for_good("maskrcnn_benchmark.workflows.predict")
    if not arguments.no_pictures:
        import_for_good("maskrcnn_benchmark.drawing.graphs")
    from maskrcnn_benchmark.assembly.loader import config_for_weights
    from maskrcnn_benchmark.inference.masking import mask_model
    from maskrcnn_benchmark.workflows.predict import Options, run_prediction

    wanted = wanted_names(arguments)
    draw = 0 if arguments.no_pictures else arguments.draw
    masks = mask_model(arguments.mask_model) if arguments.masks or arguments.mask_model else ""
    options = Options(
        arguments.top_k, arguments.min_score, arguments.fps, draw, arguments.features, arguments.all_triplets, masks
    )
    checkpoint, cfg = config_for_weights(arguments.weights, arguments.config_file, overrides_of(arguments))
    run_prediction(checkpoint, cfg, arguments.input, arguments.output, wanted, options, arguments.label_studio)
