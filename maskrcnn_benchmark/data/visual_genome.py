"""Visual Genome as Scene-Graph-Benchmark stores it: an h5 file, a dictionary and image_data.json."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from maskrcnn_benchmark.data.images import stored_size
from maskrcnn_benchmark.data.json_format import check_record, split_of
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.files import read_json
from maskrcnn_benchmark.structures.progress import progress
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_CORRUPT_IMAGES = {"1592", "1722", "4616", "4617"}  # in image_data.json, but not in the h5 file
_STORED_SIDE = 1024
_TABLES = (
    "split", "img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel",
    "boxes_1024", "labels", "relationships", "predicates",
)  # fmt: skip


@dataclass(frozen=True)
class VisualGenomeFiles:
    annotations: Path
    dictionary: Path
    image_data: Path
    image_folders: tuple[Path, ...]


def read_visual_genome(
    name: str, files: VisualGenomeFiles, part: str, *, num_val: int, keep_empty: bool, overlap_only: bool
) -> Split:
    """`part` is train, val or test. `keep_empty` keeps images without relations."""
    tables = _read_tables(files.annotations)
    vocabulary = _read_vocabulary(files.dictionary)
    images = _read_image_data(files.image_data, len(tables["split"]))
    rows = _select_rows(tables, part, num_val, keep_empty)
    with ThreadPoolExecutor(8) as pool:
        pending = pool.map(lambda row: _locate(*images[row], files.image_folders), rows)
        located = list(progress(pending, "Reading image sizes", len(rows), "image"))

    records, stored = [], []
    with blame(files.annotations):
        for row, (file, size) in zip(rows, located, strict=True):
            with blame(f"image {images[row][0]}"):
                corners, labels, relations = _read_row(tables, row)
                pixels = (corners / _STORED_SIDE * max(size)).astype(np.float32)
                record = ImageRecord(images[row][0], *size, box_ops.clip(pixels, *size), labels, relations, file)
                check_record(record, vocabulary)
            if overlap_only and part == "train":
                overlapping = box_ops.intersection(corners[relations[:, 0]], corners[relations[:, 1]]) > 0
                if not overlapping.any():
                    continue
                record = replace(record, relations=relations[overlapping])
            records.append(record)
            stored.append(corners)
        with blame(f"the {part} split"):
            split = split_of(name, vocabulary, records)
    return replace(split, stored_boxes=Ragged.of(stored), frequency_needs_overlap=True)


def _read_tables(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"{path}: no such file; docs/datasets.md shows how to lay out Visual Genome")
    try:
        with h5py.File(path, "r") as file:
            if missing := [name for name in _TABLES if name not in file]:
                raise InputError(f"{path}: has no table {missing[0]!r}, so it is not a VG-SGG file")
            return {name: file[name][:] for name in _TABLES}
    except OSError as error:
        raise InputError(f"{path}: truncated, or not an HDF5 file: {error}") from None


def _read_vocabulary(path: Path) -> Vocabulary:
    content = read_json(path)

    def names(key: str) -> list[str]:
        labels = parsing.required(content, key)
        if not isinstance(labels, dict) or set(labels.values()) != set(range(1, len(labels) + 1)):
            raise InputError(f"{key!r} must number its names 1, 2, 3 and so on")
        return sorted(labels, key=labels.__getitem__)

    with blame(path):
        return Vocabulary.from_lists(names("label_to_idx"), names("predicate_to_idx"))


def _read_image_data(path: Path, expected: int) -> list[tuple[str, tuple[int, int]]]:
    """The id and the recorded size for each h5 row."""
    content = read_json(path)
    with blame(path):
        if not isinstance(content, list):
            raise InputError("must be a list of image records")
        ids = [parsing.image_id(parsing.required(image, "image_id")) for image in content]
        sizes = [[parsing.required(image, "width"), parsing.required(image, "height")] for image in content]
        listed = zip(ids, parsing.whole_numbers(sizes, "width and height", 2).tolist(), strict=True)
        images = [(id_, (width, height)) for id_, (width, height) in listed if id_ not in _CORRUPT_IMAGES]
        if len(images) != expected:
            raise InputError(f"lists {len(images):,} usable images, but the h5 file has {expected:,}")
    return images


def _select_rows(tables: dict[str, np.ndarray], part: str, num_val: int, keep_empty: bool) -> np.ndarray:
    eligible = (tables["split"] == (2 if part == "test" else 0)) & (tables["img_to_first_box"] >= 0)
    rows = np.flatnonzero(eligible if keep_empty else eligible & (tables["img_to_first_rel"] >= 0))
    if part == "test":
        return rows
    if num_val >= len(rows):
        logger.warning(f"Only {len(rows):,} images for training and validation: a fifth validate, not {num_val:,}")
        num_val = max(1, len(rows) // 5)
    return rows[:num_val] if part == "val" else rows[num_val:]


def _locate(image_id: str, recorded: tuple[int, int], folders: tuple[Path, ...]) -> tuple[str, tuple[int, int]]:
    """The image's file and its size. image_data.json has some sizes wrong, so the file has the last word."""
    candidates = [folder.absolute() / f"{image_id}.jpg" for folder in folders]
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    return (str(candidates[0]), recorded) if file is None else (str(file), stored_size(file))


def _read_row(tables: dict[str, Any], row: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Corners at the stored scale, labels and relations."""
    first_box, first_relation = tables["img_to_first_box"][row], tables["img_to_first_rel"][row]
    boxes = slice(first_box, tables["img_to_last_box"][row] + 1)
    relations = slice(first_relation, tables["img_to_last_rel"][row] + 1) if first_relation >= 0 else slice(0)
    centres, sides = tables["boxes_1024"][boxes, :2], tables["boxes_1024"][boxes, 2:]
    low = np.trunc(centres - sides / 2)
    triplets = np.hstack([tables["relationships"][relations] - first_box, tables["predicates"][relations]])
    return np.hstack([low, low + sides]), tables["labels"][boxes, 0].astype(np.int64), triplets.astype(np.int64)
