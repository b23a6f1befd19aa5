"""The benchmarks whose annotations are JSON: GQA-200, PSG, and Open Images in PySGG's layout."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.data.image_checks import stored_sizes
from maskrcnn_benchmark.data.readers.json_format import read_annotations
from maskrcnn_benchmark.data.readers.problems import OnProblem, Problem, checked_records, split_of
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Protocol, Ragged, Split, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, check_not_shifted, is_background

logger = logging.getLogger(__name__)

T = TypeVar("T")
VALIDATION_IMAGES = 5000  # by default, of a benchmark that has none of its own
_GQA_LISTS = ("filenames_all", "img_info_all", "gt_boxes_all", "gt_classes_all", "relationships_all")
_CORNERS = 0  # a `bbox_mode` of PSG


@dataclass(frozen=True)
class Annotations:
    """A benchmark's file. Its boxes are not yet clipped, and each `file` is relative to the folder of images."""

    vocabulary: Vocabulary
    records: list[ImageRecord]
    test_ids: frozenset[str] = frozenset()  # if it holds training and test images together
    passed_over: dict[str, int] = field(default_factory=dict)  # what the benchmark leaves out: how many, by kind


def part_of_training(images: list[T], part: str, num_val: int) -> list[T]:
    """The "val" part is the first `num_val` of the training images, and "train" the others."""
    if num_val >= len(images):
        logger.warning(f"Only {len(images):,} images for training and validation: a fifth validate, not {num_val:,}")
        num_val = max(1, len(images) // 5)
    return images[:num_val] if part == "val" else images[num_val:]


def clipped(record: ImageRecord) -> ImageRecord:
    return replace(record, boxes=box_ops.clip(record.boxes, *record.size))


def benchmark_split(
    name: str, vocabulary: Vocabulary, records: list[ImageRecord], image_folder: Path, opens_images: bool
) -> Split:
    """The split of these records. If the job `opens_images`, a file's own size goes before the recorded one."""
    folder = image_folder.absolute()
    files = [f"{folder}/{record.file}" for record in records]
    sizes = stored_sizes(name, files) if opens_images else {}
    located = []
    for record, file in zip(records, files, strict=True):
        width, height = sizes.get(file, record.size)
        located.append(clipped(replace(record, width=width, height=height, file=file, annotated_as=View.STORED)))
    return replace(split_of(name, vocabulary, located), sizes_are_trusted=len(sizes) == len(files))


def _check_lists_not_shifted(vocabulary: Vocabulary, records: list[ImageRecord]) -> None:
    """For a format whose numbers are positions in its lists of names."""
    labels = {label for record in records for label in record.labels.tolist()}
    predicates = {predicate for record in records for predicate in record.relations[:, 2].tolist()}
    check_not_shifted(vocabulary.objects, labels, "object classes")
    check_not_shifted(vocabulary.predicates, predicates, "predicate classes")


def read_gqa(path: Path, names_file: Path, on_problem: OnProblem) -> Annotations:
    """One split of GQA-200, as Dong et al. (2022) published it: a file of parallel lists.

    Details:
        - Give one split's file. `GQA_200_ID_Info.json` must lie beside it, unless `--classes` names that file.
        - As in the benchmark, an image whose boxes are all zeros is left out, and repeated relations are kept.
    """
    names = read_json(names_file)
    with blame(names_file):
        vocabulary = Vocabulary.from_lists(_gqa_names(names, "ind_to_classes"), _gqa_names(names, "ind_to_predicates"))
    content = read_annotations(path)
    with blame(path):
        lists = {key: parsing.required_list(content, key) for key in _GQA_LISTS}
        if len({len(entries) for entries in lists.values()}) > 1:
            lengths = ", ".join(f"{key} {len(entries):,}" for key, entries in lists.items())
            raise InputError(f"its lists must have an entry for each image, and their lengths are {lengths}")
        images = [dict(zip(lists, fields, strict=True)) for fields in zip(*lists.values(), strict=True)]
        records = checked_records(images, "filenames_all", _gqa_record, vocabulary, on_problem)
    kept = [record for record in records if record.boxes.any()]
    return Annotations(vocabulary, kept, passed_over={"images whose boxes are all zeros": len(records) - len(kept)})


def _gqa_names(content: Any, key: str) -> list[Any]:
    names = parsing.required_list(content, key)
    if names and names[0] and not is_background(names[0]):
        raise InputError(f"{key!r} must start with the background, as '__background__', and not with {names[0]!r}")
    return names[1:]


def _gqa_record(_: str, image: dict[str, Any]) -> ImageRecord:
    name, size, boxes, labels, relations = image.values()
    file = parsing.file_path(name, "filenames_all")
    return ImageRecord(
        id=parsing.image_id(PurePosixPath(file).stem),
        width=parsing.whole_number(parsing.required(size, "width"), "width"),
        height=parsing.whole_number(parsing.required(size, "height"), "height"),
        boxes=parsing.corners(boxes, "gt_boxes_all"),
        labels=parsing.whole_numbers(labels, "gt_classes_all"),
        relations=parsing.whole_numbers(relations, "relationships_all", 3),
        file=file,
    )


def read_psg(path: Path, on_problem: OnProblem) -> Annotations:
    """PSG (Yang et al., 2022), by its boxes. Its masks are not read. In its file, everything counts from 0.

    As in the benchmark, images without relations are left out, and a relation that is repeated counts once.
    """
    content = read_annotations(path)
    with blame(path):
        objects = parsing.required_list(content, "thing_classes") + parsing.required_list(content, "stuff_classes")
        vocabulary = Vocabulary.from_lists(objects, parsing.required_list(content, "predicate_classes"))
        test_ids = frozenset(parsing.image_id(each) for each in parsing.required_list(content, "test_image_ids"))
        images = parsing.required_list(content, "data")
        records = checked_records(images, "image_id", _psg_record, vocabulary, on_problem)
        _check_lists_not_shifted(vocabulary, records)
    kept = [record for record in records if len(record.relations)]
    return Annotations(vocabulary, kept, test_ids, {"images without relations": len(records) - len(kept)})


def psg_part(records: list[ImageRecord], test_ids: frozenset[str], part: str, num_val: int) -> list[ImageRecord]:
    """The images of "train", "val" or "test"."""
    if part == "test":
        return [record for record in records if record.id in test_ids]
    return part_of_training([record for record in records if record.id not in test_ids], part, num_val)


def _psg_record(image_id: str, image: Any) -> ImageRecord:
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
        id=image_id,
        width=parsing.whole_number(parsing.required(image, "width"), "width"),
        height=parsing.whole_number(parsing.required(image, "height"), "height"),
        boxes=boxes,
        labels=parsing.whole_numbers(classes, "category_id") + 1,
        relations=relations[np.sort(first_rows)],
        file=parsing.file_path(parsing.required(image, "file_name"), "file_name"),
    )


def read_open_images(name: str, path: Path, names_file: Path, image_folder: Path, on_problem: OnProblem) -> Split:
    """One split of Open Images V4 or V6. As in the benchmark, images without relations are left out."""
    names = read_json(names_file)
    with blame(names_file):
        objects = _numbered_apart(parsing.required(names, "obj"))
        vocabulary = Vocabulary.from_lists(objects, parsing.required(names, "rel"))
    images = read_annotations(path)
    with blame(path):
        if not isinstance(images, list):
            raise InputError("must be a list of image records")
        records = checked_records(images, "img_fn", _open_images_record, vocabulary, on_problem)
        if left_out := sum(not len(record.relations) for record in records):
            logger.info(f"{name}: the benchmark leaves out {left_out:,} images without relations")
        kept: dict[str, ImageRecord] = {}
        for record in records:
            if len(record.relations) and kept.setdefault(record.id, record) is not record:
                on_problem(Problem(f"image {record.id}", "the id is given twice"))
        split = benchmark_split(name, vocabulary, list(kept.values()), image_folder, opens_images=False)
    with blame(names_file):
        _check_lists_not_shifted(vocabulary, records)
    stored = Ragged.of([record.boxes for record in kept.values()])
    return replace(split, protocol=Protocol.OPEN_IMAGES, stored_boxes=stored, sizes_are_trusted=True)


def _numbered_apart(names: object) -> object:
    """The names, with its label after each repeat. Two of Open Images' codes can have the same name."""
    if not isinstance(names, list):
        return names
    return [name if name not in names[:row] else f"{name} ({row + 1})" for row, name in enumerate(names)]


def _open_images_record(image_id: str, image: Any) -> ImageRecord:
    [[width, height]] = parsing.whole_numbers([parsing.required(image, "img_size")], "img_size", 2).tolist()
    boxes = parsing.corners(parsing.required(image, "bbox"), "bbox")
    labels = parsing.whole_numbers(parsing.required(image, "det_labels"), "det_labels") + 1
    triplets = parsing.required(image, "rel") if len(boxes) else []
    relations = parsing.whole_numbers(triplets, "rel", 3)
    relations[:, 2] += 1  # the file's labels and predicates count from 0
    return ImageRecord(image_id, width, height, boxes, labels, relations, f"{image_id}.jpg")
