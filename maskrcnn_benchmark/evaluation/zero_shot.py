"""Which relations count as zero-shot."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.files import read_json
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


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


def read_zero_shot(path: Path, file_vocabulary: Vocabulary, vocabulary: Vocabulary) -> ZeroShot:
    """Rows of [subject label, object label, predicate], as JSON or as Scene-Graph-Benchmark's tensor file."""
    if path.suffix.lower() in (".pytorch", ".pth", ".pt"):
        from maskrcnn_benchmark.structures.torch_files import read_torch_file

        content = read_torch_file(path)
        if not hasattr(content, "tolist"):
            raise InputError(f"{path}: does not hold a table of triplets")
        content = content.tolist()
    else:
        content = read_json(path)
    with blame(path):
        rows = parsing.whole_numbers(content, "triplets", 3)
        with blame("a triplet is [subject label, object label, predicate]"):
            parsing.check_labels(rows[:, :2].ravel(), len(vocabulary.objects), "label")
            parsing.check_labels(rows[:, 2], len(vocabulary.predicates), "predicate")
    objects, predicates = file_vocabulary.translation(vocabulary)
    codes = vocabulary.triplet_codes(objects[rows[:, 0]], objects[rows[:, 1]], predicates[rows[:, 2]])
    return ZeroShot(vocabulary, np.unique(codes), False, f"the list in {path.name}")
