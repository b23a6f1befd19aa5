"""Class names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from maskrcnn_benchmark.common.errors import InputError, first_few, printable, suggestion

# What lists of classes and of predicates call label 0, as `name_key` spells it.
_BACKGROUND_NAMES = frozenset(
    {"background", "back ground", "bg", "bkg", "none", "null", "n/a", "void", "unlabeled", "unlabelled"}
    | {"no object", "no relation", "no relationship", "no rel", "no predicate"}
)
_WORD_GAP = re.compile(r"[\s_-]+")


@dataclass(frozen=True)
class Vocabulary:
    """The names of a data set's object classes and predicates.

    Label n names entry n - 1; label 0 is the background, which has no entry.
    """

    objects: tuple[str, ...]  # C - 1 names
    predicates: tuple[str, ...]  # R - 1 names

    @classmethod
    def from_lists(cls, objects: object, predicates: object) -> "Vocabulary":
        """Check two lists of names that come from a user's file."""
        return cls(checked_names(objects, "object classes"), checked_names(predicates, "predicate classes"))

    @property
    def num_objects(self) -> int:
        """C: object classes, background included."""
        return len(self.objects) + 1

    @property
    def num_predicates(self) -> int:
        """R: predicates, background included."""
        return len(self.predicates) + 1

    def as_json(self) -> dict[str, list[str]]:
        return {"object_classes": list(self.objects), "predicate_classes": list(self.predicates)}

    def has_names_of(self, other: "Vocabulary") -> bool:
        return set(self.objects) == set(other.objects) and set(self.predicates) == set(other.predicates)

    def spelt_as(self, other: "Vocabulary") -> "Vocabulary":
        """The same labels, with "Square" in place of "square" if the other has that."""
        return Vocabulary(respelt(self.objects, other.objects), respelt(self.predicates, other.predicates))

    def translation(self, target: "Vocabulary", whose: str = "the model's") -> tuple[np.ndarray, np.ndarray]:
        """[C] and [R]: the label in `target` of each object class and each predicate, matched by name."""
        return (
            label_translation(self.objects, target.objects, "object classes", whose),
            label_translation(self.predicates, target.predicates, "predicates", whose),
        )

    def triplet_codes(self, subjects: np.ndarray, objects: np.ndarray, predicates: np.ndarray) -> np.ndarray:
        """One integer for each (subject label, object label, predicate)."""
        return (subjects.astype(np.int64) * self.num_objects + objects) * self.num_predicates + predicates

    def recoded(self, codes: np.ndarray, target: "Vocabulary") -> np.ndarray:
        """[K] the `triplet_codes` in `target` of the same triplets, or -1 for one with a name that it lacks."""
        new_objects = _labels_or_absent(self.objects, target.objects)
        new_predicates = _labels_or_absent(self.predicates, target.predicates)
        pairs, predicates = np.divmod(codes, self.num_predicates)
        subjects, objects = np.divmod(pairs, self.num_objects)
        triplets = np.stack([new_objects[subjects], new_objects[objects], new_predicates[predicates]])
        return np.where((triplets >= 0).all(0), target.triplet_codes(*triplets), -1)


def plain_name(name: str) -> str:
    """A name without what a reader cannot see: spaces around it, no-break spaces, and how its accents are encoded."""
    return unicodedata.normalize("NFC", printable(name)).replace("\xa0", " ").replace("\u200b", "").strip()


def name_key(name: str) -> str:
    """What the spellings of one name share: `Traffic_Light` and `traffic-light` are both "traffic light"."""
    folded = unicodedata.normalize("NFKC", plain_name(name)).casefold()
    return _WORD_GAP.sub(" ", folded).strip(" .") or folded


def labels_of(names: Sequence[str], target: Sequence[str]) -> np.ndarray:
    """[K] the label of each of the K names in `target`, or 0 for a name that it lacks."""
    exact = {name: label for label, name in enumerate(target, 1)}
    plain = {plain_name(name): label for name, label in exact.items()}
    return np.array([exact.get(name) or plain.get(plain_name(name), 0) for name in names], np.int64)


def labels_in_any_spelling(names: Sequence[str], target: Sequence[str]) -> np.ndarray:
    """As `labels_of`, for names from another program's file. Another spelling counts if it fits only one label."""
    labels_by_key: dict[str, list[int]] = {}
    for label, name in enumerate(target, 1):
        labels_by_key.setdefault(name_key(name), []).append(label)
    distinct = list(set(names))
    label_of = dict(zip(distinct, labels_of(distinct, target).tolist(), strict=True))
    for name in distinct:
        fitting = labels_by_key.get(name_key(name), [])
        if len(fitting) == 1:
            label_of[name] = fitting[0]
    return np.array([label_of[name] for name in names], np.int64)


@lru_cache(maxsize=2)  # every image of a file repeats its two lists
def respelt(names: tuple[str, ...], target: tuple[str, ...]) -> tuple[str, ...]:
    """The names as `target` spells them where it has them, unless two would become one."""
    labels = labels_in_any_spelling(names, target).tolist()
    spelt = tuple(target[label - 1] if label else name for name, label in zip(names, labels, strict=True))
    return spelt if len(set(spelt)) == len(names) else names


def _labels_or_absent(names: Sequence[str], target: Sequence[str]) -> np.ndarray:
    """[1 + K] the label in `target` of the background and of each of K names, or -1."""
    labels = labels_of(names, target)
    return np.append(0, np.where(labels > 0, labels, -1))


def same_names(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two lists have the same names, in whatever order."""
    return not absent_names(first, second) and not absent_names(second, first)


def absent_names(names: Sequence[str], target: Sequence[str]) -> list[str]:
    return [name for name, label in zip(names, labels_of(names, target), strict=True) if label == 0]


def is_renumbered_part(names: Sequence[str], whole: Sequence[str]) -> bool:
    """Whether `names` lacks some of `whole` and numbers the rest differently, so a bare label could be either's."""
    if not absent_names(whole, names):
        return False
    return labels_of(names, whole).tolist() != list(range(1, len(names) + 1))


def check_names_known(names: Sequence[str], target: Sequence[str], kind: str, whose: str) -> None:
    """Refuse `names` that `target` lacks. `kind` and `whose` word the message."""
    if extra := absent_names(names, target):
        shown = first_few([repr(name) for name in extra])
        raise InputError(f"its {kind} differ from {whose}, which has no {shown}.{suggestion(extra[0], target)}")


def label_translation(names: tuple[str, ...], target: tuple[str, ...], kind: str, whose: str) -> np.ndarray:
    """[1 + K] the label in `target` of the background and of each of K names. Both must have the same names."""
    check_names_known(names, target, kind, whose)
    if lacking := [repr(name) for name in sorted(absent_names(target, names))]:
        raise InputError(f"its {kind} differ from {whose}, which also has {first_few(lacking)}")
    return np.append(0, labels_of(names, target))


def is_background(name: object) -> bool:
    """Whether lists use this name for label 0. A real class may have it too, as in Visual Genome."""
    return isinstance(name, str) and name_key(name.strip("<>[]() ")) in _BACKGROUND_NAMES


def check_not_shifted(names: Sequence[str], used: Container[int], kind: str) -> None:
    """Refuse a list that has a background in front which the labels, from 1, do not count. All names would shift.

    If the last name is `used`, the labels count every entry. If the first is not, they pass over the background.
    """
    if names and is_background(names[0]) and 1 in used and len(names) not in used:
        raise InputError(
            f"the {kind} start with {names[0]!r}, which the annotations would then use, while they never use the "
            f"last, {names[-1]!r}. If it is the background, leave it out; if it is a real class, give it another name"
        )


def checked_names(names: object, kind: str) -> tuple[str, ...]:
    """Check a list of names that comes from a user's file."""
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"the {kind} must be a list of names, and not an empty one")
    if names[0].casefold() == "__background__":
        raise InputError(f"the {kind} start with {names[0]!r}; leave it out, since label 1 names the first entry")
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise InputError(f"the {kind} list {name!r} {count} times")
    return tuple(printable(name) for name in names)
