"""Looking through data sets for all that is wrong with them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from maskrcnn_benchmark.data.catalog import NAMES, Catalog, shared_ids
from maskrcnn_benchmark.data.images import read_image
from maskrcnn_benchmark.data.json_format import read_json_split
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.errors import InputError, first_few
from maskrcnn_benchmark.structures.progress import progress


@dataclass
class Findings:
    splits: list[Split] = field(default_factory=list)  # without the images that cannot be read into a record
    problems: list[str] = field(default_factory=list)  # each would stop a run
    remarks: list[str] = field(default_factory=list)  # real data sets have these, and runs cope


def check_splits(catalog: Catalog, names: Sequence[str], with_pixels: bool) -> Findings:
    findings = Findings()
    for name in names:
        own: list[str] = []
        try:
            split = catalog.read(name) if name in NAMES else read_json_split(catalog.locate(name), own.append)
        except InputError as error:
            findings.problems += [*(f"{name}: {problem}" for problem in own), str(error)]
            continue
        own += _unreadable(split) if with_pixels else []
        findings.splits.append(split)
        findings.problems += [f"{name}: {problem}" for problem in own]
        findings.remarks += [f"{name}: {remark}" for remark in _oddities(split)]
    for first, second in itertools.combinations(findings.splits, 2):
        findings.problems += [
            f"{second.name}: image {own}: is also in {first.name}" for own in shared_ids(first, second)
        ]
    for split in findings.splits[1:]:
        try:
            split.vocabulary.translation(findings.splits[0].vocabulary, f"the list in {findings.splits[0].name}")
        except InputError as error:
            findings.problems.append(f"{split.name}: {error}")
    return findings


def _unreadable(split: Split) -> Iterator[str]:
    """Nothing, for a data set that names no files at all."""
    for record in progress(split, "Reading images", len(split), "image") if len(split.files.rows) else ():
        try:
            if not record.file:
                raise InputError("has no 'file'")
            read_image(record)
        except InputError as error:
            yield f"image {record.id}: {error}"


def _oddities(split: Split) -> Iterator[str]:
    found: dict[str, list[str]] = {}
    for record in split:
        relations, clipped = record.relations, box_ops.clip(record.boxes, *record.size)
        kinds = {
            "no relation, and so no part in training or recall": not len(relations),
            "an empty box, which training drops": (clipped[:, 2:] <= clipped[:, :2]).any(),
            "a box past the edge, which is clipped": (np.abs(clipped - record.boxes) > 1).any(),
            "a box related to itself": (relations[:, 0] == relations[:, 1]).any(),
            "a relation given twice, which counts twice": len(set(map(tuple, relations.tolist()))) < len(relations),
        }
        for kind in itertools.compress(kinds, kinds.values()):
            found.setdefault(kind, []).append(record.id)
    return (f"{len(ids):,} images have {kind}: {first_few(ids, 5)}" for kind, ids in found.items())
