"""Say whether the gap between two methods is chance: B - A on each recall metric, with its 95% interval.

A and B are runs, folders of seeds, files of `sgg score`, or predictions of any model. No model is run.
A run stands for its latest test; for an earlier test, give its folder under inference/. A folder may also hold
one predictions.json for each seed. Predictions are scored as the run on the other side was, if there is one.

Average precisions, A@K and the predicate rank get no interval. zR needs the same unseen triplets on both sides.

example:
  sgg compare checkpoints/demo/cross_entropy checkpoints/demo/scr --output gap.json
  sgg compare theirs.json ours.json --ground-truth datasets/mine/test.json --task sgdet
"""

import argparse
from pathlib import Path

from maskrcnn_benchmark.cli.arguments import add_matching_argument, add_moved_data_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", type=Path, metavar="A", help="the baseline")
    parser.add_argument("b", type=Path, metavar="B", help="the method to compare with it")
    parser.add_argument("--output", type=Path, metavar="FILE", help="also save the gaps as JSON")
    parser.add_argument("--test-set", metavar="NAME", help="which test set, by its folder's name under inference/")
    add_moved_data_arguments(parser)
    parser.add_argument(
        "--task", type=str.lower, choices=("predcls", "sgcls", "sgdet"), help="the task that the predictions are for"
    )
    parser.add_argument("--protocol", choices=("vg", "open_images"), help="for predictions, as in `sgg score`")
    add_matching_argument(parser)
    parser.add_argument("--zero-shot", type=Path, metavar="FILE", help="for predictions, as in `sgg score`")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.common.errors import printable
    from maskrcnn_benchmark.report.two_methods import Scoring, compare
    from maskrcnn_benchmark.runs.result_folders import ScoresFile

    output = ScoresFile(arguments.output, "compare") if arguments.output else None
    scoring = Scoring(
        ground_truth=arguments.ground_truth,
        root=arguments.root,
        task=arguments.task,
        protocol=arguments.protocol,
        matching=arguments.matching,
        zero_shot=arguments.zero_shot,
        test_set=arguments.test_set,
    )
    comparison = compare(arguments.a, arguments.b, scoring)
    if output:
        output.write(comparison.to_dict())
    print("\n".join(printable(line) for line in str(comparison).splitlines()))
