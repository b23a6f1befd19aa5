"""The few whole graphs that a test keeps for reports."""

from dataclasses import replace
from typing import Any

import numpy as np

from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_EXAMPLES = 4
RELATIONS_SHOWN = 10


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
        "predicted": replace(predicted_graph, predicate_scores=None).to_dict(),
    }


def example_images(split: Split) -> set[int]:
    """A few rows, spread over the split. They follow from the split alone, so all runs on it have the same ones."""
    counts = split.relations.counts
    candidates = np.flatnonzero((counts >= 3) & (counts <= RELATIONS_SHOWN))
    if len(candidates) < _EXAMPLES:
        candidates = np.flatnonzero(counts)
    evenly_spaced = np.linspace(0, len(candidates) - 1, _EXAMPLES).astype(int)
    return set(candidates[evenly_spaced].tolist())
