"""List every problem of one or several splits, and print their counts and their predicates' distribution.

With --config-file, list all that the run needs, and where to get what is missing. Then check its splits.
The exit code is 1 if there is any problem. Oddities that a run copes with are printed as notes.

example:
  sgg check-data --config-file configs/paper/motifs_scr/predcls.yaml
  sgg check-data datasets/mine/train.json datasets/mine/test.json --detections datasets/mine/detections.json
"""

import argparse
import itertools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from maskrcnn_benchmark.common.errors import InputError, first_few, printable

if TYPE_CHECKING:
    from maskrcnn_benchmark.data.catalog import Catalog
    from maskrcnn_benchmark.structures.annotations import Split


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="data set JSONs, or splits such as PSG_test; with --config-file, KEY VALUE pairs",
    )
    parser.add_argument("--config-file", metavar="FILE", help="check all that training with this config reads")
    parser.add_argument(
        "--detections", type=Path, metavar="FILE", help="COCO results: print the best recall they allow"
    )
    parser.add_argument("--no-images", action="store_true", help="do not open the image files")
    parser.add_argument("--root", type=Path, metavar="DIR", help="the folder of the data sets (datasets)")


def run(arguments: argparse.Namespace) -> None:
    from maskrcnn_benchmark.data.catalog import Catalog
    from maskrcnn_benchmark.data.checking import check_splits
    from maskrcnn_benchmark.report.tables import format_counts, format_distribution

    missing = ""
    detections = None
    if arguments.config_file:
        catalog, names, detections, missing = _check_needs(arguments)
    elif arguments.files:
        catalog, names = Catalog(arguments.root or Path("datasets")), arguments.files
    else:
        raise InputError("name a data set, or give --config-file")
    if arguments.no_images:
        catalog = replace(catalog, opens_images=False)
    findings = check_splits(catalog, names)
    if findings.splits:
        print(printable(f"{format_counts(findings.splits)}\n\n{format_distribution(findings.splits)}\n"))
    if detections := arguments.detections or detections:
        findings.problems += _check_detections(detections, findings.splits)
    for remark in findings.remarks:
        print(printable(f"note: {remark}"))
    for problem in findings.problems:
        print(printable(f"problem: {problem}"))
    if missing:
        raise InputError(missing)
    if findings.problems:
        raise InputError(f"found {len(findings.problems):,} problems, listed above. The first: {findings.problems[0]}")
    print("No problems.")


def _check_needs(arguments: argparse.Namespace) -> tuple["Catalog", list[str], Path | None, str]:
    """Print what the run needs.

    Returns its catalogue, its data sets that are whole, its detections if they are there, and a message on the rest.
    """
    from maskrcnn_benchmark.assembly.data import build_catalog
    from maskrcnn_benchmark.assembly.needs import data_sets_of, listed, needs_of
    from maskrcnn_benchmark.config.loading import load_config

    root = ["DATASETS.ROOT", str(arguments.root)] if arguments.root else []
    cfg = load_config(arguments.config_file, [*root, *arguments.files])
    needs = needs_of(cfg)
    for need in needs:
        print(printable(f"{'found' if need.is_met else 'MISSING':8} {need.path} ({need.purpose})"))
    for network in (cfg.MODEL.HUB_DETECTOR.NAME, cfg.TEXT_ENCODER):
        if network and not Path(network).expanduser().is_dir():
            print(printable(f"{'Hub':8} {network} (the run downloads it from huggingface.co)"))
    print()

    catalog = build_catalog(cfg)
    detections = None
    if cfg.DATASETS.DETECTIONS and catalog.has(cfg.DATASETS.DETECTIONS) and not arguments.detections:
        detections = catalog.locate(cfg.DATASETS.DETECTIONS)
    whole = [name for name in data_sets_of(cfg) if all(part.is_met for part in catalog.parts(name))]
    missing = [need for need in needs if not need.is_met]
    return catalog, whole, detections, listed(missing) if missing else ""


def _check_detections(path: Path, splits: list["Split"]) -> list[str]:
    """Print the best recall that the detections allow, and return their problems."""
    from maskrcnn_benchmark.common.limits import MAX_BOXES_PER_IMAGE
    from maskrcnn_benchmark.data.readers.detections import read_detections
    from maskrcnn_benchmark.evaluation.ceiling import best_recall
    from maskrcnn_benchmark.report.tables import percent
    from maskrcnn_benchmark.runs.seen import Images

    problems = []
    for first, second in itertools.combinations(splits, 2):
        in_both = set(first.ids.tolist()).intersection(second.ids.tolist())
        if reused := sorted(in_both.difference(Images(second).shared_with(Images(first)))):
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
        if best["R"] == 0:
            problems.append(
                f"{path}: finds the two objects of no relation of {split.name}, whatever their labels. "
                "Are its boxes in the original pixels, and its ids those of these images?"
            )
    return problems
