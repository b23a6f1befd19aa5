"""Which relations count as zero-shot."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, is_renumbered_part, labels_in_any_spelling


@dataclass(frozen=True)
class ZeroShot:
    """Tells the zero-shot relations of an image, by a list of seen triplets or of unseen ones."""

    vocabulary: Vocabulary
    codes: np.ndarray  # sorted `Vocabulary.triplet_codes`
    codes_are_seen: bool  # they list the training triplets, not the zero-shot ones
    source: str

    @classmethod
    def unseen_in_training(cls, vocabulary: Vocabulary, seen: np.ndarray) -> "ZeroShot":
        return cls(vocabulary, seen, codes_are_seen=True, source="triplets absent from the training annotations")

    def in_vocabulary(self, target: Vocabulary) -> "ZeroShot":
        codes = self.vocabulary.recoded(self.codes, target)
        return replace(self, vocabulary=target, codes=np.sort(codes[codes >= 0]))

    def without(self, seen: np.ndarray) -> "ZeroShot":
        """The same, less the triplets that a model knows from the weights that it started from."""
        codes = np.union1d(self.codes, seen) if self.codes_are_seen else np.setdiff1d(self.codes, seen)
        if len(codes) == len(self.codes):
            return self
        return replace(self, codes=codes, source=f"{self.source}, less those that its starting weights have seen")

    def __call__(self, record: ImageRecord) -> np.ndarray:
        """[M] whether each relation of the image is zero-shot."""
        codes = self.vocabulary.triplet_codes(*record.triplets())
        # A binary search, since np.isin would go through the whole list for every image.
        is_listed = np.searchsorted(self.codes, codes, "right") > np.searchsorted(self.codes, codes, "left")
        return ~is_listed if self.codes_are_seen else is_listed


def read_zero_shot(path: Path, file_vocabulary: Vocabulary, vocabulary: Vocabulary, has_lists: bool = True) -> ZeroShot:
    """Read a list of zero-shot triplets: rows of [subject, object, predicate].

    The file is JSON or Scene-Graph-Benchmark's tensor file. The rows hold names, or labels of `file_vocabulary`.
    Labels need a data set that `has_lists` of its classes.
    """
    content = _read_rows(path)
    labels_have_meaning = (
        has_lists
        and not is_renumbered_part(file_vocabulary.objects, vocabulary.objects)
        and not is_renumbered_part(file_vocabulary.predicates, vocabulary.predicates)
    )
    with blame(path), blame("a triplet is [subject, object, predicate]"):
        if _is_by_name(content, file_vocabulary):
            names = content
        else:
            names = _labels_as_names(content, file_vocabulary, labels_have_meaning)
        subjects = labels_in_any_spelling([subject for subject, _, _ in names], vocabulary.objects)
        objects = labels_in_any_spelling([object_ for _, object_, _ in names], vocabulary.objects)
        predicates = labels_in_any_spelling([predicate for _, _, predicate in names], vocabulary.predicates)
        unknown = np.flatnonzero((subjects == 0) | (objects == 0) | (predicates == 0))
        if len(unknown):
            raise InputError(f"{names[unknown[0]]} has a name that is no such class or predicate")
    codes = vocabulary.triplet_codes(subjects, objects, predicates)
    return ZeroShot(vocabulary, np.unique(codes), codes_are_seen=False, source=f"the list in {path.name}")


def zero_shot_for(split: Split, path: Path | None) -> ZeroShot | None:
    """The list in the file, if there is one, for scoring in the split's own vocabulary."""
    has_lists = split.lists_objects and split.lists_predicates
    return read_zero_shot(path, split.vocabulary, split.vocabulary, has_lists) if path else None


def _read_rows(path: Path) -> Any:
    if path.suffix.lower() not in (".pytorch", ".pth", ".pt"):
        return read_json(path)
    from maskrcnn_benchmark.common.torch_files import read_torch_file  # importing torch takes seconds

    content = read_torch_file(path)
    if not hasattr(content, "tolist"):
        raise InputError(f"{path}: does not hold a table of triplets")
    return content.tolist()


def _is_by_name(content: Any, vocabulary: Vocabulary) -> bool:
    """Whether the rows hold names. Digits in quotes are labels, unless some row's predicate is a name."""
    if not isinstance(content, list) or not all(_is_three_strings(row) for row in content):
        return False
    for _, _, predicate in content:
        starts_with_digit = predicate.strip()[:1].isdigit()
        if predicate in vocabulary.predicates or not starts_with_digit:
            return True
    return False


def _is_three_strings(row: Any) -> bool:
    return isinstance(row, list) and len(row) == 3 and all(isinstance(cell, str) for cell in row)


def _labels_as_names(content: Any, vocabulary: Vocabulary, labels_have_meaning: bool) -> list[list[str]]:
    rows = parsing.whole_numbers(content, "triplets", 3)
    if len(rows) and not labels_have_meaning:
        raise InputError("the data set does not list all the classes, so these numbers have no meaning; write names")
    object_labels = rows[:, :2].ravel()
    predicate_labels = rows[:, 2]
    parsing.check_labels(object_labels, len(vocabulary.objects), "label")
    parsing.check_labels(predicate_labels, len(vocabulary.predicates), "predicate")
    return [
        [vocabulary.objects[subject - 1], vocabulary.objects[object_ - 1], vocabulary.predicates[predicate - 1]]
        for subject, object_, predicate in rows.tolist()
    ]
