"""Annotations that have names in place of labels, until the whole file is read and its vocabulary is known."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, plain_name


@dataclass
class NamedImage:
    draft: Draft
    objects: dict[str, tuple[str, Any]] = field(default_factory=dict)  # by their ids: the name, and x, y, w, h
    relations: list[tuple[str, str, str]] = field(default_factory=list)  # the two ids, and the predicate

    def numbered(self, class_labels: Mapping[str, int], predicate_labels: Mapping[str, int]) -> Draft:
        """The draft, with the objects and the relations whose names have a label."""
        draft = self.draft
        kept = {object_id: entry for object_id, entry in self.objects.items() if entry[0] in class_labels}
        with draft.noting_faults():
            boxes = parsing.numbers([box for _, box in kept.values()], "x, y, w, h", 4)
            boxes[:, 2:] += boxes[:, :2]
            for (object_id, (name, _)), box in zip(kept.items(), boxes.tolist(), strict=True):
                draft.row_of(object_id, box, class_labels[name])
        for subject, object_, predicate in self.relations:
            if subject in draft.rows and object_ in draft.rows and predicate in predicate_labels:
                draft.relations.append((draft.rows[subject], draft.rows[object_], predicate_labels[predicate]))
        return draft


def with_all_names(images: Sequence[NamedImage]) -> Conversion:
    """The images in a vocabulary of all the names that they use, in alphabetical order."""
    class_labels = _labels(name for image in images for name, _ in image.objects.values())
    predicate_labels = _labels(name for image in images for _, _, name in image.relations)
    drafts = [image.numbered(class_labels, predicate_labels) for image in images]
    return Conversion(Vocabulary(tuple(class_labels), tuple(predicate_labels)), drafts)


def _labels(names: Iterable[str]) -> dict[str, int]:
    return {name: label for label, name in enumerate(sorted(set(names)), 1)}


def checked_name(name: Any) -> str:
    if not isinstance(name, str) or not plain_name(name):
        raise InputError(f"a label must be a name, not {repr(name)[:40]}")
    return plain_name(name)
