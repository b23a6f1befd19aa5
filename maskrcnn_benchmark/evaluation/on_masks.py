"""Scoring on masks: OpenPSG's protocol (Yang et al., 2022), and one mask for each object (Lorenz et al., 2024).

Details:
    - PredCls and SGCls use the true masks. A submission to OpenPSG's challenge is a folder with `relation.json` and
      `panseg/`.
    - By default, a mask matches from an IoU of 0.5. Masks may overlap, each row of a repeated pair counts, and a
      repeated true relation counts once.
    - With `--matching one_to_one`, a mask matches above an IoU of 0.5. Only the first row of a pair counts, and a
      repeated true relation counts each time.
    - That option also removes overlaps. From the most confident mask down, each mask takes the pixels that are still
      free, and absorbs the masks of any class with an IoU of at least 0.5. A mask without a free pixel is dropped with
      its pairs.
    - An image that the file lacks scores 0.
    - `InstR` replaces mAP. It is the share of an image's true objects that a mask matches, averaged over images.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.evaluation.copies import first_rows, with_objects_merged
from maskrcnn_benchmark.evaluation.matching import MATCH_IOU, Matching
from maskrcnn_benchmark.structures import masks as mask_ops
from maskrcnn_benchmark.structures.annotations import Protocol, Ragged, Split, Task
from maskrcnn_benchmark.structures.masks import Mask
from maskrcnn_benchmark.structures.prediction import Prediction

DROPPED = -1


class TrueMasks:
    """The masks of a split's objects, and the split with its relations as the protocol counts them."""

    def __init__(self, split: Split, fields: Mapping[str, Mapping[str, Any]], task: Task, matching: Matching):
        """`fields` has each image's "masks" and "repeated_relations", by id."""
        if task is Task.DETECTION or split.protocol is Protocol.OPEN_IMAGES:
            raise InputError(f"{split.name}: --masks is for relations under the vg protocol")
        mask_ops.coco()  # its absence is no fault of an image
        self._masks, relations = [], []
        for record in split:
            of_image = fields.get(record.id, {})
            with blame(split.name), blame(f"image {record.id}"):
                self._masks.append(mask_ops.checked(of_image.get("masks"), len(record.boxes), record.size))
                repeats = parsing.whole_numbers(of_image.get("repeated_relations", []), "repeated_relations", 3)
                if not set(map(tuple, repeats.tolist())) <= set(map(tuple, record.relations.tolist())):
                    raise InputError("has 'repeated_relations' that are not among its 'relations'")
            if matching is Matching.ONE_TO_ONE:  # each repeat counts
                relations.append(np.concatenate([record.relations, repeats]))
            else:
                relations.append(record.relations[first_rows(record.relations)])
        self.split = replace(split, relations=Ragged.of(relations))

    def __getitem__(self, image: int) -> list[Mask]:
        return self._masks[image]

    def digest(self) -> str:
        return data_digest([[mask["counts"].decode() for mask in masks] for masks in self._masks])


def disjoint_masks(masks: Sequence[Mask], scores: np.ndarray) -> tuple[list[int], list[Mask], np.ndarray]:
    """The rows that become objects, the pixels that those keep, and [N] each mask's object or DROPPED.

    From the most confident down, a mask takes its pixels that are still free, and is dropped if there are none. It
    absorbs the later masks that overlap it well, whatever their labels.
    """
    order = np.argsort(-scores, kind="stable").tolist()
    kept: list[int] = []
    disjoint: list[Mask] = []
    taken: Mask | None = None
    merged_into = np.full(len(masks), DROPPED)
    for place, row in enumerate(order):
        if merged_into[row] != DROPPED:
            continue
        own_pixels = masks[row] if taken is None else mask_ops.without(masks[row], taken)
        if not mask_ops.area(own_pixels):
            continue
        later = np.array([other for other in order[place + 1 :] if merged_into[other] == DROPPED], int)
        [overlap] = mask_ops.iou([masks[row]], [masks[other] for other in later])
        merged_into[[row, *later[overlap >= MATCH_IOU]]] = len(kept)
        kept.append(row)
        disjoint.append(own_pixels)
        taken = own_pixels if taken is None else mask_ops.union(taken, own_pixels)
    return kept, disjoint, merged_into


def one_mask_per_object(prediction: Prediction, masks: Sequence[Mask]) -> tuple[Prediction, list[Mask]]:
    """The prediction over disjoint masks. Its pairs keep their order, and may now repeat."""
    kept, disjoint, merged_into = disjoint_masks(masks, prediction.scores)
    prediction = prediction.with_pairs(np.flatnonzero((merged_into[prediction.pairs] != DROPPED).all(1)))
    return with_objects_merged(prediction, np.array(kept, int), merged_into), disjoint


def as_lorenz_ranks(prediction: Prediction) -> Prediction:
    """The first row of each pair. Without the graph constraint, 1 - its background's score replaces its objects'."""
    prediction = prediction.with_pairs(first_rows(prediction.pairs))
    is_related = (1 - prediction.predicate_scores[:, :1]).clip(min=1e-30)  # so that the best predicate stays so
    scores = np.ones(len(prediction.scores))
    return replace(prediction, scores=scores, predicate_scores=prediction.predicate_scores * is_related)


def instance_recall(overlap: np.ndarray, same_label: np.ndarray) -> float:
    """InstR: the share of the true objects that are the best match of a mask. Both arrays are [true, predicted]."""
    if not overlap.size:
        return 0.0
    overlap = overlap * same_label
    return len(set(overlap.argmax(0)[overlap.max(0) >= MATCH_IOU].tolist())) / len(overlap)
