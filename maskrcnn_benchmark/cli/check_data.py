"""List every problem of one or several splits, and print their counts and their predicates' distribution.

example:
  sgg check-data datasets/mine/train.json datasets/mine/test.json --detections datasets/mine/detections.json
"""

import argparse
import itertools
from pathlib import Path
from typing import TYPE_CHECKING

from maskrcnn_benchmark.common.errors import InputError, first_few, printable

if TYPE_CHECKING:
    from maskrcnn_benchmark.structures.annotations import Split


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="a data set JSON, or a catalogue name")
    parser.add_argument(
        "--detections", type=Path, metavar="FILE", help="COCO results: print the best recall they allow"
    )
    parser.add_argument("--no-images", action="store_true", help="do not open the image files")
    parser.add_argument("--root", type=Path, default=Path("datasets"), metavar="DIR", help="as DATASETS.ROOT")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.data.catalog import Catalog
    from maskrcnn_benchmark.data.checking import check_splits
    from maskrcnn_benchmark.report.tables import format_counts, format_distribution

    findings = check_splits(Catalog(arguments.root, opens_images=not arguments.no_images), arguments.files)
    if findings.splits:
        print(printable(f"{format_counts(findings.splits)}\n\n{format_distribution(findings.splits)}\n"))
    if arguments.detections:
        findings.problems += _check_detections(arguments.detections, findings.splits)
    for remark in findings.remarks:
        print(printable(f"note: {remark}"))
    for problem in findings.problems:
        print(printable(f"problem: {problem}"))
    if findings.problems:
        raise InputError(f"found {len(findings.problems):,} problems, listed above. The first: {findings.problems[0]}")
    print("No problems.")


def _check_detections(path: Path, splits: list["Split"]) -> list[str]:
    """Print the best recall that the detections allow, and return their problems."""
    from maskrcnn_benchmark.common.limits import MAX_BOXES_PER_IMAGE
    from maskrcnn_benchmark.data.leaks import reused_ids
    from maskrcnn_benchmark.data.readers.detections import read_detections
    from maskrcnn_benchmark.evaluation.ceiling import best_recall
    from maskrcnn_benchmark.report.tables import percent

    problems = []
    for first, second in itertools.combinations(splits, 2):
        if reused := reused_ids(first, second):
            problems.append(
                f"{path}: cannot tell apart the images of {first.name} and {second.name} "
                f"that have the same id: {first_few(reused)}"
            )
    for split in splits:
        try:
            found = read_detections(path, split, split.vocabulary, MAX_BOXES_PER_IMAGE)
        except InputError as error:
            problems.append(str(error))
            continue
        for keep_labels, condition in ((True, "their labels"), (False, "every label corrected")):
            best = best_recall(split, (found[image] for image in range(len(split))), keep_labels)
            figures = f"R {percent(best['R'])} and mR {percent(best['mR'])}"
            print(printable(f"{split.name}: the detections allow {figures} with {condition}"))
    return problems
