"""One image's true and predicted relations as one graph, in which each is a hit, a miss or a false relation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.drawing.graphs import Verdict, draw_graph
from maskrcnn_benchmark.evaluation.matching import Matching, object_matches, overlaps
from maskrcnn_benchmark.structures.annotations import ImageRecord, View
from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation

_MOST_MISSES = 20  # in a figure


def qualitative_figure(example: Mapping[str, Any], matching: Matching) -> Figure:
    """The figure of an example as details.json has them."""
    true, predicted = (NamedGraph.from_dict(example[name]) for name in ("true", "predicted"))
    graph, verdicts = judged_graph(true, predicted, matching)
    view = View(example.get("annotated_as", ""))
    record = ImageRecord.without_annotations(example["id"], (true.width, true.height), example["file"], view)
    shown = len(verdicts) - max(0, verdicts.count(Verdict.MISS) - _MOST_MISSES)
    return draw_graph(graph, photograph_of(record), shown, verdicts)


def photograph_of(record: ImageRecord) -> Image.Image | None:
    """None if the data set has no pixels, or is on another machine."""
    try:
        return read_image(record)
    except InputError:
        return None


def judged_graph(true: NamedGraph, predicted: NamedGraph, matching: Matching) -> tuple[NamedGraph, list[Verdict]]:
    """Both graphs in one, and the verdict on each relation. The misses come last.

    A predicted object that matches a true one is drawn as that one.
    """
    same_class = _names(true)[:, None] == _names(predicted)
    overlap = overlaps(_boxes(true), _boxes(predicted), matching)  # [true, predicted]
    matches = object_matches(overlap, same_class, matching)
    drawn_as = []
    for row in range(len(predicted.objects)):
        true_rows = np.flatnonzero(matches[:, row])
        drawn_as.append(int(true_rows[overlap[true_rows, row].argmax()]) if len(true_rows) else len(true.objects) + row)

    verdicts: dict[Relation, Verdict] = {}
    for guess in predicted.relations:
        recalled = [
            relation
            for relation in true.relations
            if relation.predicate == guess.predicate
            and matches[relation.subject, guess.subject]
            and matches[relation.object, guess.object]
        ]
        verdicts |= dict.fromkeys(recalled, Verdict.HIT)
        if not recalled:
            verdicts[Relation(drawn_as[guess.subject], guess.predicate, drawn_as[guess.object], 0, 0)] = Verdict.FALSE
    for relation in true.relations:
        verdicts.setdefault(relation, Verdict.MISS)
    graph = replace(true, objects=true.objects + predicted.objects, relations=tuple(verdicts))
    return graph, list(verdicts.values())


def _names(graph: NamedGraph) -> np.ndarray:
    return np.array([node.name for node in graph.objects], str)


def _boxes(graph: NamedGraph) -> np.ndarray:
    return np.array([node.box for node in graph.objects], np.float32).reshape(-1, 4)
