"""Our own data set format: one JSON file per split."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.common.files import open_text, read_json, write_text
from maskrcnn_benchmark.data.readers.images import read_header
from maskrcnn_benchmark.data.readers.label_names import Numbering, numbers_among
from maskrcnn_benchmark.data.readers.problems import OnProblem, checked_records, refuse, split_of
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, check_not_shifted, is_background

logger = logging.getLogger(__name__)

_ANNOTATIONS = ("boxes", "labels", "relations")
_SLOW_TO_PARSE = 20_000_000  # bytes
# How `write_json_split` begins a file. People indent, and do not give whole pixels a decimal point.
_OUR_LAYOUT = re.compile(r'\{"object_classes": .*"images": \[\n\{"id": ".*", "width": .*"boxes": \[(\]|\[-?\d+\.\d)')


def read_json_split(path: Path, on_problem: OnProblem = refuse) -> Split:
    content = read_annotations(path)
    split = split_from_json(content, path, on_problem)
    check_lists(content, path)
    return split


def check_lists(content: dict[str, Any], path: Path) -> None:
    """Refuse a user's lists that start with a background. Labels that are names cannot be shifted by one."""
    images = content["images"]
    for key, labels in (("object_classes", _entries(images, "labels")), ("predicate_classes", _predicates(images))):
        names = content.get(key) or []
        if names and is_background(names[0]) and not _is_converted(path):
            with blame(path):
                check_not_shifted(names, numbers_among(labels, len(names)), key.replace("_", " "))


def _is_converted(path: Path) -> bool:
    """Whether `write_json_split` wrote it. Its lists are right, even if a real class "background" comes first."""
    with open_text(path) as file:
        return _OUR_LAYOUT.match(file.readline() + file.readline()) is not None


def read_annotations(path: Path) -> Any:
    """Read a JSON file. Parsing cannot show a progress bar, so a large file is announced."""
    if os.path.isfile(path) and path.stat().st_size > _SLOW_TO_PARSE:
        logger.info(f"Reading {path}")
    return read_json(path)


def split_from_json(content: Any, path: Path, on_problem: OnProblem = refuse, *, measure: bool = False) -> Split:
    """The split in the parsed `content` of the file at `path`.

    With `measure`, an image that has neither width nor height takes those of its file.
    """
    with blame(path):
        images = parsing.required_list(content, "images")
        if "annotations" in content and "categories" in content and "object_classes" not in content:
            raise InputError("is in COCO's format; `sgg convert coco` turns it into ours")
        objects = Numbering.of(content, "object_classes", _entries(images, "labels"))
        predicates = Numbering.of(content, "predicate_classes", _predicates(images))
        vocabulary = Vocabulary(objects.names, predicates.names)
        reader = _RecordReader(objects, predicates, str(path.absolute().parent), _view(content), measure)

        records = checked_records(images, "id", reader.read, vocabulary, on_problem, is_benchmark=False)
        if images and not records:
            raise InputError("has no image without a problem")
        return replace(
            split_of(str(path), vocabulary, records),
            lists_objects=objects.is_listed,
            lists_predicates=predicates.is_listed,
            category_ids=_category_ids(content, objects),
        )


def mask_fields_in(content: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """By id, the fields that only scoring on masks reads. A split goes without them, and so does not check them."""
    found: dict[str, dict[str, Any]] = {}
    for image in content["images"]:
        if isinstance(image, dict) and "masks" in image:
            with suppress(InputError):  # reading the split reports a faulty id
                fields = {key: image[key] for key in ("masks", "repeated_relations") if key in image}
                found.setdefault(parsing.image_id(image.get("id")), fields)
    return found


def write_json_split(
    path: Path,
    vocabulary: Vocabulary,
    records: Sequence[ImageRecord],
    category_ids: Mapping[str, int] | None = None,
    mask_fields: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Write a split, one image a line. Files are named relative to `path`, so the two can move together."""
    opening: dict[str, Any] = dict(vocabulary.as_json())
    if category_ids:
        opening["category_ids"] = [category_ids[name] for name in vocabulary.objects]
    folder = path.resolve().parent
    images = ({**_fields(record, folder), **(mask_fields or {}).get(record.id, {})} for record in records)
    lines = ",\n".join(json.dumps(image, ensure_ascii=False) for image in images)
    unclosed_opening = json.dumps(opening, ensure_ascii=False).removesuffix("}")
    write_text(path, f'{unclosed_opening}, "images": [\n{lines}\n]}}\n')


def _fields(record: ImageRecord, folder: Path) -> dict[str, Any]:
    fields: dict[str, Any] = {"id": record.id, "width": record.width, "height": record.height}
    if record.file:
        file = Path(record.file).parent.resolve() / Path(record.file).name
        fields["file"] = Path(os.path.relpath(file, folder)).as_posix()
    if record.annotated_as:
        fields["annotated_as"] = record.annotated_as.value
    fields["boxes"] = [[float(str(value)) for value in box] for box in record.boxes]  # float32's shortest digits
    return fields | {"labels": record.labels.tolist(), "relations": record.relations.tolist()}


@dataclass(frozen=True)
class _RecordReader:
    """Reads the entries of one file's "images"."""

    objects: Numbering
    predicates: Numbering
    folder: str  # where the images' relative paths start
    view: View  # of the whole file
    measure: bool  # take a missing size from the image's file

    def read(self, image_id: str, image: dict[str, Any]) -> ImageRecord:
        refuse_misspelt(image)
        file = parsing.file_path(image.get("file"), "file")
        if file:
            file = os.path.join(self.folder, file)
        view = _view(image) or self.view
        if self.measure and file and image.get("width") is None and image.get("height") is None:
            header = read_header(file)
            width, height = header.size_in(header.view_for(view))
        else:
            size = [parsing.required(image, "width"), parsing.required(image, "height")]
            width, height = parsing.whole_numbers(size, "width and height").tolist()
        labels = self.objects.numbers(_optional_list(image, "labels"))
        relations = [self._numbered(row) for row in _optional_list(image, "relations")]
        return ImageRecord(
            id=image_id,
            width=width,
            height=height,
            boxes=parsing.corners(_optional_list(image, "boxes"), "boxes"),
            labels=parsing.whole_numbers(labels, "labels"),
            relations=parsing.whole_numbers(relations, "relations", 3),
            file=file,
            annotated_as=view,
        )

    def _numbered(self, relation: Any) -> Any:
        """The relation with its predicate as a number. One of another form is left for `whole_numbers`."""
        if not isinstance(relation, list) or len(relation) != 3:
            return relation
        subject, object_, predicate = relation
        if isinstance(object_, str) and not object_.strip()[:1].isdigit():
            raise InputError(f"a relation is [subject, object, predicate], with two positions in 'boxes': {relation}")
        if isinstance(predicate, int) and self.predicates.is_listed:
            return relation
        return [subject, object_, *self.predicates.numbers([predicate])]


def refuse_misspelt(image: dict[str, Any], fields: tuple[str, ...] = _ANNOTATIONS) -> None:
    """Refuse a field that looks like one of `fields` misspelt, which would otherwise read as absent.

    Both its name and its content must suggest it.
    """
    for field in fields:
        if field in image:
            continue
        for key, value in image.items():
            if key in _ANNOTATIONS or not _could_be(field, key, value, image):
                continue
            if hint := suggestion(key, [field]):
                raise InputError(f"has an unknown field {key!r}.{hint}")


def _could_be(field: str, key: str, value: Any, image: dict[str, Any]) -> bool:
    """Whether `value`, found under the unknown `key`, has the form of `field`."""
    if not isinstance(value, list) or not value:
        return False
    if field == "boxes":
        return isinstance(value[0], list) and len(value[0]) == 4
    if not image.get("boxes"):
        return False
    if field == "labels":
        return not isinstance(value[0], list | dict)
    return "rel" in key.casefold() or (isinstance(value[0], list) and len(value[0]) == 3)


def _optional_list(image: dict[str, Any], key: str) -> list[Any]:
    return [] if image.get(key) is None else parsing.required_list(image, key)


def _entries(images: list[Any], key: str) -> Iterator[Any]:
    """The entries of every image's list. An image that has none is judged when its record is read."""
    for image in images:
        if isinstance(image, dict) and isinstance(image.get(key), list):
            yield from image[key]


def _predicates(images: list[Any]) -> Iterator[Any]:
    return (row[2] for row in _entries(images, "relations") if isinstance(row, list) and len(row) == 3)


def _view(fields: dict[str, Any]) -> View:
    value = fields.get("annotated_as")
    if value is None:
        return View.UNSTATED
    try:
        return View(str(value).strip().lower())
    except ValueError:
        raise InputError(f"""'annotated_as' must be "shown" or "stored", not {repr(value)[:40]}""") from None


def _category_ids(content: dict[str, Any], objects: Numbering) -> dict[str, int]:
    if content.get("category_ids") is None:
        return {}
    ids = parsing.whole_numbers(content["category_ids"], "category_ids").tolist()
    if not objects.is_listed or not len(ids) == len(set(ids)) == len(objects.names):
        raise InputError("'category_ids' must give a different id to each name in 'object_classes'")
    return dict(zip(objects.names, ids, strict=True))
