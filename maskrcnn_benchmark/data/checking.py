"""Looking through data sets for all that is wrong with them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.catalog import Catalog, with_names_of
from maskrcnn_benchmark.data.image_checks import file_problems
from maskrcnn_benchmark.data.readers.problems import Problem
from maskrcnn_benchmark.runs.seen import Images
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Split


@dataclass
class Findings:
    """What `check_splits` has found."""

    splits: list[Split] = field(default_factory=list)  # without the images that cannot be read into a record
    problems: list[str] = field(default_factory=list)  # each would stop a run
    remarks: list[str] = field(default_factory=list)  # real data sets have these, and runs cope


def check_splits(catalog: Catalog, names: Sequence[str]) -> Findings:
    """Look through each split, then for images that two share and for classes that the first lacks."""
    findings = Findings()
    for name in names:
        _check_split(catalog, name, findings)
    for earlier, later in itertools.combinations(map(Images, findings.splits), 2):
        for image_id in later.shared_with(earlier):
            findings.problems.append(f"{later.split.name}: image {image_id}: is also in {earlier.split.name}")
    for split in findings.splits[1:]:
        first = findings.splits[0]
        try:
            split.in_vocabulary(with_names_of(first, split).vocabulary, f"the list in {first.name}")
        except InputError as error:
            findings.problems.append(str(error))
    return findings


def _check_split(catalog: Catalog, name: str, findings: Findings) -> None:
    problems: list[Problem] = []
    try:
        split = catalog.read(name, problems.append)
    except InputError as error:
        findings.problems += [f"{name}: {problem}" for problem in problems]
        findings.problems.append(str(error))
        return
    has_files = len(split.files.rows) > 0
    if catalog.opens_images and has_files:
        problems += file_problems(split, decode=True)
    findings.splits.append(split)
    findings.problems += [f"{name}: {problem}" for problem in problems]
    findings.remarks += [f"{name}: {remark}" for remark in _oddities(split)]


def _oddities(split: Split) -> list[str]:
    """A remark on each kind of oddity that the split has."""
    found: dict[str, list[str]] = {}
    for record in progress(split, "Checking annotations", len(split), "image"):
        relations = record.relations
        distinct_relations = {tuple(relation) for relation in relations.tolist()}
        clipped = box_ops.clip(record.boxes, record.width, record.height)
        kinds = {
            "no relation, and so no part in training or recall": not len(relations),
            "an empty box, which training drops": (clipped[:, 2:] <= clipped[:, :2]).any(),
            "a box past the edge, which is clipped": (np.abs(clipped - record.boxes) > 1).any(),
            "a box related to itself": (relations[:, 0] == relations[:, 1]).any(),
            "a relation given twice, which counts twice": len(distinct_relations) < len(relations),
        }
        for kind, occurs in kinds.items():
            if occurs:
                found.setdefault(kind, []).append(record.id)
    return [f"{len(ids):,} images have {kind}: {first_few(ids, 5)}" for kind, ids in found.items()]
