"""The names of two vocabularies together or in common, and a split with only some of its names or boxes."""

from dataclasses import replace
from itertools import compress

import numpy as np

from maskrcnn_benchmark.structures.annotations import Ragged, Split
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names, labels_of


def united(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    """The names of the first keep their labels."""
    return Vocabulary(
        (*first.objects, *absent_names(second.objects, first.objects)),
        (*first.predicates, *absent_names(second.predicates, first.predicates)),
    )


def in_common(first: Vocabulary, second: Vocabulary) -> Vocabulary:
    """In the order of the first."""
    objects, predicates = labels_of(first.objects, second.objects), labels_of(first.predicates, second.predicates)
    return Vocabulary(tuple(compress(first.objects, objects)), tuple(compress(first.predicates, predicates)))


def lacked_by(known: Vocabulary, names: Vocabulary) -> list[str]:
    """The classes and then the predicates among `names` that are not `known`."""
    return absent_names(names.objects, known.objects) + absent_names(names.predicates, known.predicates)


def in_known_names(split: Split, known: Vocabulary) -> Split:
    """The split numbered by a vocabulary that may lack some of its names. Those get the label 0."""
    labels = np.append(0, labels_of(split.vocabulary.objects, known.objects))[split.labels.rows]
    predicates = np.append(0, labels_of(split.vocabulary.predicates, known.predicates))[split.relations.rows[:, 2]]
    return replace(split.with_predicates(predicates), vocabulary=known, labels=replace(split.labels, rows=labels))


def related_rows(split: Split) -> np.ndarray:
    """[M, 2] the subject and the object of each relation, as rows among the boxes of the whole split."""
    return split.relations.rows[:, :2] + split.boxes.starts[split.relations.images, None]


def with_boxes(split: Split, is_kept: np.ndarray) -> Split:
    """Only the boxes of the [N] mask, and the relations among them."""
    boxes, ends = split.boxes.where(is_kept), related_rows(split)
    relations = split.relations.rows.copy()
    relations[:, :2] = (is_kept.cumsum() - 1)[ends] - boxes.starts[split.relations.images, None]
    return replace(
        split,
        boxes=boxes,
        labels=split.labels.where(is_kept),
        relations=Ragged(relations, split.relations.starts).where(is_kept[ends].all(1)),
        stored_boxes=None if split.stored_boxes is None else split.stored_boxes.where(is_kept),
    )
