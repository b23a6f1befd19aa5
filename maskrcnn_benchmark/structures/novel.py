"""Novel names: those that an open-vocabulary experiment withholds from training. The others are its base names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import InputError, first_few, suggestion
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_in_any_spelling, name_key


@dataclass(frozen=True)
class Novel:
    """The withheld classes and predicates. They are found in a vocabulary in any spelling."""

    name: str  # that of a protocol of OvSGTR, or of a file
    objects: Mapping[str, tuple[str, ...]]  # each with the base classes that may stand for it in training
    predicates: tuple[str, ...]
    is_ovsgtr: bool = False  # near-duplicate true boxes are merged, and training keeps only relations that overlap

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Novel":
        objects = {name: tuple(bases) for name, bases in content["objects"].items()}
        return cls(content["name"], objects, tuple(content["predicates"]), content["is_ovsgtr"])

    def object_labels(self, vocabulary: Vocabulary) -> np.ndarray:
        """[K] the labels of the novel classes that the vocabulary has."""
        return _labels_among(list(self.objects), vocabulary.objects)

    def predicate_labels(self, vocabulary: Vocabulary) -> np.ndarray:
        """[K] likewise."""
        return _labels_among(self.predicates, vocabulary.predicates)

    def count_in(self, vocabulary: Vocabulary) -> int:
        return len(self.object_labels(vocabulary)) + len(self.predicate_labels(vocabulary))

    def base_names(self, vocabulary: Vocabulary) -> Vocabulary:
        return Vocabulary(
            _without(vocabulary.objects, self.object_labels(vocabulary)),
            _without(vocabulary.predicates, self.predicate_labels(vocabulary)),
        )

    def added_to(self, vocabulary: Vocabulary, spelling: Vocabulary | None = None) -> Vocabulary:
        """The vocabulary, and then the novel names that it lacks, as `spelling` has them if it does."""
        spelling = spelling or vocabulary
        return Vocabulary(
            _extended(vocabulary.objects, list(self.objects), spelling.objects),
            _extended(vocabulary.predicates, self.predicates, spelling.predicates),
        )

    def check_names(self, objects: Sequence[str] | None, predicates: Sequence[str] | None) -> None:
        """Refuse a name that these lists lack, since a misspelt one would not be withheld. None is not checked."""
        bases = [base for candidates in self.objects.values() for base in candidates]
        kinds = ("class", [*self.objects, *bases], objects), ("predicate", self.predicates, predicates)
        for kind, names, known in kinds:
            if known is None:
                continue
            labels = labels_in_any_spelling(names, known)
            if absent := [name for name, label in zip(names, labels, strict=True) if label == 0]:
                shown = first_few([repr(name) for name in dict.fromkeys(absent)])
                raise InputError(f"has no {kind} {shown}, which {self.name} lists.{suggestion(absent[0], known)}")

    def merges_true_boxes(self, matching: str) -> bool:
        """Only with its authors' matching. One to one, a merged box would still take the prediction of its stand-in."""
        return self.is_ovsgtr and matching == "many_to_one"

    def digest(self) -> str:
        """Of all that bears on a score."""
        return data_digest(
            [sorted(map(name_key, self.objects)), sorted(map(name_key, self.predicates)), self.is_ovsgtr]
        )

    def __str__(self) -> str:
        counts = {"classes": len(self.objects), "predicates": len(self.predicates)}
        return f"{self.name} ({', '.join(f'{kind}: {count:,}' for kind, count in counts.items() if count)})"


def _labels_among(names: Sequence[str], known: Sequence[str]) -> np.ndarray:
    labels = labels_in_any_spelling(names, known)
    return np.unique(labels[labels > 0])


def _extended(names: tuple[str, ...], more: Sequence[str], spelling: Sequence[str]) -> tuple[str, ...]:
    labels = zip(more, labels_in_any_spelling(more, names), labels_in_any_spelling(more, spelling), strict=True)
    new = [spelling[spelt - 1] if spelt else name for name, known, spelt in labels if not known]
    return (*names, *dict.fromkeys(new))


def _without(names: tuple[str, ...], labels: np.ndarray) -> tuple[str, ...]:
    left_out = set(labels.tolist())
    return tuple(name for label, name in enumerate(names, 1) if label not in left_out)


# The splits of VG150 by Chen et al. (OvSGTR, ECCV 2024). A box of a class without a base class is removed.
_NOVEL_BY_BASES = {
    "animal": "cat dog elephant giraffe horse man zebra",
    "vehicle": "bus car train",
    "seat": "bench chair",
    "men": "boy head",
    "lady": "girl woman",
    "vehicle motorcycle": "bike",
    "board desk": "table",
    "paw": "hand",
    "cap": "hat",
    "coat": "jacket",
    "branch": "leg",
    "people": "person",
    "airplane": "plane",
    "food": "plate",
    "house": "sign",
    "sidewalk": "street",
    "railing": "track",
    "plant": "tree",
    "tire": "wheel",
    "": "bed building door ear fence glass hair pant pole shirt shoe short snow tail window",
}
_OBJECTS = {name: tuple(bases.split()) for bases, names in _NOVEL_BY_BASES.items() for name in names.split()}
_PREDICATES = (
    *("attached to", "belonging to", "eating", "for", "in", "of", "on", "painted on", "part of", "playing"),
    *("riding", "says", "walking in", "walking on", "wears"),
)

OVSGTR = {
    "ovd": Novel("ovd", _OBJECTS, (), is_ovsgtr=True),
    "ovr": Novel("ovr", {}, _PREDICATES, is_ovsgtr=True),
    "ovdr": Novel("ovdr", _OBJECTS, _PREDICATES, is_ovsgtr=True),
}
