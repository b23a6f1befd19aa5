"""What a report shows beyond the metrics: which predicates are taken for which, and a few whole graphs."""

from dataclasses import replace
from typing import Any

import numpy as np

from maskrcnn_benchmark.evaluation.matching import Matcher, constrained_triplets
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction

_EXAMPLES, _RELATIONS_SHOWN = 4, 10


class Details:
    """The examples follow from the split alone, so all runs on it have the same ones."""

    def __init__(self, split: Split):
        self.split = split
        self.confusion = np.zeros((split.vocabulary.num_predicates,) * 2, np.int64)
        counts = split.relations.counts
        drawable = (counts >= 3) & (counts <= _RELATIONS_SHOWN)
        rows = np.flatnonzero(drawable if drawable.sum() >= _EXAMPLES else counts)
        self._chosen = set(rows[np.linspace(0, len(rows) - 1, _EXAMPLES).astype(int)].tolist())
        self._examples: list[dict[str, Any]] = []

    def add(self, image: int, graph: Prediction) -> None:
        record = self.split[image]
        if not len(record.relations):
            return
        triplets = constrained_triplets(graph, slice(None))
        on_pair = Matcher(record, graph).on_pair(triplets)  # [true relations, predicted pairs]
        found = on_pair.any(1)
        if found.any():
            np.add.at(self.confusion, (record.relations[found, 2], triplets.predicates[on_pair[found].argmax(1)]), 1)
        if image in self._chosen:
            is_right = (on_pair & (record.relations[:, 2:] == triplets.predicates)).any(0)[:_RELATIONS_SHOWN]
            truth = replace(record, relations=np.unique(record.relations, axis=0)[: 2 * _RELATIONS_SHOWN])
            self._examples.append(
                {
                    "id": record.id,
                    "file": record.file,
                    "true": NamedGraph.of_truth(truth, self.split.vocabulary).to_dict(),
                    "predicted": NamedGraph.of(
                        graph.top(_RELATIONS_SHOWN), self.split.vocabulary, record.size
                    ).to_dict(),
                    "is_right": is_right.tolist(),
                }
            )

    def result(self) -> dict[str, Any]:
        """`confusion` counts true against predicted foreground predicates, on the best pair with the right objects."""
        return {"confusion": self.confusion[1:, 1:].tolist(), "examples": self._examples}
