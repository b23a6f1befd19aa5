"""Taking the novel names out of a split, as OvSGTR does for training (Chen et al., ECCV 2024)."""

from dataclasses import replace

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.vg_tables import STORED_SIDE
from maskrcnn_benchmark.evaluation.merged_boxes import merge_boxes
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.novel import Novel
from maskrcnn_benchmark.structures.subsets import in_known_names, related_rows, with_boxes
from maskrcnn_benchmark.structures.vocabulary import labels_in_any_spelling


def withheld(split: Split, novel: Novel, seed: int, needs_relations: bool = True) -> Split:
    """The split with the base names alone. Its vocabulary has no others, so no model learns that they are never true.

    An image is left out if it has nothing left to learn from. A detector needs no relations.
    """
    base = novel.base_names(split.vocabulary)
    split = in_known_names(_relabelled(split, novel, np.random.default_rng([seed, *b"novel"])), base)
    split = with_boxes(split, split.labels.rows > 0)
    is_kept = split.relations.rows[:, 2] > 0
    if novel.is_ovsgtr:
        is_kept &= _overlaps(split)
    split = replace(split, relations=split.relations.where(is_kept))

    if needs_relations:
        is_usable = (split.relations.counts > 0) & (split.boxes.counts >= (2 if novel.objects else 1))
    else:
        is_usable = split.boxes.counts > 0
    if not is_usable.any():
        raise InputError(f"{split.name}: has nothing left without the novel names of {novel.name}")
    split = split.only(np.flatnonzero(is_usable))
    return with_boxes(*merge_boxes(split)) if novel.is_ovsgtr else split


def _relabelled(split: Split, novel: Novel, rng: np.random.Generator) -> Split:
    """Each box of a novel class draws one of the base classes that may stand for it, if there are any."""
    classes, labels = split.vocabulary.objects, split.labels.rows.copy()
    for label, bases in zip(labels_in_any_spelling(list(novel.objects), classes), novel.objects.values(), strict=True):
        if bases:
            rows = np.flatnonzero(split.labels.rows == label)
            labels[rows] = rng.choice(labels_in_any_spelling(bases, classes), len(rows))
    return replace(split, labels=replace(split.labels, rows=labels))


def _overlaps(split: Split) -> np.ndarray:
    """[M] whether the two boxes of each relation overlap, at the scale of Visual Genome's h5 file."""
    if split.stored_boxes is not None and split.frequency_needs_overlap:  # they come from that file
        boxes = split.stored_boxes.rows
    else:
        boxes = split.boxes.rows * (STORED_SIDE / split.sizes.max(1))[split.boxes.images, None]
    subjects, objects = related_rows(split).T
    return box_ops.intersection(boxes[subjects], boxes[objects]) > 0
