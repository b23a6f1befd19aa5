"""Counting a training split. It takes seconds, so nothing is cached and nothing can go stale."""

import numpy as np
import torch

from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.statistics import DatasetStats


def count_statistics(split: Split) -> DatasetStats:
    """Count a split's predicates, its triplets, FREQ's table, and the classes that occur together."""
    vocabulary = split.vocabulary
    stored_boxes = split.stored_boxes or split.boxes
    seen = []
    together = []
    for_frequency = [np.zeros(0, np.int64)]  # so that there is something to concatenate
    unannotated_pairs = 0
    for image, record in enumerate(progress(split, "Counting statistics", len(split), "image")):
        boxes = stored_boxes[image]
        relations = record.relations
        codes = vocabulary.triplet_codes(*record.triplets())
        seen.append(codes)
        together.append(_classes_together(record.labels, vocabulary.num_objects))
        annotated = {(subject, object_) for subject, object_, _ in relations.tolist() if subject != object_}
        unannotated_pairs += len(boxes) * (len(boxes) - 1) - len(annotated)
        if split.frequency_needs_overlap:
            codes = codes[box_ops.intersection(boxes[relations[:, 0]], boxes[relations[:, 1]]) > 0]
        if len(codes):
            subjects, objects = _candidate_pairs(boxes)
            background = vocabulary.triplet_codes(record.labels[subjects], record.labels[objects], np.zeros(1, int))
            for_frequency += [codes, background]

    predicate_counts = np.bincount(split.relations.rows[:, 2], minlength=vocabulary.num_predicates)
    predicate_counts[0] = unannotated_pairs
    frequency_codes, frequency_counts = np.unique(np.concatenate(for_frequency), return_counts=True)
    together_codes, together_counts = np.unique(np.concatenate(together), return_counts=True)
    seen_triplets, triplet_counts = np.unique(np.concatenate(seen), return_counts=True)
    return DatasetStats(
        vocabulary=vocabulary,
        predicate_counts=torch.from_numpy(predicate_counts),
        seen_triplets=torch.from_numpy(seen_triplets),
        frequency_codes=torch.from_numpy(frequency_codes),
        frequency_counts=torch.from_numpy(frequency_counts),
        together_codes=torch.from_numpy(together_codes),
        together_counts=torch.from_numpy(together_counts),
        triplet_counts=triplet_counts,
    )


def _classes_together(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """One image's distinct `together_codes`."""
    # Paired with itself, a box has the partner 0, which counts the images that have its class at all.
    partners = np.where(np.eye(len(labels), dtype=bool), 0, labels)  # [N, N]
    codes = labels.astype(np.int64)[:, None] * num_classes + partners
    return np.unique(codes)


def _candidate_pairs(boxes: np.ndarray) -> tuple[np.ndarray, ...]:
    """FREQ's background: pairs that share an area, measured without the +1; all pairs if none does."""
    common = box_ops.shared(boxes[:, None], boxes[None])
    different = ~np.eye(len(boxes), dtype=bool)
    overlapping = (common[..., 2] > common[..., 0]) & (common[..., 3] > common[..., 1]) & different
    return np.nonzero(overlapping if overlapping.any() else different)
