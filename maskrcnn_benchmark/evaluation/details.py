"""What a report shows beyond the metrics: what became of each true relation, and a few whole graphs."""

from dataclasses import replace
from typing import Any

import numpy as np

from maskrcnn_benchmark.evaluation.outcomes import Outcomes
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_EXAMPLES = 4
RELATIONS_SHOWN = 10


class Details:
    """Collects the example graphs of details.json."""

    def __init__(self, split: Split):
        self.split = split
        self._example_images = _example_images(split)
        self._examples: list[dict[str, Any]] = []

    def add(self, image: int, prediction: Prediction) -> None:
        """Keep the image in this row of the split, if it is one of the examples."""
        if image in self._example_images:
            self._examples.append(example_of(self.split[image], prediction, self.split.vocabulary))

    def result(self, outcomes: Outcomes) -> dict[str, Any]:
        confusion = outcomes.confusion(self.split.vocabulary.num_predicates)
        return {"confusion": confusion.tolist(), "examples": self._examples, "outcomes": outcomes.to_text()}


def example_of(
    record: ImageRecord, prediction: Prediction, vocabulary: Vocabulary, relations: int = RELATIONS_SHOWN
) -> dict[str, Any]:
    """An image's true graph, and its predicted one with the best `relations`."""
    true_graph = NamedGraph.of_truth(replace(record, relations=np.unique(record.relations, axis=0)), vocabulary)
    predicted_graph = NamedGraph.of(prediction.top(relations), vocabulary, record.size)
    return {
        "id": record.id,
        "file": record.file,
        "annotated_as": record.annotated_as.value,
        "true": true_graph.to_dict(),
        "predicted": predicted_graph.to_dict(),
    }


def _example_images(split: Split) -> set[int]:
    """A few rows, spread over the split. They follow from the split alone, so all runs on it have the same ones."""
    counts = split.relations.counts
    candidates = np.flatnonzero((counts >= 3) & (counts <= RELATIONS_SHOWN))
    if len(candidates) < _EXAMPLES:
        candidates = np.flatnonzero(counts)
    evenly_spaced = np.linspace(0, len(candidates) - 1, _EXAMPLES).astype(int)
    return set(candidates[evenly_spaced].tolist())
