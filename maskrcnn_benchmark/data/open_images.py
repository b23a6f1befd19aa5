"""Open Images V4 and V6 in PySGG's layout."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from maskrcnn_benchmark.data.json_format import check_record, split_of
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.annotations import ImageRecord, Protocol, Ragged, Split
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.files import read_json
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def annotation_file(folder: Path, part: str) -> Path:
    return folder / "annotations" / f"vrd-{part}-anno.json"


def read_open_images(name: str, folder: Path, part: str) -> Split:
    categories_file = folder / "annotations" / "categories_dict.json"
    categories = read_json(categories_file)
    with blame(categories_file):
        vocabulary = Vocabulary.from_lists(
            _numbered_apart(parsing.required(categories, "obj")), parsing.required(categories, "rel")
        )
    path = annotation_file(folder, part)
    content = read_json(path)
    with blame(path):
        if not isinstance(content, list):
            raise InputError("must be a list of image records")
        records = [_read_record(image, vocabulary, folder.absolute() / "images") for image in content]
        records = [record for record in records if len(record.relations)]
        clipped = [replace(record, boxes=box_ops.clip(record.boxes, *record.size)) for record in records]
        split = split_of(name, vocabulary, clipped)
    stored = Ragged.of([record.boxes for record in records])
    return replace(split, protocol=Protocol.OPEN_IMAGES, stored_boxes=stored)


def _numbered_apart(names: object) -> object:
    """Open Images identifies classes by code, and two codes can have the same display name."""
    if not isinstance(names, list):
        return names
    return [name if name not in names[:row] else f"{name} ({row + 1})" for row, name in enumerate(names)]


def _read_record(image: object, vocabulary: Vocabulary, images: Path) -> ImageRecord:
    image_id = parsing.image_id(parsing.required(image, "img_fn"))
    with blame(f"image {image_id}"):
        [[width, height]] = parsing.whole_numbers([parsing.required(image, "img_size")], "img_size", 2).tolist()
        boxes = parsing.numbers(parsing.required(image, "bbox"), "bbox", 4).astype(np.float32)
        labels = parsing.whole_numbers(parsing.required(image, "det_labels"), "det_labels") + 1
        relations = parsing.whole_numbers(parsing.required(image, "rel") if len(boxes) else [], "rel", 3)
        relations[:, 2] += 1
        record = ImageRecord(image_id, width, height, boxes, labels, relations, str(images / f"{image_id}.jpg"))
        check_record(record, vocabulary)
    return record
