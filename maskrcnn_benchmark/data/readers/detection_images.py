"""Which image each entry of a detections file is about."""

import logging
from collections import defaultdict
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.file_names import match_names, stem
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.structures import image_keys
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.image_keys import BoxesByKey, Keys

logger = logging.getLogger(__name__)


def positions_by_key(results: list[Any], scores: np.ndarray) -> dict[str, np.ndarray]:
    """For each `image_id`, its positions in `results`, most confident first."""
    positions_of: dict[str, list[int]] = defaultdict(list)
    order = np.argsort(-scores, kind="stable").tolist()
    for position in progress(order, "Reading detections", len(order), "box"):
        image_id = parsing.image_id(parsing.required(results[position], "image_id"))
        positions_of[image_id].append(position)
    return {key: np.array(positions, np.int64) for key, positions in positions_of.items()}


def detection_keys(content: Any, results: list[Any], boxes: BoxesByKey, split: Split) -> Keys:
    """The `image_id` that the file gives each image of the split. File names, if it has any, go before ids."""
    listed = _listed_images(content, results)
    if not listed:
        return image_keys.keys_of_images(split, boxes)
    by_id = image_keys.keys_by_id(split, listed.keys() | boxes.keys())
    file_of = {key: image["file_name"] for key, image in listed.items()}
    by_name = _keys_by_file_name(split, file_of, by_id)

    # Without files, the split's ids stand in for their names, and may be like the names of other files by chance.
    has_files = len(split.files.rows) > 0
    ids_fit_better = image_keys.share_found(split, by_id, boxes) >= image_keys.share_found(split, by_name, boxes)
    if not has_files and any(by_id) and ids_fit_better:
        keys = by_id
    elif not any(by_name):
        keys = by_id
        if any(keys) and not image_keys.boxes_agree(split, keys, boxes):
            row, key = next((row, key) for row, key in enumerate(keys) if key)
            raise InputError(
                f"its ids name other files than those of {split.name}: image {key} is {file_of.get(key)} here, and "
                f"{split[row].file} there. If the files were only renamed, leave out 'file_name'"
            )
    else:
        keys = by_name
        _check_sizes(split, keys, listed)  # first, since boxes of resized copies would not agree below
        has_own_ids = any(key not in (None, id_key) for key, id_key in zip(keys, by_id, strict=True))
        is_in_doubt = has_own_ids or _are_in_other_folders(split, keys, file_of)
        if is_in_doubt and len(split.boxes.rows) and not image_keys.boxes_agree(split, keys, boxes):
            raise InputError(
                f"has the file names of {split.name}, but other ids or folders, and its boxes do not lie on the true "
                "ones. If it is about these photographs, give it their ids, and no 'file_name'"
            )
        if has_own_ids:
            logger.info(f"The detections have their own image ids, and are matched with {split.name} by file name")
        return keys
    _check_sizes(split, keys, listed)
    return keys


def _listed_images(content: Any, results: list[Any]) -> dict[str, dict[str, Any]]:
    """By id, the entries that name an image's file: those of a COCO file's 'images', or else the results."""
    entries, id_field = results, "image_id"
    if isinstance(content, dict) and content.get("images"):
        entries, id_field = parsing.required_list(content, "images"), "id"
    listed: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if isinstance(entry, dict) and isinstance(entry.get("file_name"), str) and entry["file_name"]:
            key = parsing.image_id(parsing.required(entry, id_field))
            first = listed.setdefault(key, entry)["file_name"]
            if first != entry["file_name"]:
                raise InputError(f"the id {key} is given to both {first} and {entry['file_name']}")
    return listed


def _keys_by_file_name(split: Split, file_of: dict[str, str], by_id: Keys) -> Keys:
    """Where a file's name does not tell which image it is, its id may."""
    listed = list(file_of)
    names = image_keys.names_of_images(split)
    matches = match_names(names, list(file_of.values()))
    if not any(match.files for match in matches):  # the folders have other names on the detector's machine
        matches = match_names(names, [stem(file) for file in file_of.values()])
    keys: Keys = [listed[match.files[0]] if match.is_clear else None for match in matches]

    taken = set(keys)
    for row, (match, id_key) in enumerate(zip(matches, by_id, strict=True)):
        if match.is_clear:
            continue
        own_stem = stem(names[row])
        if id_key and id_key not in taken and stem(file_of.get(id_key, own_stem)) == own_stem:
            keys[row] = id_key
        elif match.files:
            first = listed[match.files[0]]
            raise InputError(
                f"image {split.ids[row]} of {split.name} could be its image {first}, but so could others, since "
                f"{file_of[first]} is not unique; give its folder in 'file_name', or use the data set's ids"
            )
    return keys


def _are_in_other_folders(split: Split, keys: Keys, file_of: dict[str, str]) -> bool:
    for key, file in zip(keys, split.file_names(), strict=True):
        folder = file_of.get(key or "", "").replace("\\", "/").split("/")[-2:-1]
        if folder and folder != file.split("/")[-2:-1]:
            return True
    return False


def _check_sizes(split: Split, keys: Keys, listed: dict[str, dict[str, Any]]) -> None:
    """Refuse boxes that were found on resized copies. A few sizes may differ, since benchmarks have some wrong."""
    compared = 0
    different = []
    for key, (width, height) in zip(keys, split.sizes.tolist(), strict=True):
        image = listed.get(key or "", {})
        if image.get("width") and image.get("height"):
            compared += 1
            with blame(f"image {key}"):
                size = parsing.whole_numbers([image["width"], image["height"]], "width and height").tolist()
            if size != [width, height]:
                different.append(f"image {key} is {size[0]}x{size[1]} here, and {width}x{height} in {split.name}")
    if len(different) > 0.2 * compared:
        raise InputError(f"{different[0]}; a 'bbox' is in the original pixels")
