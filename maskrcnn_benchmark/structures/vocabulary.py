"""Class names."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from maskrcnn_benchmark.structures.errors import InputError, first_few


@dataclass(frozen=True)
class Vocabulary:
    """Label n names entry n - 1; label 0 is the background, which has no entry."""

    objects: tuple[str, ...]
    predicates: tuple[str, ...]

    @classmethod
    def from_lists(cls, objects: object, predicates: object) -> "Vocabulary":
        """Check two lists of names that come from a user's file."""
        return cls(_checked_names(objects, "object classes"), _checked_names(predicates, "predicate classes"))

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

    def translation(self, target: "Vocabulary", whose: str = "the model's") -> tuple[np.ndarray, np.ndarray]:
        """[C] and [R]: the label in `target` of each object class and each predicate, matched by name."""
        return (
            label_translation(self.objects, target.objects, "object classes", whose),
            label_translation(self.predicates, target.predicates, "predicates", whose),
        )

    def triplet_codes(self, subjects: np.ndarray, objects: np.ndarray, predicates: np.ndarray) -> np.ndarray:
        """One integer for each (subject label, object label, predicate)."""
        return (subjects.astype(np.int64) * self.num_objects + objects) * self.num_predicates + predicates


def label_translation(names: tuple[str, ...], target: tuple[str, ...], kind: str, whose: str) -> np.ndarray:
    label_of = {name: label for label, name in enumerate(target, 1)}
    if extra := [repr(name) for name in names if name not in label_of]:
        raise InputError(f"its {kind} differ from {whose}, which has no {first_few(extra)}")
    if lacking := [repr(name) for name in sorted(set(target) - set(names))]:
        raise InputError(f"its {kind} differ from {whose}, which also has {first_few(lacking)}")
    return np.array([0, *(label_of[name] for name in names)])


def _checked_names(names: object, kind: str) -> tuple[str, ...]:
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"the {kind} must be a list of names, and not an empty one")
    if names[0].casefold() == "__background__":
        raise InputError(f"the {kind} start with {names[0]!r}; leave it out, since label 1 names the first entry")
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise InputError(f"the {kind} list {name!r} {count} times")
    return tuple(names)
