"""PSG (Yang et al., 2022), by its boxes. Its masks are not read. In its file, everything counts from 0."""

from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.readers.benchmarks import Annotations, part_of_training
from maskrcnn_benchmark.data.readers.json_format import read_annotations
from maskrcnn_benchmark.data.readers.problems import OnProblem, check_lists_not_shifted, checked_record
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_CORNERS = 0  # a `bbox_mode`


def read_psg(path: Path, on_problem: OnProblem) -> Annotations:
    """As in the benchmark, images without relations are left out, and a relation that is repeated counts once."""
    content = read_annotations(path)
    records = []
    with blame(path):
        objects = parsing.required_list(content, "thing_classes") + parsing.required_list(content, "stuff_classes")
        vocabulary = Vocabulary.from_lists(objects, parsing.required_list(content, "predicate_classes"))
        test_ids = frozenset(parsing.image_id(each) for each in parsing.required_list(content, "test_image_ids"))
        images = parsing.required_list(content, "data")
        for position, image in enumerate(progress(images, "Reading annotations", len(images), "image")):
            has_id = isinstance(image, dict) and "image_id" in image
            place = f"image {image['image_id']}" if has_id else f"image record {position}"
            record = checked_record(place, _record, image, vocabulary, on_problem)
            if record is not None:
                records.append(record)
        check_lists_not_shifted(vocabulary, records)
    kept = [record for record in records if len(record.relations)]
    return Annotations(vocabulary, kept, test_ids, {"images without relations": len(records) - len(kept)})


def psg_part(records: list[ImageRecord], test_ids: frozenset[str], part: str, num_val: int) -> list[ImageRecord]:
    """The images of "train", "val" or "test"."""
    if part == "test":
        return [record for record in records if record.id in test_ids]
    return part_of_training([record for record in records if record.id not in test_ids], part, num_val)


def _record(image: Any) -> ImageRecord:
    annotations = parsing.required_list(image, "annotations")
    boxes = parsing.corners([parsing.required(annotation, "bbox") for annotation in annotations], "bbox")
    modes = parsing.whole_numbers([annotation.get("bbox_mode", _CORNERS) for annotation in annotations], "bbox_mode")
    if (modes != _CORNERS).any():
        raise InputError(f"its boxes must be corners, which is bbox_mode {_CORNERS}")
    classes = [parsing.required(annotation, "category_id") for annotation in annotations]
    relations = parsing.whole_numbers(parsing.required(image, "relations"), "relations", 3)
    relations[:, 2] += 1
    _, first_rows = np.unique(relations, axis=0, return_index=True)
    return ImageRecord(
        id=parsing.image_id(parsing.required(image, "image_id")),
        width=parsing.whole_number(parsing.required(image, "width"), "width"),
        height=parsing.whole_number(parsing.required(image, "height"), "height"),
        boxes=boxes,
        labels=parsing.whole_numbers(classes, "category_id") + 1,
        relations=relations[np.sort(first_rows)],
        file=parsing.file_path(parsing.required(image, "file_name"), "file_name"),
    )
