"""Matching a model's own words with the names of the ground truth.

Details:
    - Case, hyphens and underscores play no part. A triplet with a name that matches nothing is wrong, but keeps its
      place in the ranking.
    - `--synonyms` takes JSON such as `{"man": ["guy", "gentleman"]}`, or lines such as `man, guy, gentleman`.
    - A name of the ground truth never stands for another of its names.
    - The field `reading` of the `--output` file lists the rules that were used, and the names that needed a synonym or
      the encoder, or matched nothing.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.evaluation.matching import NOT_OFFERED
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_in_any_spelling, name_key


@dataclass(frozen=True)
class Synonyms:
    source: str  # the file's name
    groups: Sequence[Sequence[str]]  # the first true name in each stands for the others


@dataclass(frozen=True)
class Encoder:
    name: str
    vectors: Callable[[Sequence[str]], np.ndarray]  # [K, E] of length 1, for K names
    min_similarity: float


class _Names:
    """Finds the labels of one kind of name: by spelling, or else by a synonym, or else by the nearest vector."""

    def __init__(self, true_names: Sequence[str], synonyms: Synonyms | None, encoder: Encoder | None):
        self._true_names, self._encoder = true_names, encoder
        self._label_of: dict[str, int] = {}
        self.synonyms = self._labels_of_synonyms(synonyms) if synonyms else {}
        self.by_synonym: dict[str, str] = {}
        self.by_encoder: dict[str, str] = {}
        self.unmatched: Counter[str] = Counter()

    def labels(self, names: Sequence[str], used: np.ndarray) -> np.ndarray:
        """[K] the true label of each name, or 0. `used` has labels among the names, and counts those that have none."""
        if new := [name for name in names if name not in self._label_of]:
            self._match(new)
        labels = np.array([self._label_of[name] for name in names], np.int64)
        self.unmatched.update(name_key(names[label - 1]) for label in used[labels[used - 1] == 0].tolist())
        return labels

    def _match(self, names: list[str]) -> None:
        for name, label in zip(names, labels_in_any_spelling(names, self._true_names).tolist(), strict=True):
            if not label and (label := self.synonyms.get(name_key(name), 0)):
                self.by_synonym[name_key(name)] = self._true_names[label - 1]
            self._label_of[name] = label
        left = [name for name in names if not self._label_of[name]]
        if self._encoder and left:
            keys = list(dict.fromkeys(map(name_key, left)))
            similarities = dict(zip(keys, self._encoder.vectors(keys) @ self._true_vectors.T, strict=True))
            for name in left:
                similarity = similarities[name_key(name)]
                if similarity.max() >= self._encoder.min_similarity:
                    self._label_of[name] = int(similarity.argmax()) + 1
                    self.by_encoder[name_key(name)] = self._true_names[similarity.argmax()]

    @cached_property
    def _true_vectors(self) -> np.ndarray:
        assert self._encoder is not None
        return self._encoder.vectors(self._true_names)

    def _labels_of_synonyms(self, synonyms: Synonyms) -> dict[str, int]:
        names = [name for group in synonyms.groups for name in group]
        true_label = dict(zip(names, labels_in_any_spelling(names, self._true_names).tolist(), strict=True))
        label_of: dict[str, int] = {}
        for group in synonyms.groups:
            label = next((true_label[name] for name in group if true_label[name]), 0)
            for name in group:
                if label and not true_label[name] and label_of.setdefault(name_key(name), label) != label:
                    first, second = (self._true_names[each - 1] for each in (label_of[name_key(name)], label))
                    raise InputError(f"{synonyms.source}: {name!r} stands for both {first!r} and {second!r}")
        return label_of


class NameMatcher:
    """Renumbers predictions into the true vocabulary, and remembers what it has matched and what not."""

    def __init__(self, truth: Vocabulary, synonyms: Synonyms | None, encoder: Encoder | None):
        self._truth = truth
        self._objects = _Names(truth.objects, synonyms, encoder)
        self._predicates = _Names(truth.predicates, synonyms, encoder)
        if synonyms and not self._objects.synonyms and not self._predicates.synonyms:
            raise InputError(f"{synonyms.source}: gives no other word for any name of the ground truth")

    def in_true_names(self, prediction: Prediction, names: Vocabulary) -> Prediction:
        """A class that matches nothing gets a negative label, and such a predicate a column after the true ones.

        Their triplets thus keep their places in the ranking, and recall nothing.
        """
        labels = self._objects.labels(names.objects, prediction.labels)
        labels = np.where(labels > 0, labels, -1 - np.arange(len(labels)))
        own_scores = prediction.predicate_scores
        best = own_scores[:, 1:].argmax(1) + 1 if len(own_scores) else np.zeros(0, int)
        columns = self._predicates.labels(names.predicates, best)
        num_unmatched = int((columns == 0).sum())
        columns[columns == 0] = self._truth.num_predicates + np.arange(num_unmatched)

        scores = np.full((len(own_scores), self._truth.num_predicates + num_unmatched), NOT_OFFERED)
        for own_column, column in enumerate([0, *columns.tolist()]):
            scores[:, column] = np.maximum(scores[:, column], own_scores[:, own_column])
        return replace(prediction, labels=labels[prediction.labels - 1], predicate_scores=scores)

    def findings(self) -> dict[str, dict[str, dict]]:
        """For each kind of name: those that were taken for another, and those that matched nothing, with counts."""
        kinds = {"objects": self._objects, "predicates": self._predicates}
        findings: dict[str, dict[str, dict]] = {
            "matched_by_synonym": {kind: names.by_synonym for kind, names in kinds.items()},
            "matched_by_encoder": {kind: names.by_encoder for kind, names in kinds.items()},
            "unmatched": {kind: dict(names.unmatched.most_common()) for kind, names in kinds.items()},
        }
        return {title: by_kind for title, by_kind in findings.items() if any(by_kind.values())}
