"""COCO JSON with `rel_annotations` and `rel_categories`. Relations point to boxes by their annotation ids."""

from pathlib import Path
from typing import Any, TypeVar

from maskrcnn_benchmark.data.convert.drafts import Draft, Drafts
from maskrcnn_benchmark.data.convert.sizes import size_in
from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.files import read_json
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

T = TypeVar("T")


def read_coco(path: Path) -> Drafts:
    content = read_json(path)
    with blame(path):
        classes, predicates = (_names(content, key) for key in ("categories", "rel_categories"))
        vocabulary = Vocabulary.from_lists(list(classes.values()), list(predicates.values()))
        label_of, predicate_of = ({key: n for n, key in enumerate(own, 1)} for own in (classes, predicates))
        drafts = {}
        for image_id, image in _by_id(content, "images").items():
            with blame(f"image {image_id}"):
                size = size_in(image) if image.get("width") or image.get("height") else None
                drafts[image_id] = Draft(image_id, str(image.get("file_name") or image_id), size)
        for box_id, annotation in _by_id(content, "annotations").items():
            with blame(f"annotation {box_id}"):
                [(x, y, width, height)] = parsing.numbers([parsing.required(annotation, "bbox")], "bbox", 4).tolist()
                label = _pointed(annotation, "category_id", label_of, "in 'categories'")
                _pointed(annotation, "image_id", drafts, "in 'images'").row_of(
                    box_id, (x, y, x + width, y + height), label
                )
        for position, relation in enumerate(_listed(content, "rel_annotations")):
            with blame(f"relation {position}"):
                draft = _pointed(relation, "image_id", drafts, "in 'images'")
                where = f"an annotation of image {draft.id}"
                subject, object_ = (_pointed(relation, key, draft.rows, where) for key in ("subject_id", "object_id"))
                predicate = _pointed(relation, "predicate_id", predicate_of, "in 'rel_categories'")
                draft.relations.append((subject, object_, predicate))
    return Drafts(vocabulary, list(drafts.values()))


def _listed(content: Any, key: str) -> list[Any]:
    if not isinstance(entries := parsing.required(content, key), list):
        raise InputError(f"{key!r} must be a list")
    return entries


def _by_id(content: Any, key: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in _listed(content, key):
        with blame(repr(key)):
            if found.setdefault(own := parsing.image_id(parsing.required(entry, "id")), entry) is not entry:
                raise InputError(f"the id {own} is given twice")
    return found


def _names(content: Any, key: str) -> dict[str, str]:
    entries = _by_id(content, key)
    with blame(f"an entry of {key!r}"):
        names = {own: parsing.required(entry, "name") for own, entry in entries.items()}
    return {own: name for own, name in names.items() if str(name).casefold() != "__background__"}


def _pointed(entry: Any, key: str, table: dict[Any, T], where: str) -> T:
    own = parsing.image_id(parsing.required(entry, key))
    if own not in table:
        raise InputError(f"its {key} {own} is not {where}")
    return table[own]
