"""Our own data set format: one JSON file per split."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.files import read_json
from maskrcnn_benchmark.structures.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def read_json_split(path: Path) -> Split:
    content = read_json(path)
    with blame(path):
        vocabulary = Vocabulary.from_lists(
            parsing.required(content, "object_classes"), parsing.required(content, "predicate_classes")
        )
        images = parsing.required(content, "images")
        if not isinstance(images, list):
            raise InputError("'images' must be a list")
        folder = str(path.absolute().parent)
        records = []
        for position, image in enumerate(images):
            with blame(f"image record {position}"):
                image_id = parsing.image_id(parsing.required(image, "id"))
            with blame(f"image {image_id}"):
                records.append(_read_record(image_id, image, vocabulary, folder))
        return split_of(str(path), vocabulary, records)


def split_of(name: str, vocabulary: Vocabulary, records: list[ImageRecord]) -> Split:
    if not records:
        raise InputError("has no images")
    [(image_id, count)] = Counter(record.id for record in records).most_common(1)
    if count > 1:
        raise InputError(f"the image id {image_id} is given {count} times")
    return Split.of(name, vocabulary, records)


def check_record(record: ImageRecord, vocabulary: Vocabulary) -> None:
    """What must hold in every format."""
    if min(record.size) < 1 or record.width * record.height > MAX_IMAGE_PIXELS:
        raise InputError(f"its size is {record.width}x{record.height}; the limits are 1 to {MAX_IMAGE_PIXELS:,} pixels")
    parsing.check_box_count(len(record.boxes))
    if len(record.labels) != len(record.boxes):
        raise InputError(f"has {len(record.boxes)} boxes but {len(record.labels)} labels")
    parsing.check_labels(record.labels, len(vocabulary.objects), "label")
    parsing.check_box_rows(record.relations[:, :2], len(record.boxes), "relation")
    parsing.check_labels(record.relations[:, 2], len(vocabulary.predicates), "predicate")


def _read_record(image_id: str, image: dict[str, Any], vocabulary: Vocabulary, folder: str) -> ImageRecord:
    parsing.refuse_misspelt(image, ("boxes", "labels", "relations"))
    size = [parsing.required(image, "width"), parsing.required(image, "height")]
    width, height = parsing.whole_numbers(size, "width and height").tolist()
    file = image.get("file") or ""
    if not isinstance(file, str):
        raise InputError(f"'file' must be a path, not {file!r}")
    record = ImageRecord(
        id=image_id,
        width=width,
        height=height,
        boxes=parsing.numbers(image.get("boxes", []), "boxes", 4).astype(np.float32),
        labels=parsing.whole_numbers(image.get("labels", []), "labels"),
        relations=parsing.whole_numbers(image.get("relations", []), "relations", 3),
        file=file and os.path.join(folder, file.replace("\\", "/")),
    )
    check_record(record, vocabulary)
    parsing.check_boxes(record.boxes, width, height)
    return record
