"""Compute the metrics of a predictions file: JSON from any model, or the predictions.h5 of a run.

example:
  sgg score --ground-truth datasets/mine/test.json --predictions graphs/predictions.json --task sgdet
"""

import argparse
from pathlib import Path

from maskrcnn_benchmark.cli.arguments import add_matching_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ground-truth", required=True, metavar="FILE", help="a data set JSON, or a catalogue name")
    parser.add_argument("--predictions", required=True, type=Path, metavar="FILE")
    parser.add_argument("--task", required=True, type=str.lower, choices=("predcls", "sgcls", "sgdet", "detection"))
    parser.add_argument("--protocol", choices=("vg", "open_images"), help="vg, unless the name is Open Images'")
    add_matching_argument(parser)
    parser.add_argument("--zero-shot", type=Path, metavar="FILE", help="a list of [subject, object, predicate] labels")
    parser.add_argument("--output", type=Path, metavar="FILE", help="also save the metrics as JSON")
    parser.add_argument("--per-predicate", action="store_true", help="also print each predicate's recall")
    parser.add_argument("--root", type=Path, default=Path("datasets"), metavar="DIR", help="as DATASETS.ROOT")


def run(arguments: argparse.Namespace) -> None:
    from dataclasses import replace

    from maskrcnn_benchmark.data.catalog import Catalog
    from maskrcnn_benchmark.evaluation.matching import Matching
    from maskrcnn_benchmark.evaluation.prediction_file import evaluate_file
    from maskrcnn_benchmark.evaluation.zero_shot import zero_shot_for
    from maskrcnn_benchmark.report.tables.results import format_per_predicate, format_result
    from maskrcnn_benchmark.runs.result_folders import ScoresFile
    from maskrcnn_benchmark.structures.annotations import Protocol, Task

    task = Task(arguments.task)
    output = ScoresFile(arguments.output, "score") if arguments.output else None
    split = Catalog(arguments.root, keep_empty=task is Task.DETECTION).read(arguments.ground_truth)
    if arguments.protocol:
        split = replace(split, protocol=Protocol(arguments.protocol))
    zero_shot = zero_shot_for(split, arguments.zero_shot)
    matching = Matching(arguments.matching or "many_to_one")
    passed_over: dict[str, int] = {}
    result = evaluate_file(split, arguments.predictions, task, zero_shot, matching, passed_over)
    if output:
        output.write(result.to_dict())

    print(format_result(result))
    if arguments.per_predicate and result.predicates:
        print(f"\n{format_per_predicate(result)}")
    if counts := [f"{count:,} {kind}" for kind, count in passed_over.items() if count]:
        print(f"Passed over: {', '.join(counts)}")
