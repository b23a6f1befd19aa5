"""Open Images V4 and V6 in PySGG's layout."""

import logging
from dataclasses import replace
from pathlib import Path

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.readers.json_format import read_annotations
from maskrcnn_benchmark.data.readers.problems import (
    OnProblem,
    Problem,
    check_lists_not_shifted,
    record_problems,
    refuse,
    split_of,
)
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Protocol, Ragged, Split, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


def annotation_file(folder: Path, part: str) -> Path:
    return folder / "annotations" / f"vrd-{part}-anno.json"


def read_open_images(name: str, folder: Path, part: str, on_problem: OnProblem = refuse) -> Split:
    """Read the train, val or test `part`. As in the benchmark, images without relations are left out."""
    categories_file = folder / "annotations" / "categories_dict.json"
    categories = read_json(categories_file)
    with blame(categories_file):
        objects = _numbered_apart(parsing.required(categories, "obj"))
        vocabulary = Vocabulary.from_lists(objects, parsing.required(categories, "rel"))
    path = annotation_file(folder, part)
    content = read_annotations(path)
    with blame(path):
        if not isinstance(content, list):
            raise InputError("must be a list of image records")
        all_records = _read_records(content, vocabulary, str(folder.absolute() / "images"), on_problem)
        records = [record for record in all_records if len(record.relations)]
        if left_out := len(all_records) - len(records):
            logger.info(f"{name}: the benchmark leaves out {left_out:,} images without relations")
        clipped = [replace(record, boxes=box_ops.clip(record.boxes, *record.size)) for record in records]
        split = split_of(name, vocabulary, clipped)
    with blame(categories_file):
        check_lists_not_shifted(vocabulary, all_records)
    stored = Ragged.of([record.boxes for record in records])
    return replace(split, protocol=Protocol.OPEN_IMAGES, stored_boxes=stored, sizes_are_trusted=True)


def _numbered_apart(names: object) -> object:
    """The names, with its label after each repeat. Two of Open Images' codes can have the same name."""
    if not isinstance(names, list):
        return names
    return [name if name not in names[:row] else f"{name} ({row + 1})" for row, name in enumerate(names)]


def _read_records(
    images: list[object], vocabulary: Vocabulary, folder: str, on_problem: OnProblem
) -> list[ImageRecord]:
    records = []
    seen = set()
    for position, image in enumerate(progress(images, "Reading annotations", len(images), "image")):
        place = f"image record {position}"
        try:
            image_id = parsing.image_id(parsing.required(image, "img_fn"))
            place = f"image {image_id}"
            record = _read_record(image_id, image, folder)
            causes = record_problems(record, vocabulary, geometry=False)
            if len(record.relations):
                if image_id in seen:
                    causes.append("the id is given twice")
                seen.add(image_id)
        except InputError as error:
            causes = [str(error)]
        for cause in causes:
            on_problem(Problem(place, cause))
        if not causes:
            records.append(record)
    return records


def _read_record(image_id: str, image: object, folder: str) -> ImageRecord:
    [[width, height]] = parsing.whole_numbers([parsing.required(image, "img_size")], "img_size", 2).tolist()
    boxes = parsing.corners(parsing.required(image, "bbox"), "bbox")
    labels = parsing.whole_numbers(parsing.required(image, "det_labels"), "det_labels") + 1
    triplets = parsing.required(image, "rel") if len(boxes) else []
    relations = parsing.whole_numbers(triplets, "rel", 3)
    relations[:, 2] += 1  # the file's labels and predicates count from 0
    return ImageRecord(image_id, width, height, boxes, labels, relations, f"{folder}/{image_id}.jpg", View.STORED)
