"""Another detector's boxes, from a COCO results file."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, first_few, suggestion
from maskrcnn_benchmark.common.limits import MAX_BOXES_PER_IMAGE
from maskrcnn_benchmark.data.readers.detection_images import detection_keys, positions_by_key
from maskrcnn_benchmark.data.readers.json_format import read_annotations
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import Ragged, Split
from maskrcnn_benchmark.structures.image_keys import BOXES_COMPARED, SAME_PLACE, check_not_mixed_up
from maskrcnn_benchmark.structures.prediction import Detections
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, is_renumbered_part, labels_in_any_spelling

logger = logging.getLogger(__name__)

_NAME_THEM = "name the classes, with 'category_name' or 'categories'"
_IMAGES_COMPARED = 300


@dataclass(frozen=True)
class SplitDetections:
    """The detections of all the images of a split, in a few arrays."""

    boxes: Ragged  # [N, 4] float32 for each image
    labels: Ragged  # [N] for each image
    scores: Ragged  # [N] float32 for each image, highest first

    def __getitem__(self, image: int) -> Detections:
        return Detections(self.boxes[image], self.labels[image], self.scores[image])

    def only(self, images: np.ndarray, num_classes: int) -> "SplitDetections":
        """Those of the images in the [I] mask, whose labels are below `num_classes`."""
        is_kept = images[self.labels.images] & (self.labels.rows < num_classes)
        starts = self.labels.where(is_kept).starts[np.append(images, True)]
        return SplitDetections(
            *(Ragged(table.rows[is_kept], starts) for table in (self.boxes, self.labels, self.scores))
        )


def read_detections(path: Path, split: Split, file_vocabulary: Vocabulary, limit: int) -> SplitDetections:
    """Each image's `limit` most confident detections, labelled as `split` is.

    Categories are matched by name where the file names them. Otherwise `category_id` is one of the split's
    `category_ids`, or a label of `file_vocabulary`, the class list as the data set's own file orders it.
    """
    content = read_annotations(path)
    with blame(path):
        results = content if isinstance(content, list) else parsing.required_list(content, "annotations")
        names = _given_names(results, content)
        boxes = parsing.numbers([parsing.required(result, "bbox") for result in results], "bbox", 4)
        scores = parsing.numbers([parsing.required(result, "score") for result in results], "score")
        wrong = scores[(scores < 0) | (scores > 1)]
        if len(wrong):
            raise InputError(f"a score must be between 0 and 1, not {wrong[0]}")
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
        positions_of = positions_by_key(results, scores)
        best_boxes = {key: corners[found[:BOXES_COMPARED]] for key, found in positions_of.items()}
        keys = detection_keys(content, results, best_boxes, split)
        positions = Ragged.of([positions_of.get(key or "", np.zeros(0, np.int64)) for key in keys])
        _check_coverage(path, positions, split)
        check_not_mixed_up(split, keys, best_boxes)

        if not names:
            names = _names_by_number(results, _landings(corners, positions, split), split, file_vocabulary)
        labels = labels_in_any_spelling(names, split.vocabulary.objects)
        is_known = labels[positions.rows] > 0
        foreign = [names[position] for position in positions.rows[~is_known]]
        _check_classes(path, foreign, len(positions.rows), split)

        known = positions.where(is_known)
        kept = Ragged.of([known[image][:limit] for image in range(len(split))])
        detections = SplitDetections(
            boxes=Ragged(corners[kept.rows].astype(np.float32), kept.starts),
            labels=Ragged(labels[kept.rows], kept.starts),
            scores=Ragged(scores[kept.rows].astype(np.float32), kept.starts),
        )
        _check_geometry(detections.boxes, split)
    return detections


def _given_names(results: list[Any], content: Any) -> list[str] | None:
    """The class of each result, if the file names them."""
    if isinstance(content, dict) and content.get("categories") is not None:
        name_of: dict[str, str] = {}
        for entry in parsing.required_list(content, "categories"):
            with blame("an entry of 'categories'"):
                key, name = _category_key(entry, "id"), _name(parsing.required(entry, "name"))
                if name_of.setdefault(key, name) != name:
                    raise InputError(f"the id {key} is given to both {name_of[key]!r} and {name!r}")
        keys = [_category_key(result, "category_id") for result in results]
        return [name_of.get(key, f"category_id {key}") for key in keys]
    if any(isinstance(result, dict) and result.get("category_name") is not None for result in results):
        return [_name(parsing.required(result, "category_name")) for result in results]
    return None


def _category_key(entry: Any, key: str) -> str:
    value = parsing.required(entry, key)
    try:
        return parsing.image_id(value)
    except InputError:
        raise InputError(f"{key!r} must be a string or a whole number, not {repr(value)[:40]}") from None


def _name(value: Any) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"a class name must be text, not {repr(value)[:40]}")
    return "(no name)" if value is None else str(value)


def _names_by_number(
    results: list[Any], landings: list[tuple[int, str]], split: Split, file_vocabulary: Vocabulary
) -> list[str]:
    """The class of each result in a file that gives bare ids."""
    ids = parsing.whole_numbers([parsing.required(result, "category_id") for result in results], "category_id").tolist()
    if not split.lists_objects:
        raise InputError(f"{split.name} has no 'object_classes' to give a category_id a meaning; {_NAME_THEM}")
    true_names: dict[int, Counter[str]] = defaultdict(Counter)  # of the boxes that each id lands on
    for position, name in landings:
        true_names[ids[position]][name] += 1

    name_of = dict(enumerate(file_vocabulary.objects, 1))
    source_name_of = {category_id: name for name, category_id in split.category_ids.items()}
    if source_name_of and _fit(source_name_of, ids, true_names) >= _fit(name_of, ids, true_names):
        logger.info(f"A detection's category_id is read by the 'category_ids' of {split.name}")
        name_of = source_name_of
    elif is_renumbered_part(file_vocabulary.objects, split.vocabulary.objects):
        raise InputError(f"{split.name} lists only some of the model's classes, so an id is ambiguous; {_NAME_THEM}")
    unknown = [id_ for id_ in ids if id_ not in name_of]
    if 0 in unknown or len(unknown) > len(ids) / 2:
        with blame("without 'categories', a category_id is a label of the data set"):
            parsing.check_labels(np.sort(unknown), len(file_vocabulary.objects), "category_id")
    _check_numbering(name_of, true_names, split)
    return [name_of.get(id_, f"category_id {id_}") for id_ in ids]


def _fit(name_of: dict[int, str], ids: list[int], true_names: dict[int, Counter[str]]) -> tuple[int, int]:
    """How well a numbering fits: the results that then lie on their own class, and for a tie, those that it names."""
    agreeing = sum(counts[name_of.get(id_, "")] for id_, counts in true_names.items())
    named = len([id_ for id_ in ids if id_ in name_of])
    return agreeing, named


def _landings(corners: np.ndarray, positions: Ragged, split: Split) -> list[tuple[int, str]]:
    """For the true boxes of some images: the most confident result that lies on each, and the box's class."""
    landings = []
    for image in np.flatnonzero(positions.counts)[:_IMAGES_COMPARED]:
        found = positions[image][:MAX_BOXES_PER_IMAGE]
        matches = box_ops.iou(split.boxes[image][:, None], corners[None, found]) >= SAME_PLACE  # [true, detected]
        for true_row in np.flatnonzero(matches.any(1)):
            true_name = split.vocabulary.objects[split.labels[image][true_row] - 1]
            landings.append((int(found[matches[true_row].argmax()]), true_name))
    return landings


def _check_numbering(name_of: dict[int, str], true_names: dict[int, Counter[str]], split: Split) -> None:
    """Refuse ids that keep landing on another class, as they do when the detector has its own numbering."""
    usual = {}  # the class that each id lands on most often
    gains = {}  # how many more of its results would be right if it stood for that class
    judged = 0
    for id_, counts in true_names.items():
        if id_ in name_of and counts.total() >= 3:
            [(usual[id_], usual_count)] = counts.most_common(1)
            gains[id_] = usual_count - counts[name_of[id_]]
            judged += counts.total()
    if len(set(usual.values())) > 1 and sum(gains.values()) > 0.5 * judged:
        worst = max(gains, key=lambda id_: gains[id_])
        raise InputError(
            f"its ids are not the labels of {split.name}: category_id {worst} would be {name_of[worst]!r}, "
            f"but its boxes lie on {usual[worst]!r}; {_NAME_THEM}"
        )


def _check_coverage(path: Path, positions: Ragged, split: Split) -> None:
    """Refuse a file that lacks many images. A real detector finds nothing in only a few."""
    if not len(positions.rows):
        raise InputError(f"has no detection for any image of {split.name}, such as {split.ids[0]}")
    is_annotated = len(split.boxes.rows) > 0
    expected = split.boxes.counts > 0 if is_annotated else np.full(len(split), True)
    lacking = split.ids[expected & (positions.counts == 0)].tolist()
    share = len(lacking) / expected.sum()
    message = f"has no detection for {len(lacking):,} of the {expected.sum():,} images of {split.name}"
    if share > 0.5 or (is_annotated and share > 0.25 and len(lacking) >= 10):
        raise InputError(f"{message}, so it is incomplete or for other images: {first_few(lacking)}")
    if lacking:
        logger.info(f"{path}: {message}: {first_few(lacking)}")


def _check_classes(path: Path, foreign: list[str], total: int, split: Split) -> None:
    """Warn of detections whose class the split lacks, or refuse if most are. `foreign` has their classes."""
    if not foreign:
        return
    names = [name for name, _ in Counter(foreign).most_common()]
    shown = first_few([repr(name) for name in names])
    message = f"{len(foreign):,} of {total:,} detections are of a class that {split.name} lacks: {shown}."
    message += suggestion(names[0], split.vocabulary.objects)
    if len(foreign) > total / 2:
        raise InputError(message)
    logger.warning(f"{path}: {message} They are passed over")


def _check_geometry(boxes: Ragged, split: Split) -> None:
    """Refuse boxes that seem to be in another convention."""
    image_sizes = split.sizes[boxes.images]  # [N, 2]
    outside = np.count_nonzero((boxes.rows[:, 2:] > 1.05 * image_sizes).any(1))
    if outside > 0.2 * len(boxes.rows):
        raise InputError(f"{outside:,} boxes pass the image's edge; a 'bbox' is [x, y, w, h] in the original pixels")
    for image, (width, height) in enumerate(split.sizes.tolist()):
        with blame(f"image {split.ids[image]}"):
            parsing.check_boxes(boxes[image], width, height, predicted=True)
