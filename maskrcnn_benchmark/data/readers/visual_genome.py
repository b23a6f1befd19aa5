"""Visual Genome as Scene-Graph-Benchmark stores it: an h5 file, a dictionary and image_data.json."""

import logging
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.image_checks import stored_sizes
from maskrcnn_benchmark.data.readers.benchmarks import part_of_training
from maskrcnn_benchmark.data.readers.images import Size
from maskrcnn_benchmark.data.readers.problems import OnProblem, Problem, checked_records, split_of
from maskrcnn_benchmark.data.readers.vg_tables import STORED_SIDE, Tables, read_tables
from maskrcnn_benchmark.data.sources import Layout
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, is_background

logger = logging.getLogger(__name__)

_CORRUPT_IMAGES = {"1592", "1722", "4616", "4617"}  # in image_data.json, but not in the h5 file
# The values of the h5 file's table "split".
_TRAIN_AND_VAL = 0
_TEST = 2


def read_visual_genome(
    name: str,
    layout: Layout,
    part: str,
    *,
    num_val: int,
    keep_empty: bool,
    overlap_only: bool,
    opens_images: bool,
    on_problem: OnProblem,
) -> Split:
    """Read the train, val or test `part`.

    `keep_empty` keeps images without relations. `overlap_only` keeps only the training relations whose boxes overlap.
    image_data.json has some sizes wrong, so an image's file has the last word if the job `opens_images`.
    """
    tables_file, dictionary, image_data = layout.files
    tables = read_tables(tables_file)
    vocabulary = _read_vocabulary(dictionary)
    entries = _read_image_data(image_data, len(tables.split))
    rows = _select_rows(name, tables, part, num_val, keep_empty)
    paths = _image_paths(entries, rows, layout.image_folders)
    file_sizes = stored_sizes(name, paths) if opens_images else {}
    images = [entries[row] | {"row": row, "file": path} for row, path in zip(rows, paths, strict=True)]

    def at_stored_scale(image_id: str, image: dict[str, Any]) -> ImageRecord:
        size = file_sizes.get(image["file"]) or _recorded_size(image)
        return ImageRecord(image_id, *size, *tables.annotations(image["row"]), image["file"], View.STORED)

    records = []
    stored = []
    without_overlap = 0
    with blame(tables_file):
        for record in checked_records(images, "image_id", at_stored_scale, vocabulary, on_problem):
            corners, relations = record.boxes, record.relations
            if overlap_only and part == "train":
                relations = relations[box_ops.intersection(corners[relations[:, 0]], corners[relations[:, 1]]) > 0]
                if not len(relations):
                    without_overlap += 1
                    continue
            boxes = box_ops.clip((corners / STORED_SIDE * max(record.size)).astype(np.float32), *record.size)
            records.append(replace(record, boxes=boxes, relations=relations))
            stored.append(corners)
        if without_overlap:
            logger.info(
                f"{name}: REQUIRE_BOX_OVERLAP leaves out {without_overlap:,} images where no related boxes overlap"
            )
        with blame(f"the {part} split"):
            split = split_of(name, vocabulary, records)
        stored_boxes = Ragged.of(stored)
        _check_convention(stored_boxes, split.sizes, on_problem)
    all_were_read = len(file_sizes) == len(rows)
    return replace(split, stored_boxes=stored_boxes, frequency_needs_overlap=True, sizes_are_trusted=all_were_read)


def _check_convention(corners: Ragged, sizes: np.ndarray, on_problem: OnProblem) -> None:
    """Report boxes that are not centres and sizes at the stored scale.

    Visual Genome's own boxes seldom leave the image. Corners or pixels, read as centre and size, often do.
    """
    frames = (sizes / sizes.max(1, keepdims=True) * STORED_SIDE)[corners.images]  # [N, 2]
    margin = 0.05 * STORED_SIDE
    outside = (corners.rows[:, :2] < -margin).any(1) | (corners.rows[:, 2:] > frames + margin).any(1)
    wanted = f"must hold centre and size, [cx, cy, w, h], at a long side of {STORED_SIDE}"
    if outside.sum() > 0.2 * len(outside):
        cause = f"{wanted}; read so, {outside.sum():,} of {len(outside):,} boxes leave their image"
        on_problem(Problem("boxes_1024", cause))
    elif len(corners.rows) and corners.rows.max() <= 2:
        on_problem(Problem("boxes_1024", f"{wanted}, not fractions of the image"))


def _read_vocabulary(path: Path) -> Vocabulary:
    content = read_json(path)
    with blame(path):
        return Vocabulary.from_lists(_names(content, "label_to_idx"), _names(content, "predicate_to_idx"))


def _names(content: Any, key: str) -> list[str]:
    listed = parsing.required(content, key)
    if not isinstance(listed, dict):
        raise InputError(f"{key!r} must map each name to its number")
    numbers = parsing.whole_numbers(list(listed.values()), key).tolist()
    label_of = {}
    for name, label in zip(listed, numbers, strict=True):
        if not (label == 0 and is_background(name)):
            label_of[name] = label
    if set(label_of.values()) != set(range(1, len(label_of) + 1)):
        raise InputError(f"{key!r} must number its names 1, 2, 3 and so on; 0 is for __background__")
    return sorted(label_of, key=lambda name: label_of[name])


def _read_image_data(path: Path, expected: int) -> list[dict[str, Any]]:
    """The entry for each h5 row, with its `image_id` as text."""
    content = read_json(path)
    with blame(path):
        if not isinstance(content, list):
            raise InputError("must be a list of image records")
        for entry in content:
            image_id = parsing.image_id(parsing.required(entry, "image_id"))
            entry["image_id"] = image_id
        if len(content) != expected:  # in another data set, these four ids are ordinary images
            content = [entry for entry in content if entry["image_id"] not in _CORRUPT_IMAGES]
        if len(content) != expected:
            raise InputError(f"lists {len(content):,} usable images, but the h5 file has {expected:,}")
    return content


def _recorded_size(entry: dict[str, Any]) -> Size:
    width, height = entry.get("width"), entry.get("height")
    if isinstance(width, int) and isinstance(height, int) and max(abs(width), abs(height)) < 2**31:
        return width, height
    with blame("in image_data.json"):
        return parsing.whole_number(width, "width"), parsing.whole_number(height, "height")


def _select_rows(name: str, tables: Tables, part: str, num_val: int, keep_empty: bool) -> list[int]:
    """The h5 rows of the part's images. Validation takes the first `num_val` of those that are not for test."""
    in_part = tables.split == (_TEST if part == "test" else _TRAIN_AND_VAL)
    kept = in_part & (tables.img_to_first_box >= 0)
    if not keep_empty:
        kept &= tables.img_to_first_rel >= 0
    rows = np.flatnonzero(kept).tolist()
    if left_out := in_part.sum() - len(rows):
        images = "test images" if part == "test" else "training and validation images"
        lacking = "boxes" if keep_empty else "relations"
        logger.info(f"{name}: the benchmark leaves out {left_out:,} {images} without {lacking}")
    if unassigned := np.isin(tables.split, (_TRAIN_AND_VAL, _TEST), invert=True).sum():
        logger.warning(f"{name}: {unassigned:,} images are in no split, since their 'split' is neither 0 nor 2")
    if part == "test":
        return rows
    return part_of_training(rows, part, num_val)


def _image_paths(entries: list[dict[str, Any]], rows: list[int], image_folders: list[Path]) -> list[str]:
    folders = [str(folder.absolute()) for folder in image_folders if os.path.isdir(folder)]
    if not folders:
        folders = [str(image_folders[0].absolute())]
    given = Counter(os.path.basename(_file_name(entry)) for entry in entries)
    return [_locate(entries[row], folders, given) for row in progress(rows, "Finding image files", len(rows), "image")]


def _file_name(entry: dict[str, Any]) -> str:
    return parsing.file_path(entry["file_name"], "file_name") if isinstance(entry.get("file_name"), str) else ""


def _locate(entry: dict[str, Any], folders: list[str], given: Counter[str]) -> str:
    """The file that its `file_name` names, or else its id. If there is none, where it should be.

    `given` counts the `file_name`s of all images, without their folders. A file that may be another's is not taken.
    """
    file_name = _file_name(entry)
    base_name = os.path.basename(file_name)
    names = [file_name] if file_name else []
    if file_name and given[base_name] == 1:
        names.append(base_name)
    by_id = [f"{entry['image_id']}{extension}" for extension in (".jpg", ".png", ".jpeg")]
    names += [name for name in by_id if name not in given]
    for name in names:
        for folder in folders:
            path = os.path.join(folder, name)
            if os.path.isfile(path):
                return path
    return os.path.join(folders[0], names[0]) if names else ""
