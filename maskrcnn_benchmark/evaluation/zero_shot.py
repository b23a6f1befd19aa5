"""Which relations count as zero-shot."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, is_renumbered_part, labels_of


@dataclass(frozen=True)
class ZeroShot:
    vocabulary: Vocabulary
    codes: np.ndarray  # sorted `Vocabulary.triplet_codes`
    codes_are_seen: bool  # they list the training triplets, not the zero-shot ones
    source: str

    @classmethod
    def unseen_in_training(cls, vocabulary: Vocabulary, seen: np.ndarray) -> "ZeroShot":
        return cls(vocabulary, seen, True, "triplets absent from the training annotations")

    def __call__(self, record: ImageRecord) -> np.ndarray:
        """[M] for each relation of the image."""
        codes = self.vocabulary.triplet_codes(*record.triplets())
        listed = np.searchsorted(self.codes, codes, "right") > np.searchsorted(self.codes, codes, "left")
        return listed != self.codes_are_seen


def read_zero_shot(path: Path, file_vocabulary: Vocabulary, vocabulary: Vocabulary, has_lists: bool = True) -> ZeroShot:
    """Rows of [subject, object, predicate], as JSON or as Scene-Graph-Benchmark's tensor file.

    They are names, or labels of `file_vocabulary`. Labels need a data set that `has_lists` of its classes.
    """
    content = _read_rows(path)
    has_lists = (
        has_lists
        and not is_renumbered_part(file_vocabulary.objects, vocabulary.objects)
        and not is_renumbered_part(file_vocabulary.predicates, vocabulary.predicates)
    )
    with blame(path), blame("a triplet is [subject, object, predicate]"):
        names = content if _is_by_name(content, file_vocabulary) else _named(content, file_vocabulary, has_lists)
        subjects = labels_of([row[0] for row in names], vocabulary.objects)
        objects = labels_of([row[1] for row in names], vocabulary.objects)
        predicates = labels_of([row[2] for row in names], vocabulary.predicates)
        unknown = np.flatnonzero((subjects == 0) | (objects == 0) | (predicates == 0))
        if len(unknown):
            raise InputError(f"{names[unknown[0]]} has a name that is no such class or predicate")
    codes = vocabulary.triplet_codes(subjects, objects, predicates)
    return ZeroShot(vocabulary, np.unique(codes), False, f"the list in {path.name}")


def _read_rows(path: Path) -> Any:
    if path.suffix.lower() not in (".pytorch", ".pth", ".pt"):
        return read_json(path)
    from maskrcnn_benchmark.common.torch_files import read_torch_file

    content = read_torch_file(path)
    if not hasattr(content, "tolist"):
        raise InputError(f"{path}: does not hold a table of triplets")
    return content.tolist()


def _is_by_name(content: Any, vocabulary: Vocabulary) -> bool:
    """Digits in quotes are labels, unless the row's predicate is a name."""
    if not isinstance(content, list) or not all(isinstance(row, list) and len(row) == 3 for row in content):
        return False
    if not all(isinstance(cell, str) for row in content for cell in row):
        return False
    return any(row[2] in vocabulary.predicates or not row[2].strip()[:1].isdigit() for row in content)


def _named(content: Any, vocabulary: Vocabulary, has_lists: bool) -> list[list[str]]:
    rows = parsing.whole_numbers(content, "triplets", 3)
    if len(rows) and not has_lists:
        raise InputError("the data set does not list all the classes, so these numbers have no meaning; write names")
    parsing.check_labels(rows[:, :2].ravel(), len(vocabulary.objects), "label")
    parsing.check_labels(rows[:, 2], len(vocabulary.predicates), "predicate")
    return [
        [vocabulary.objects[subject - 1], vocabulary.objects[object_ - 1], vocabulary.predicates[predicate - 1]]
        for subject, object_, predicate in rows.tolist()
    ]
