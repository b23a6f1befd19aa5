"""List every problem of one or several splits, and print their counts and their predicates' distribution.

example:
  sgg check-data datasets/mine/train.json datasets/mine/test.json --detections datasets/mine/detections.json
"""

import argparse
from pathlib import Path

from maskrcnn_benchmark.structures.errors import InputError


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
    from maskrcnn_benchmark.data.detections import read_detections
    from maskrcnn_benchmark.evaluation.ceiling import best_recall
    from maskrcnn_benchmark.report.tables import format_counts, format_distribution, percent
    from maskrcnn_benchmark.structures.limits import MAX_BOXES_PER_IMAGE

    findings = check_splits(Catalog(arguments.root), arguments.files, not arguments.no_images)
    if findings.splits:
        print(f"{format_counts(findings.splits)}\n\n{format_distribution(findings.splits)}\n")
    for split in findings.splits if arguments.detections else ():
        try:
            found = read_detections(arguments.detections, split, split.vocabulary, MAX_BOXES_PER_IMAGE)
        except InputError as error:
            findings.problems.append(str(error))
            continue
        for keep_labels, condition in ((True, "their labels"), (False, "every label corrected")):
            best = best_recall(split, (found[image] for image in range(len(split))), keep_labels)
            figures = f"R {percent(best['R'])} and mR {percent(best['mR'])}"
            print(f"{split.name}: the detections allow {figures} with {condition}")
    for kind, lines in (("note", findings.remarks), ("problem", findings.problems)):
        for line in lines:
            print(f"{kind}: {line}")
    if findings.problems:
        raise InputError(f"found {len(findings.problems):,} problems, listed above. The first: {findings.problems[0]}")
    print("No problems.")
