"""Counting a training split. It takes seconds, so nothing is cached and nothing can go stale."""

import numpy as np
import torch

from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.statistics import DatasetStats


def count_statistics(split: Split) -> DatasetStats:
    vocabulary = split.vocabulary
    stored_boxes = split.stored_boxes or split.boxes
    seen, together, counted, unannotated = [], [], [np.zeros(0, np.int64)], 0
    for image, record in enumerate(progress(split, "Counting statistics", len(split), "image")):
        boxes, relations = stored_boxes[image], record.relations
        codes = vocabulary.triplet_codes(*record.triplets())
        seen.append(codes)
        together.append(_classes_together(record.labels, vocabulary.num_objects))
        annotated = {(subject, object_) for subject, object_, _ in relations.tolist() if subject != object_}
        unannotated += len(boxes) * (len(boxes) - 1) - len(annotated)
        if split.frequency_needs_overlap:
            codes = codes[box_ops.intersection(boxes[relations[:, 0]], boxes[relations[:, 1]]) > 0]
        if len(codes):
            subjects, objects = _candidate_pairs(boxes)
            background = vocabulary.triplet_codes(record.labels[subjects], record.labels[objects], np.zeros(1, int))
            counted += [codes, background]

    predicate_counts = np.bincount(split.relations.rows[:, 2], minlength=vocabulary.num_predicates)
    predicate_counts[0] = unannotated
    tallies = [array for codes in (counted, together) for array in np.unique(np.concatenate(codes), return_counts=True)]
    arrays = (predicate_counts, np.unique(np.concatenate(seen)), *tallies)
    return DatasetStats(vocabulary, *(torch.from_numpy(array) for array in arrays))


def _classes_together(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """One image's distinct `together_codes`."""
    codes = labels.astype(np.int64)[:, None] * num_classes + labels * ~np.eye(len(labels), dtype=bool)
    return np.unique(codes)


def _candidate_pairs(boxes: np.ndarray) -> tuple[np.ndarray, ...]:
    """FREQ's background: pairs that share an area, measured without the +1; all pairs if none does."""
    common = box_ops.shared(boxes[:, None], boxes[None])
    different = ~np.eye(len(boxes), dtype=bool)
    overlapping = (common[..., 2] > common[..., 0]) & (common[..., 3] > common[..., 1]) & different
    return np.nonzero(overlapping if overlapping.any() else different)
