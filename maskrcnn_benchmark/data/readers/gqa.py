"""GQA-200, as Dong et al. (2022) published it: a file of names, and for each split a file of parallel lists."""

from pathlib import Path, PurePosixPath
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.readers.benchmarks import Annotations
from maskrcnn_benchmark.data.readers.json_format import read_annotations
from maskrcnn_benchmark.data.readers.problems import OnProblem, checked_record
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, is_background

NAMES_FILE = "GQA_200_ID_Info.json"
_LISTS = ("filenames_all", "img_info_all", "gt_boxes_all", "gt_classes_all", "relationships_all")


def gqa_file(folder: Path, part: str) -> Path:
    return folder / ("GQA_200_Test.json" if part == "test" else "GQA_200_Train.json")


def read_gqa(path: Path, names_file: Path, on_problem: OnProblem) -> Annotations:
    """As in the benchmark, an image whose boxes are all zeros is left out. Repeated relations are kept."""
    names = read_json(names_file)
    with blame(names_file):
        vocabulary = Vocabulary.from_lists(_names(names, "ind_to_classes"), _names(names, "ind_to_predicates"))
    content = read_annotations(path)
    records = []
    with blame(path):
        lists = [parsing.required_list(content, key) for key in _LISTS]
        if len({len(entries) for entries in lists}) > 1:
            lengths = ", ".join(f"{key} {len(entries):,}" for key, entries in zip(_LISTS, lists, strict=True))
            raise InputError(f"its lists must have an entry for each image, and their lengths are {lengths}")
        for fields in progress(zip(*lists, strict=True), "Reading annotations", len(lists[0]), "image"):
            record = checked_record(f"image {fields[0]}", _record, fields, vocabulary, on_problem)
            if record is not None:
                records.append(record)
    kept = [record for record in records if record.boxes.any()]
    return Annotations(vocabulary, kept, passed_over={"images whose boxes are all zeros": len(records) - len(kept)})


def _names(content: Any, key: str) -> list[Any]:
    names = parsing.required_list(content, key)
    if names and names[0] and not is_background(names[0]):
        raise InputError(f"{key!r} must start with the background, as '__background__', and not with {names[0]!r}")
    return names[1:]


def _record(fields: tuple[Any, ...]) -> ImageRecord:
    name, size, boxes, labels, relations = fields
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
