"""Which image of a split each key of a file of detections or predictions stands for.

A key should be the image's id. Other programs write the file's name or its number, or count the images anew. Where the
keys can be read in two ways, the boxes tell which is meant.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.file_names import match_names, plain_number, stem
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Split

Keys = list[str | None]  # for each image of a split
BoxesByKey = Mapping[str, np.ndarray]  # [N, 4] corners for each key, most confident first

BOXES_COMPARED = 30  # of each image
SAME_PLACE = 0.7  # IoU
_IMAGES_COMPARED = 300
_IMAGES_CROSSED = 30  # each of them is compared with the boxes of each other
_MORE_THAN_CHANCE = 0.1  # of the true boxes


def keys_of_images(split: Split, boxes: BoxesByKey) -> Keys:
    """Each image's key: its id, unless the name of its file fits the keys far better."""
    by_id = keys_by_id(split, boxes)
    stems = [stem(name) for name in names_of_images(split)]
    if _count(by_id) > len(split) / 2 and stems == split.ids.tolist():
        return by_id
    listed = list(boxes)
    by_file = _by_number(stems, listed)
    for row, match in enumerate(match_names(names_of_images(split), listed)):
        if match.is_clear:
            by_file[row] = listed[match.files[0]]
    by_file = without_repeats(by_file)

    fit = share_found(split, by_file, boxes)
    if fit > max(_MORE_THAN_CHANCE, 1.5 * share_found(split, by_id, boxes)):
        return by_file
    are_file_names = all(stem(key) != key for key in by_file if key)  # others may be the ids of another split
    if are_file_names and _count(by_file) > 2 * _count(by_id):
        return by_file
    return by_id


def names_of_images(split: Split) -> list[str]:
    """Each image's file, or else its id."""
    return [file or image_id for file, image_id in zip(split.file_names(), split.ids.tolist(), strict=True)]


def keys_by_id(split: Split, keys: Collection[str]) -> Keys:
    ids = split.ids.tolist()
    unclaimed = set(keys).difference(ids)
    numbered = _by_number(ids, unclaimed)
    return [image_id if image_id in keys else key for image_id, key in zip(ids, numbered, strict=True)]


def _by_number(texts: Sequence[str], keys: Collection[str]) -> Keys:
    """For each text, the one key that is the same but for leading zeros or a decimal point."""
    key_of: dict[str, str | None] = {}
    for key in keys:
        number = plain_number(key)
        key_of[number] = None if number in key_of else key
    return without_repeats([key_of.get(plain_number(text)) for text in texts])


def without_repeats(keys: Keys) -> Keys:
    """A key that several images claim goes to none."""
    counts = Counter(keys)
    return [key if counts[key] == 1 else None for key in keys]


def _count(keys: Keys) -> int:
    return len(keys) - keys.count(None)


def boxes_agree(split: Split, keys: Keys, boxes: BoxesByKey) -> bool:
    """Whether the boxes under these keys lie on the true ones more often than by chance."""
    return share_found(split, keys, boxes) > _MORE_THAN_CHANCE


def share_found(split: Split, keys: Keys, boxes: BoxesByKey) -> float:
    """The share of the true boxes of some images that a box under the image's key lies on, whatever its class."""
    images = _some_annotated(split, _IMAGES_COMPARED)
    found = sum(_found(split.boxes[image], boxes.get(keys[image] or "")) for image in images)
    return found / max(1, split.boxes.counts[images].sum())


def check_not_mixed_up(split: Split, keys: Keys, boxes: BoxesByKey) -> None:
    """Refuse a file in which the boxes of most images are under another key: a neighbour's, or any in a small split."""
    images = _some_annotated(split, _IMAGES_CROSSED)
    misplaced = []
    for image in images:
        true_boxes = split.boxes[image]
        under_own_key = _found(true_boxes, boxes.get(keys[image] or ""))
        if under_own_key >= len(true_boxes) / 2:
            continue
        others = [keys[other] for other in images] + _neighbours(str(split.ids[image]))
        found = {key: _found(true_boxes, boxes[key]) for key in others if key in boxes and key}
        best = max(found, key=lambda key: found[key], default="")
        if best and found[best] >= max(2, len(true_boxes) / 2, 2 * under_own_key + 1):
            misplaced.append(f"the boxes of image {split.ids[image]} are under the id {best}")
    if len(misplaced) > max(1, len(images) / 2):
        raise InputError(f"its image ids are not those of {split.name}: {misplaced[0]}, and so on for most images")


def _neighbours(image_id: str) -> list[str | None]:
    """What the id would be in a file that counts from 0 where the split counts from 1, or the reverse."""
    is_count = image_id.isdecimal() and len(image_id) < 10
    return [str(int(image_id) - 1), str(int(image_id) + 1)] if is_count else []


def _some_annotated(split: Split, most: int) -> list[int]:
    """Rows from all over the split."""
    annotated = np.flatnonzero(split.boxes.counts)
    return annotated[:: 1 + len(annotated) // most].tolist()


def _found(true_boxes: np.ndarray, boxes: np.ndarray | None) -> int:
    """How many true boxes one of the most confident lies on. Among many more, some would by chance."""
    if boxes is None:
        return 0
    confident = boxes[: min(2 * len(true_boxes), BOXES_COMPARED)]
    overlaps = box_ops.iou(true_boxes[:, None], confident[None])  # [true, confident]
    return int((overlaps >= SAME_PLACE).any(1).sum())
