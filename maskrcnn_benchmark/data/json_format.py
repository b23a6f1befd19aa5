"""Our own data set format: one JSON file per split."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.files import read_json, write_text
from maskrcnn_benchmark.structures.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def _refuse(problem: str) -> None:
    raise InputError(problem)


def read_json_split(path: Path, on_problem: Callable[[str], None] = _refuse) -> Split:
    """If `on_problem` returns, the image that has the problem is left out."""
    content = read_json(path)
    with blame(path):
        vocabulary = Vocabulary.from_lists(
            parsing.required(content, "object_classes"), parsing.required(content, "predicate_classes")
        )
        images = parsing.required(content, "images")
        if not isinstance(images, list):
            raise InputError("'images' must be a list")
        folder, records, seen = str(path.absolute().parent), [], set()
        for position, image in enumerate(images):
            place = f"image record {position}"
            try:
                image_id = parsing.image_id(parsing.required(image, "id"))
                place, is_repeat = f"image {image_id}", image_id in seen
                seen.add(image_id)
                record = _read_record(image_id, image, folder)
                problems = ["the id is given twice"] * is_repeat + record_problems(record, vocabulary)
            except InputError as error:
                problems = [str(error)]
            for problem in problems:
                on_problem(f"{place}: {problem}")
            records += [] if problems else [record]
        if images and not records:
            raise InputError("has no image without a problem")
        return split_of(str(path), vocabulary, records)


def write_json_split(path: Path, vocabulary: Vocabulary, records: Iterable[ImageRecord]) -> None:
    """One image a line. Files are named relative to `path`, so that the two can move together."""

    def line(record: ImageRecord) -> str:
        fields: dict[str, Any] = {"id": record.id, "width": record.width, "height": record.height}
        if record.file:
            file = Path(record.file).parent.resolve() / Path(record.file).name
            fields["file"] = Path(os.path.relpath(file, path.resolve().parent)).as_posix()
        fields["boxes"] = [[float(str(value)) for value in box] for box in record.boxes]  # float32's shortest digits
        fields |= {"labels": record.labels.tolist(), "relations": record.relations.tolist()}
        return json.dumps(fields, ensure_ascii=False)

    opening = json.dumps(vocabulary.as_json(), ensure_ascii=False)[:-1]
    write_text(path, f'{opening}, "images": [\n' + ",\n".join(map(line, records)) + "\n]}\n")


def split_of(name: str, vocabulary: Vocabulary, records: list[ImageRecord]) -> Split:
    if not records:
        raise InputError("has no images")
    [(image_id, count)] = Counter(record.id for record in records).most_common(1)
    if count > 1:
        raise InputError(f"the image id {image_id} is given {count} times")
    return Split.of(name, vocabulary, records)


def check_record(record: ImageRecord, vocabulary: Vocabulary) -> None:
    """What must hold in every format."""
    for problem in record_problems(record, vocabulary, geometry=False):
        _refuse(problem)


def record_problems(record: ImageRecord, vocabulary: Vocabulary, geometry: bool = True) -> list[str]:
    """The first of each kind. `geometry` also looks for boxes in another convention."""
    problems = []
    if min(record.size) < 1 or record.width * record.height > MAX_IMAGE_PIXELS:
        problems.append(f"its size is {record.width}x{record.height}; the limits are 1 to {MAX_IMAGE_PIXELS:,} pixels")
    checks: list[Callable[[], None]] = [
        lambda: parsing.check_box_count(len(record.boxes)),
        lambda: parsing.check_labels(record.labels, len(vocabulary.objects), "label"),
        lambda: parsing.check_box_rows(record.relations[:, :2], len(record.boxes), "relation"),
        lambda: parsing.check_labels(record.relations[:, 2], len(vocabulary.predicates), "predicate"),
        *[lambda: parsing.check_boxes(record.boxes, *record.size)] * (geometry and not problems),
    ]
    for check in checks:
        try:
            check()
        except InputError as error:
            problems.append(str(error))
    if len(record.labels) != len(record.boxes):
        problems.append(f"has {len(record.boxes)} boxes but {len(record.labels)} labels")
    return list(dict.fromkeys(problems))


def _read_record(image_id: str, image: dict[str, Any], folder: str) -> ImageRecord:
    parsing.refuse_misspelt(image, ("boxes", "labels", "relations"))
    size = [parsing.required(image, "width"), parsing.required(image, "height")]
    width, height = parsing.whole_numbers(size, "width and height").tolist()
    file = image.get("file") or ""
    if not isinstance(file, str):
        raise InputError(f"'file' must be a path, not {file!r}")
    return ImageRecord(
        id=image_id,
        width=width,
        height=height,
        boxes=parsing.numbers(image.get("boxes", []), "boxes", 4).astype(np.float32),
        labels=parsing.whole_numbers(image.get("labels", []), "labels"),
        relations=parsing.whole_numbers(image.get("relations", []), "relations", 3),
        file=file and os.path.join(folder, file.replace("\\", "/")),
    )
