"""Finding the images that two splits share."""

import os
from contextlib import suppress

import numpy as np

from maskrcnn_benchmark.structures.annotations import Split

_SAME_BOX = 1.0  # pixels; conversions round and clip
_MORE_THAN_A_FEW_CAMERAS = 5  # different image sizes


def shared_ids(train: Split, held_out: Split) -> list[str]:
    """The ids in `held_out` of the images that are also in `train`.

    Splits made apart may both number their images from 1, so an id alone does not make two images the same.
    """
    train_files = _real_paths(train)
    held_out_files = _real_paths(held_out)
    known_files = set(train_files) - {""}
    shared = {row for row, file in enumerate(held_out_files) if file in known_files}

    # An image's twin is the training image that has its id.
    train_row_of = {image_id: row for row, image_id in enumerate(train.ids.tolist())}
    twin_of = {row: train_row_of[id_] for row, id_ in enumerate(held_out.ids.tolist()) if id_ in train_row_of}
    train_sizes = train.sizes.tolist()
    sizes = held_out.sizes.tolist()
    same_size = [row for row, twin in twin_of.items() if sizes[row] == train_sizes[twin]]

    # Two data sets may annotate the same photographs differently. Sizes that vary do not follow the ids by chance.
    distinct_sizes = {tuple(sizes[row]) for row in same_size}
    sizes_follow_ids = len(same_size) >= 0.9 * len(twin_of) and len(distinct_sizes) >= _MORE_THAN_A_FEW_CAMERAS
    for row in same_size:
        twin = twin_of[row]
        are_two_files = train_files[twin] and held_out_files[row]
        is_same_by_size = sizes_follow_ids and not are_two_files
        if is_same_by_size or _same_boxes(train.boxes[twin], held_out.boxes[row], sizes[row]):
            shared.add(row)
    return held_out.ids[sorted(shared)].tolist()


def reused_ids(first: Split, second: Split) -> list[str]:
    """Ids that stand for different images in the two splits, which one detections file cannot tell apart."""
    reused = set(first.ids.tolist()).intersection(second.ids.tolist())
    if not reused:
        return []
    return sorted(reused.difference(shared_ids(first, second)))


def _same_boxes(first: np.ndarray, second: np.ndarray, size: list[int]) -> bool:
    """Whether all the boxes of one image are among the other's, in any order."""
    if not len(first) or not len(second):
        return False
    width, height = size
    limits = np.array([width, height, width, height], np.float32) - 1
    first = np.minimum(np.maximum(first, 0), limits)
    second = np.minimum(np.maximum(second, 0), limits)
    alike = (np.abs(first[:, None] - second[None]) < _SAME_BOX).all(2)  # [first, second]
    return bool(alike.any(1).all() or alike.any(0).all())


def _real_paths(split: Split) -> list[str]:
    """Each image's file with links resolved. Listing each folder once is far quicker than asking about each file."""
    folders: dict[str, tuple[str, set[str]]] = {}  # each one's real path, and the names of the links in it
    paths = []
    for file in split.file_names():
        folder, name = os.path.split(file)
        if folder not in folders:
            folders[folder] = os.path.realpath(folder), _links_in(folder)
        real_folder, links = folders[folder]
        if not file:
            paths.append("")
        elif name in links:
            paths.append(os.path.realpath(file))
        else:
            paths.append(f"{real_folder}/{name}")
    return paths


def _links_in(folder: str) -> set[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return {entry.name for entry in entries if entry.is_symlink()}
    return set()
