"""COCO JSON. Its relations are in `rel_annotations`, or in a file of their own as RelTR keeps them.

Details:
    - The predicates are listed in `rel_categories`, each with an `id` and a `name`.
    - The relations are listed in `rel_annotations`. Each has `image_id`, `subject_id`, `object_id` and `predicate_id`.
      The subject and the object are ids of `annotations`.
    - For a plain COCO file, `--predicates` may name RelTR's `rel.json`. Without any relations, the result can train
      only a detector.
    - Class ids that do not run from 1 are renumbered. The output's `category_ids` keeps the old ids, so a detections
      file can still use them.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, first_few, printable
from maskrcnn_benchmark.common.faults import PredicatePastEnd, PredicateZero
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft, plain_names, without_background
from maskrcnn_benchmark.data.convert.sizes import size_in
from maskrcnn_benchmark.data.readers.json_format import read_annotations
from maskrcnn_benchmark.data.readers.problems import Problem
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, check_not_shifted

T = TypeVar("T")


def read_coco(path: Path, relations_file: Path | None) -> Conversion:
    """Read a COCO file, with its own relations or those in `relations_file`."""
    content = read_annotations(path)
    remarks: list[str] = []
    strays: list[Problem] = []
    passed_over: dict[str, int] = {}
    with blame(path):
        class_names = _classes(content, remarks)
        objects = plain_names(class_names.values(), "categories")
        drafts = _read_images(content, strays)
        _read_boxes(content, drafts, _labels(class_names), strays)

    predicates: tuple[str, ...] = ()
    if "rel_annotations" in content:
        with blame(path):
            if relations_file:
                raise InputError("has its own 'rel_annotations', so it takes no --predicates")
            predicate_names = _names(
                content, "rel_categories", _used(content, "rel_annotations", "predicate_id"), remarks
            )
            predicates = plain_names(predicate_names.values(), "predicate classes")
            _read_relations(content, drafts, _labels(predicate_names), strays)
        remarks += _renumbering(predicate_names, "predicates")
    elif relations_file:
        if strays:
            raise InputError(f"{relations_file}: counts each image's annotations, so all must be readable: {strays[0]}")
        predicates = _read_relations_file(relations_file, path.stem, drafts, remarks, passed_over)
    elif similar := [key for key in content if key.casefold().startswith("rel")]:
        raise InputError(f"{path}: has {similar[0]!r}, but no 'rel_annotations'")
    elif path.with_name("rel.json").exists():
        raise InputError(f"{path}: has no 'rel_annotations'; if they are in rel.json, name that with --predicates")
    else:
        remarks.append("It has no 'rel_annotations', so it suits only a detector.")

    category_ids = {}
    if renumbering := _renumbering(class_names, "classes"):
        remarks += renumbering
        if all(key.removeprefix("-").isdecimal() for key in class_names):
            category_ids = {name: int(old_id) for name, old_id in zip(objects, class_names, strict=True)}
            remarks.append("'category_ids' keeps the old ids, so a detections file may go on using them.")
    vocabulary = Vocabulary(objects, predicates)
    return Conversion(
        vocabulary,
        list(drafts.values()),
        remarks=remarks,
        passed_over=passed_over,
        faulty=strays,
        category_ids=category_ids,
    )


def _used(content: Any, key: str, field: str) -> set[str]:
    """The ids that the entries of the list `key` have as `field`. A faulty entry is judged with its image."""
    used = set()
    for entry in parsing.required_list(content, key):
        with suppress(InputError):
            used.add(_id(entry, field))
    return used


def _names(content: Any, key: str, used: set[str], remarks: list[str]) -> dict[str, str]:
    """The names in the list `key` by id, without the background, in the order of their new labels."""
    names = {}
    for entry in parsing.required_list(content, key):
        with blame(f"an entry of {key!r}"):
            entry_id = _id(entry, "id")
            name = parsing.required(entry, "name")
            if entry_id in names:
                raise InputError(f"the id {entry_id} is given twice")
            names[entry_id] = name
    # No real class has this name, so an image that uses it has a fault.
    used = used - {entry_id for entry_id, name in names.items() if str(name).casefold() == "__background__"}
    return _in_order(without_background(names, used, remarks))


def _in_order(names: dict[str, str]) -> dict[str, str]:
    """Sort ids that run from 1 without a gap, so that they stay the labels. Others keep the file's order."""
    counted = [str(label) for label in range(1, len(names) + 1)]
    if names.keys() != set(counted):
        return names
    return {entry_id: names[entry_id] for entry_id in counted}


def _classes(content: Any, remarks: list[str]) -> dict[str, str]:
    """The object classes by id.

    Roboflow lists the parent of all classes as category 0. It is no class unless a box has it.
    """
    used = _used(content, "annotations", "category_id")
    names = _names(content, "categories", used, remarks)
    is_parent = "0" in names and any(entry.get("supercategory") == names["0"] for entry in content["categories"])
    if not is_parent or len(names) == 1:
        return names
    others = [entry for entry in content["categories"] if _id(entry, "id") != "0"]
    if "0" in used or not all(entry.get("supercategory") == names["0"] for entry in others):
        return names
    parent = names.pop("0")
    remarks.append(f"Category 0, {parent!r}, is only the parent of the others, and is dropped.")
    return _in_order(names)


def _labels(names: dict[str, str]) -> dict[str, int]:
    return {entry_id: label for label, entry_id in enumerate(names, 1)}


def _renumbering(names: dict[str, str], kind: str) -> list[str]:
    """A remark, if any id is not its label."""
    moved = [f"{names[old]} {old} -> {label}" for old, label in _labels(names).items() if old != str(label)]
    return [f"The {kind} are renumbered to count from 1: {first_few(moved)}."] if moved else []


def _read_images(content: Any, strays: list[Problem]) -> dict[str, Draft]:
    drafts: dict[str, Draft] = {}
    for position, image in enumerate(parsing.required_list(content, "images")):
        try:
            image_id = _id(image, "id")
        except InputError as error:
            strays.append(Problem(f"image record {position}", str(error)))
            continue
        is_repeat = image_id in drafts
        draft = drafts.setdefault(image_id, Draft(image_id, image_id))
        with draft.noting_faults():
            if is_repeat:
                raise InputError(f"the id {image_id} is given twice")
            draft.name = parsing.file_path(str(image.get("file_name") or image_id), "file_name")
            if image.get("width") or image.get("height"):
                draft.size = size_in(image)
    return drafts


def _with_images(
    content: Any, key: str, drafts: dict[str, Draft], strays: list[Problem]
) -> Iterator[tuple[int, Any, Draft]]:
    """Each entry of a list, with its position and its image."""
    entries = parsing.required_list(content, key)
    for position, entry in enumerate(progress(entries, f"Reading {key}", len(entries), "record")):
        try:
            image_id = _id(entry, "image_id")
        except InputError as error:
            strays.append(Problem(f"record {position} of {key!r}", str(error)))
            continue
        if image_id not in drafts:
            drafts[image_id] = Draft(image_id, image_id, fault=InputError(f"is in {key!r}, but not in 'images'"))
        yield position, entry, drafts[image_id]


def _read_boxes(content: Any, drafts: dict[str, Draft], label_of: dict[str, int], strays: list[Problem]) -> None:
    for position, annotation, draft in _with_images(content, "annotations", drafts, strays):
        shown_id = annotation.get("id", f"record {position}")
        with draft.noting_faults(f"annotation {shown_id}"):
            box_id = _id(annotation, "id") if "id" in annotation else position
            if box_id in draft.rows:
                raise InputError(f"the id {box_id} is given twice")
            [(x, y, width, height)] = parsing.numbers([parsing.required(annotation, "bbox")], "bbox", 4).tolist()
            label = _pointed(annotation, "category_id", label_of, "in 'categories'")
            draft.row_of(box_id, (x, y, x + width, y + height), label)


def _read_relations(content: Any, drafts: dict[str, Draft], label_of: dict[str, int], strays: list[Problem]) -> None:
    for position, relation, draft in _with_images(content, "rel_annotations", drafts, strays):
        with draft.noting_faults(f"relation {position}"):
            where = f"an annotation of image {draft.id}"
            subject = _pointed(relation, "subject_id", draft.rows, where)
            object_ = _pointed(relation, "object_id", draft.rows, where)
            predicate = _pointed(relation, "predicate_id", label_of, "in 'rel_categories'")
            draft.relations.append((subject, object_, predicate))


def _read_relations_file(
    path: Path, split_name: str, drafts: dict[str, Draft], remarks: list[str], passed_over: dict[str, int]
) -> tuple[str, ...]:
    """Add RelTR's relations to the drafts, and return the names of the predicates.

    The file has triplets by split and image id: two positions among the image's annotations, and one in
    `rel_categories`.
    """
    content = read_annotations(path)
    with blame(path):
        listed = parsing.required_list(content, "rel_categories")
        triplets_of = _section(content, split_name, drafts)
    triplets = {}
    for image_id, draft in drafts.items():
        with draft.noting_faults(str(path)):
            triplets[image_id] = parsing.whole_numbers(triplets_of.get(image_id, []), "triplets", 3).tolist()
    used = {position for rows in triplets.values() for _, _, position in rows}
    with blame(path):
        check_not_shifted(listed, {position + 1 for position in used}, "predicate classes")
        used -= {position for position, name in enumerate(listed) if name == "__background__"}
        kept = without_background(dict(enumerate(listed)), used, remarks)
        predicates = plain_names(kept.values(), "predicate classes")
    names = {str(position): name for position, name in kept.items()}
    label_of = _labels(names)
    for image_id, rows in triplets.items():
        with drafts[image_id].noting_faults(str(path)):
            for subject, object_, position in rows:
                drafts[image_id].relations.append((subject, object_, _predicate_at(position, label_of)))
    if others := [image_id for image_id in triplets_of if image_id not in drafts]:
        passed_over[f"images that only {path.name} has"] = len(others)
        remarks.append(f"{path} also has {len(others):,} images that are not in the COCO file: {first_few(others)}.")
    remarks += _renumbering(names, "predicates")
    return predicates


def _predicate_at(position: int, label_of: dict[str, int]) -> int:
    """The label of the predicate at this position of `rel_categories`."""
    if str(position) in label_of:
        return label_of[str(position)]
    message = f"predicate {position} is not the position of a name in 'rel_categories'"
    if position == 0:
        raise PredicateZero(message)
    if position == len(label_of):
        raise PredicatePastEnd(message)
    raise InputError(message)


def _section(content: dict[str, Any], split_name: str, drafts: dict[str, Draft]) -> dict[str, Any]:
    """The triplets by image id of the split that the COCO file is named after, or else of all that have its images."""
    sections = {}
    for name, section in content.items():
        if isinstance(section, dict):
            sections[name] = {printable(image_id): triplets for image_id, triplets in section.items()}
    fitting = [name for name, section in sections.items() if not section.keys().isdisjoint(drafts)]
    if not fitting:
        raise InputError('has none of the images; it must be like {"train": {"17": [[0, 1, 3]]}, "rel_categories": []}')
    if split_name in fitting:
        return sections[split_name]
    merged: dict[str, Any] = {}
    for name in fitting:
        if not merged.keys().isdisjoint(sections[name]):
            raise InputError(f"has the same image ids in {first_few(fitting)}; name the COCO file after its split")
        merged |= sections[name]
    return merged


def _id(entry: Any, key: str) -> str:
    value = parsing.required(entry, key)
    try:
        return parsing.image_id(value)
    except InputError:
        raise InputError(f"its {key} must be a string or a whole number, not {repr(value)[:40]}") from None


def _pointed(entry: Any, key: str, table: dict[Any, T], where: str) -> T:
    """The value in `table` that the entry's id under `key` points to."""
    target = _id(entry, key)
    if target not in table:
        raise InputError(f"its {key} {target} is not {where}")
    return table[target]
