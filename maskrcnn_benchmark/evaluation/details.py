"""What a report shows beyond the metrics: which predicates are taken for which, and a few whole graphs."""

from dataclasses import replace
from typing import Any

import numpy as np

from maskrcnn_benchmark.evaluation.matching import Matcher, constrained_triplets
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction

_EXAMPLES = 4
_RELATIONS_SHOWN = 10


class Details:
    """Collects the content of details.json: a confusion matrix of the predicates, and example graphs."""

    def __init__(self, split: Split):
        num_predicates = split.vocabulary.num_predicates
        self.split = split
        self.confusion = np.zeros((num_predicates, num_predicates), np.int64)  # [true, predicted]
        self._example_images = _example_images(split)
        self._examples: list[dict[str, Any]] = []

    def add(self, image: int, prediction: Prediction) -> None:
        """Count one image, which is given as a row of the split."""
        record = self.split[image]
        if not len(record.relations):
            return
        _, _, true_predicates = record.relations.T
        triplets = constrained_triplets(prediction, rows=slice(None))
        on_pair = Matcher(record, prediction).on_pair(triplets)  # [M, P]

        has_pair = on_pair.any(1)
        if has_pair.any():
            best_pairs = on_pair[has_pair].argmax(1)
            np.add.at(self.confusion, (true_predicates[has_pair], triplets.predicates[best_pairs]), 1)

        if image in self._example_images:
            hits = on_pair & (true_predicates[:, None] == triplets.predicates)
            self._examples.append(self._example(record, prediction, is_right=hits.any(0)))

    def result(self) -> dict[str, Any]:
        """The content of details.json.

        `confusion` counts true against predicted foreground predicates, on the best pair with the right objects.
        """
        return {"confusion": self.confusion[1:, 1:].tolist(), "examples": self._examples}

    def _example(self, record: ImageRecord, prediction: Prediction, is_right: np.ndarray) -> dict[str, Any]:
        vocabulary = self.split.vocabulary
        true_relations = np.unique(record.relations, axis=0)[: 2 * _RELATIONS_SHOWN]
        true_graph = NamedGraph.of_truth(replace(record, relations=true_relations), vocabulary)
        predicted_graph = NamedGraph.of(prediction.top(_RELATIONS_SHOWN), vocabulary, record.size)
        return {
            "id": record.id,
            "file": record.file,
            "true": true_graph.to_dict(),
            "predicted": predicted_graph.to_dict(),
            "is_right": is_right[:_RELATIONS_SHOWN].tolist(),
        }


def _example_images(split: Split) -> set[int]:
    """A few rows, spread over the split. They follow from the split alone, so all runs on it have the same ones."""
    counts = split.relations.counts
    candidates = np.flatnonzero((counts >= 3) & (counts <= _RELATIONS_SHOWN))
    if len(candidates) < _EXAMPLES:
        candidates = np.flatnonzero(counts)
    evenly_spaced = np.linspace(0, len(candidates) - 1, _EXAMPLES).astype(int)
    return set(candidates[evenly_spaced].tolist())
