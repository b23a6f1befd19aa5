"""Visual Genome's raw relationships.json (Krishna et al., 2017), and GQA's scene graphs (Hudson and Manning, 2019).

They have thousands of names, of which the user may keep only some.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from sys import intern
from typing import Any

import ijson

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, first_few, printable, suggestion
from maskrcnn_benchmark.common.files import open_text
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft, plain_names, without_background
from maskrcnn_benchmark.data.convert.named_images import NamedImage
from maskrcnn_benchmark.data.convert.sizes import size_in
from maskrcnn_benchmark.data.readers.name_lists import read_numbered_names
from maskrcnn_benchmark.data.readers.problems import Problem
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_in_any_spelling, labels_of

_BLOCK = 1 << 16  # characters read at a time


def read_raw_visual_genome(
    path: Path, classes: Path | None, predicates: Path | None, most_frequent: tuple[int, int]
) -> Conversion:
    """Read relationships.json.

    Details:
        - Give the raw `relationships.json`. The sizes come from `image_data.json` beside it, unless you give `--images`
          or `--sizes`.
        - Names are put in lower case. The 150 most frequent classes and the 50 most frequent predicates are kept, and
          `--most-frequent` changes those numbers.
        - `--classes` and `--predicates` keep the names on your own lists instead. Case, spaces, underscores and hyphens
          need not match.
        - An object gets the first box and the first name that the file gives it.
        - The result is not VG150, whose names and boxes were cleaned.
    """
    images, strays = [], []
    for position, content in enumerate(_streamed(path, ijson.items, "item")):
        try:
            image_id = parsing.image_id(parsing.required(content, "image_id"))
        except InputError as error:
            strays.append(Problem(f"image record {position}", str(error)))
        else:
            images.append(_named_image(image_id, content))
    _check_has_relations(images, f"{path}: is not a list of images, each with an image_id and its relationships")
    return replace(_with_kept_names(images, classes, predicates, most_frequent), faulty=strays)


def read_gqa_scene_graphs(
    path: Path, classes: Path | None, predicates: Path | None, most_frequent: tuple[int, int] | None
) -> Conversion:
    """Read one split of GQA.

    Details:
        - Give GQA's own `train_sceneGraphs.json` or `val_sceneGraphs.json`. Attributes are not read.
        - All names are kept, unless you choose some as for `visual-genome`.
        - To give a second file the names of the first, pass the converted first file as both `--classes` and
          `--predicates`.
    """
    images = [_gqa_image(image_id, content) for image_id, content in _streamed(path, ijson.kvitems, "")]
    _check_has_relations(images, f"{path}: does not map image ids to their objects, each with its relations")
    return _with_kept_names(images, classes, predicates, most_frequent)


def _check_has_relations(images: list[NamedImage], message: str) -> None:
    if not any(image.relations for image in images):
        cause = next((f": {image.draft.fault}" for image in images if image.draft.fault), "")
        raise InputError(message + cause)


def _with_kept_names(
    images: list[NamedImage], classes: Path | None, predicates: Path | None, most_frequent: tuple[int, int] | None
) -> Conversion:
    """Keep the names of the two lists. Without a list, keep so many of the most frequent, or else all."""
    class_counts = Counter(name for image in images for name, _ in image.objects.values())
    predicate_counts = Counter(name for image in images for _, _, name in image.relations)
    most_classes, most_predicates = most_frequent or (len(class_counts), len(predicate_counts))
    remarks: list[str] = []
    vocabulary = Vocabulary(
        _kept_names(class_counts, classes, "object classes", most_classes, remarks),
        _kept_names(predicate_counts, predicates, "predicate classes", most_predicates, remarks),
    )
    class_labels = _labels(class_counts, vocabulary.objects, is_listed=classes is not None)
    predicate_labels = _labels(predicate_counts, vocabulary.predicates, is_listed=predicates is not None)
    drafts = [image.numbered(class_labels, predicate_labels) for image in images]
    summary = (
        f"Those are the ones among {len(class_labels):,} of {len(class_counts):,} classes and "
        f"{len(predicate_labels):,} of {len(predicate_counts):,} predicates; "
        f"the file has {predicate_counts.total():,}."
    )
    dropped = sum(len(image.relations) - len(image.draft.relations) for image in images if not image.draft.fault)
    passed_over = {"relations with other names": dropped}
    return Conversion(vocabulary, drafts, remarks=[summary, *remarks], passed_over=passed_over)


def _streamed(path: Path, parse: Callable[..., Iterator[Any]], prefix: str) -> Iterator[Any]:
    """One image at a time, since the whole file would take gigabytes."""
    with open_text(path) as file:
        blocks = iter(lambda: file.read(_BLOCK).encode(), b"")
        try:
            images = parse(ijson.from_iter(blocks), prefix, use_float=True)
            yield from progress(images, "Reading annotations", None, "image")
        except ijson.JSONError as error:
            raise InputError(f"not valid JSON: {' '.join(str(error).split())[:150]}") from None


def _named_image(image_id: str, content: Any) -> NamedImage:
    image = NamedImage(Draft(image_id, image_id))
    with image.draft.noting_faults():
        for relationship in parsing.required_list(content, "relationships"):
            subject = _add_object(image, parsing.required(relationship, "subject"))
            object_ = _add_object(image, parsing.required(relationship, "object"))
            image.relations.append((subject, object_, _plain(parsing.required(relationship, "predicate"))))
    return image


def _gqa_image(image_id: str, content: Any) -> NamedImage:
    image = NamedImage(Draft(printable(image_id), printable(image_id)))
    with image.draft.noting_faults():
        objects = parsing.required(content, "objects")
        if not isinstance(objects, dict):
            raise InputError("'objects' must map ids to objects")
        image.draft.size = size_in(content)
        for object_id, entry in objects.items():
            with blame(f"object {printable(object_id)}"):
                box = [parsing.required(entry, key) for key in "xywh"]
                image.objects[object_id] = (_plain(parsing.required(entry, "name")), box)
                for relation in parsing.required_list(entry, "relations"):
                    other_id = intern(parsing.image_id(parsing.required(relation, "object")))
                    if other_id not in objects:
                        raise InputError(f"has a relation to object {other_id}, which the image does not have")
                    image.relations.append((object_id, other_id, _plain(parsing.required(relation, "name"))))
    return image


def _add_object(image: NamedImage, entry: Any) -> str:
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
