"""One image's true and predicted relations as one graph, in which each is a hit, a miss or a false relation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.drawing.graphs import Verdict, draw_graph
from maskrcnn_benchmark.evaluation.matching import Matching, object_matches, overlaps
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, View
from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation, SceneObject

_MOST_MISSES = 20  # in a figure, of the relations that all its runs miss
_SAME_BOX = 0.9  # the IoU from which two runs' objects are drawn as one


def qualitative_figure(examples: Sequence[Mapping[str, Any]], number: int, matching: Matching) -> Figure:
    """The figure of one of several runs' examples of an image, as details.json has them. All get the same layout."""
    example = examples[number]
    true = NamedGraph.from_dict(example["true"])
    objects = list(true.objects)
    verdicts = [judge(true, NamedGraph.from_dict(each["predicted"]), matching, objects) for each in examples]
    relations = tuple(dict.fromkeys(relation for of_run in verdicts for relation in of_run))
    missed_by_all = [relation for relation in relations if all(each.get(relation) is Verdict.MISS for each in verdicts)]
    relations = tuple(relation for relation in relations if relation not in missed_by_all[_MOST_MISSES:])

    graph = replace(true, objects=tuple(objects), relations=relations)
    view = View(example.get("annotated_as", ""))
    record = ImageRecord.without_annotations(example["id"], (true.width, true.height), example["file"], view)
    return draw_graph(graph, photograph_of(record), len(relations), [verdicts[number].get(each) for each in relations])


def photograph_of(record: ImageRecord) -> Image.Image | None:
    """None if the data set has no pixels, or is on another machine."""
    try:
        return read_image(record)
    except InputError:
        return None


def judge(
    true: NamedGraph, predicted: NamedGraph, matching: Matching, objects: list[SceneObject]
) -> dict[Relation, Verdict]:
    """The verdict on each true and each predicted relation. The misses come last.

    The relations are between the `objects`, which start with the true ones. A predicted object that matches a true one
    is drawn as that one, and any other is added to them, unless an earlier run has added the same.
    """
    same_class = _names(true)[:, None] == _names(predicted)
    overlap = overlaps(_boxes(true), _boxes(predicted), matching)  # [true, predicted]
    matches = object_matches(overlap, same_class, matching)
    of_earlier_runs = set(range(len(true.objects), len(objects)))
    drawn_as = []
    for row, node in enumerate(predicted.objects):
        true_rows = np.flatnonzero(matches[:, row])
        twins = [other for other in sorted(of_earlier_runs) if _is_same_object(objects[other], node)]
        if len(true_rows):
            drawn_as.append(int(true_rows[overlap[true_rows, row].argmax()]))
        elif twins:
            drawn_as.append(twins[0])
            of_earlier_runs.remove(twins[0])
        else:
            drawn_as.append(len(objects))
            objects.append(node)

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
    return verdicts


def _is_same_object(first: SceneObject, second: SceneObject) -> bool:
    return first.name == second.name and bool(box_ops.iou(np.array(first.box), np.array(second.box)) >= _SAME_BOX)


def _names(graph: NamedGraph) -> np.ndarray:
    return np.array([node.name for node in graph.objects], str)


def _boxes(graph: NamedGraph) -> np.ndarray:
    return np.array([node.box for node in graph.objects], np.float32).reshape(-1, 4)
