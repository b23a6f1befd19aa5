"""Visual Genome's raw relationships.json (Krishna et al., 2017). Its names are free text, so only some are kept."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern
from typing import Any

import ijson

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, first_few, printable, suggestion
from maskrcnn_benchmark.common.files import open_text
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft, plain_names, without_background
from maskrcnn_benchmark.data.readers.name_lists import read_numbered_names
from maskrcnn_benchmark.data.readers.problems import Problem
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_in_any_spelling, labels_of

_BLOCK = 1 << 16  # characters read at a time


@dataclass
class _NamedImage:
    """An image's annotations before the vocabulary is known."""

    draft: Draft
    objects: dict[str, tuple[str, Any]] = field(default_factory=dict)  # by object_id: the name, and x, y, w, h
    relations: list[tuple[str, str, str]] = field(default_factory=list)  # the two ids, and the predicate


def read_raw_visual_genome(
    path: Path, classes: Path | None, predicates: Path | None, most_frequent: tuple[int, int]
) -> Conversion:
    """Keep the names of the two lists. Without a list, keep so many of the most frequent classes or predicates."""
    images, strays = [], []
    for position, content in enumerate(progress(_images_in(path), "Reading annotations", None, "image")):
        try:
            image_id = parsing.image_id(parsing.required(content, "image_id"))
        except InputError as error:
            strays.append(Problem(f"image record {position}", str(error)))
        else:
            images.append(_named_image(image_id, content))
    class_counts = Counter(name for image in images for name, _ in image.objects.values())
    predicate_counts = Counter(name for image in images for _, _, name in image.relations)
    if not predicate_counts:
        cause = next((f": {image.draft.fault}" for image in images if image.draft.fault), "")
        raise InputError(f"{path}: is not a list of images, each with an image_id and its relationships{cause}")

    most_classes, most_predicates = most_frequent
    remarks: list[str] = []
    vocabulary = Vocabulary(
        _kept_names(class_counts, classes, "object classes", most_classes, remarks),
        _kept_names(predicate_counts, predicates, "predicate classes", most_predicates, remarks),
    )
    class_labels = _labels(class_counts, vocabulary.objects, is_listed=classes is not None)
    predicate_labels = _labels(predicate_counts, vocabulary.predicates, is_listed=predicates is not None)
    drafts = [_with_labels(image, class_labels, predicate_labels) for image in images]
    summary = (
        f"Those are the ones among {len(class_labels):,} of {len(class_counts):,} classes and "
        f"{len(predicate_labels):,} of {len(predicate_counts):,} predicates; "
        f"the file has {predicate_counts.total():,}."
    )
    dropped = sum(len(image.relations) - len(image.draft.relations) for image in images if not image.draft.fault)
    passed_over = {"relations with other names": dropped}
    return Conversion(vocabulary, drafts, remarks=[summary, *remarks], passed_over=passed_over, faulty=strays)


def _images_in(path: Path) -> Iterator[Any]:
    """One image at a time, since the whole file would take gigabytes."""
    with open_text(path) as file:
        blocks = iter(lambda: file.read(_BLOCK).encode(), b"")
        try:
            yield from ijson.items(ijson.from_iter(blocks), "item", use_float=True)
        except ijson.JSONError as error:
            raise InputError(f"not valid JSON: {' '.join(str(error).split())[:150]}") from None


def _named_image(image_id: str, content: Any) -> _NamedImage:
    image = _NamedImage(Draft(image_id, image_id))
    with image.draft.noting_faults():
        for relationship in parsing.required_list(content, "relationships"):
            subject = _add_object(image, parsing.required(relationship, "subject"))
            object_ = _add_object(image, parsing.required(relationship, "object"))
            image.relations.append((subject, object_, _plain(parsing.required(relationship, "predicate"))))
    return image


def _add_object(image: _NamedImage, entry: Any) -> str:
    """Returns its id. An object recurs in each of its relationships, not always with the same box: the first counts."""
    object_id = parsing.image_id(parsing.required(entry, "object_id"))
    if object_id not in image.objects:
        names = [entry["name"]] if "name" in entry else parsing.required_list(entry, "names")
        box = [parsing.required(entry, key) for key in "xywh"]
        image.objects[object_id] = (_plain(names[0] if names else ""), box)
    return object_id


def _plain(name: Any) -> str:
    """The name in lower case, with single spaces."""
    if not isinstance(name, str):
        raise InputError(f"a name must be text, not {repr(name)[:40]}")
    return intern(printable(" ".join(unicodedata.normalize("NFKC", name).lower().split())))


def _kept_names(counts: Counter[str], path: Path | None, kind: str, most: int, remarks: list[str]) -> tuple[str, ...]:
    """The names in the list at `path`, or else the `most` frequent. Equally frequent names go by the alphabet."""
    if path is None:
        return tuple(sorted((name for name in counts if name), key=lambda name: (-counts[name], name))[:most])
    listed = dict(enumerate(read_numbered_names(path, kind).values(), 1))
    label_of = _labels(counts, tuple(listed.values()), is_listed=True)
    respelt = [f"{listed[label]!r} for {name!r}" for name, label in label_of.items() if name != _plain(listed[label])]
    if respelt:
        remarks.append(f"{path} has {first_few(respelt)}.")
    used = set(label_of.values())
    listed = without_background(listed, used, remarks)
    with blame(path):
        names = plain_names(listed.values(), kind)
        plain_names(map(_plain, names), kind)  # no two may be the same but for their case
    if unused := [name for label, name in listed.items() if label not in used]:
        shown = first_few([repr(name) for name in unused], 20)
        message = (
            f"{path}: {len(unused):,} of its names are in no relationship: {shown}.{suggestion(unused[0], counts)}"
        )
        if not used:
            raise InputError(message)
        remarks.append(message)
    return names


def _labels(counts: Counter[str], kept: tuple[str, ...], is_listed: bool) -> dict[str, int]:
    """The label of each name in the file that is one of the `kept`. A user's list may spell them otherwise."""
    look_up = labels_in_any_spelling if is_listed else labels_of
    labels = look_up(list(counts), [_plain(name) for name in kept]).tolist()
    return {name: label for name, label in zip(counts, labels, strict=True) if label}


def _with_labels(image: _NamedImage, class_labels: dict[str, int], predicate_labels: dict[str, int]) -> Draft:
    """The image's draft, with the objects and the relations whose names are kept."""
    draft = image.draft
    kept = {object_id: entry for object_id, entry in image.objects.items() if entry[0] in class_labels}
    with draft.noting_faults():
        boxes = parsing.numbers([box for _, box in kept.values()], "x, y, w, h", 4)
        boxes[:, 2:] += boxes[:, :2]
        for (object_id, (name, _)), box in zip(kept.items(), boxes.tolist(), strict=True):
            draft.row_of(object_id, box, class_labels[name])
    for subject, object_, predicate in image.relations:
        if subject in draft.rows and object_ in draft.rows and predicate in predicate_labels:
            draft.relations.append((draft.rows[subject], draft.rows[object_], predicate_labels[predicate]))
    return draft
