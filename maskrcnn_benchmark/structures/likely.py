"""Choosing, from all that a model predicts for an image, the graph that a person would want to read."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.predicate_words import has_one_subject, is_more_precise

if TYPE_CHECKING:
    from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation

# All were chosen on validation photographs.
_SAME_CLASS_COVER = 0.7  # of the smaller of two boxes, from which they are one object
_OTHER_CLASS_IOU = 0.85
_PRECISE_SHARE = 0.25  # of a vague predicate's score, from which a more precise one takes its place


def likely_graph(graph: "NamedGraph", min_score: float | None) -> "NamedGraph":
    calibration = graph.calibration
    if calibration is None:  # it has been chosen already
        return graph if min_score is None else graph.above(min_score)
    boxes = np.array([node.box for node in graph.objects]).reshape(-1, 4)  # [N, 4]
    of_objects = calibration.of_objects(np.array([node.score for node in graph.objects]))  # [N]
    pairs = np.array([(edge.subject, edge.object) for edge in graph.relations], np.int64).reshape(-1, 2)  # [P, 2]
    of_pairs = calibration.of_pairs(_predicate_scores(graph))  # [P]
    of_relations = calibration.of_relations(of_pairs, of_objects[pairs])  # [P]

    prominence = _prominence(boxes, graph.width, graph.height)  # [N]
    interest = of_relations * prominence[pairs].prod(1)  # [P]
    is_distinct = _distinct(graph, boxes, of_objects)  # [N]
    if min_score is None:
        is_related = (interest >= calibration.least_relation) & (of_pairs >= calibration.least_pair)
        is_confident = of_objects >= calibration.least_object
    else:
        is_related, is_confident = of_relations >= min_score, of_objects >= min_score
    is_related &= is_distinct[pairs].all(1) & (_predicate_scores(graph).max(1) > 0)

    best_first = [row for row in np.argsort(-interest, kind="stable").tolist() if is_related[row]]
    named = {row: _named(graph, row, float(of_relations[row])) for row in best_first}
    rows = _without_repeats(named)
    is_kept = is_confident & is_distinct
    is_kept[pairs[rows]] = True

    scores = of_objects.tolist()
    rescored = replace(
        graph,
        objects=tuple(replace(node, score=score) for node, score in zip(graph.objects, scores, strict=True)),
        relations=tuple(named.get(row, edge) for row, edge in enumerate(graph.relations)),
        predicate_scores=None,
        calibration=None,
    )
    return rescored.part(np.flatnonzero(is_kept).tolist(), rows)


def _predicate_scores(graph: "NamedGraph") -> np.ndarray:
    """[P, R - 1], or [P, 1] for a graph that knows only each pair's best predicate."""
    if graph.predicate_scores is not None:
        return graph.predicate_scores
    return np.array([edge.predicate_score for edge in graph.relations]).reshape(-1, 1)


def _prominence(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """[N] about 1 for an ordinary object, more for a large and central one, and less for a speck at the edge."""
    size = np.array([width, height])
    side = np.sqrt(box_ops.area(boxes).clip(min=0) / size.prod())  # as a share of the image's
    off_centre = np.linalg.norm((boxes[:, :2] + boxes[:, 2:]) / 2 / size - 0.5, axis=1)  # 0 to 0.7
    return (side / 0.25).clip(0.25, 2) ** 0.5 * (1.25 - off_centre)


def _distinct(graph: "NamedGraph", boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[N] False for a second detection of one object, which NMS lets through if it is nested or has another name."""
    names = np.array([node.name for node in graph.objects])
    areas = box_ops.area(boxes)
    overlaps = box_ops.intersection(boxes[:, None], boxes[None])  # [N, N]
    are_nested = overlaps >= _SAME_CLASS_COVER * np.minimum(areas[:, None], areas[None])
    are_alike = box_ops.iou(boxes[:, None], boxes[None]) >= _OTHER_CLASS_IOU
    are_one = np.where(names[:, None] == names[None], are_nested, are_alike)
    is_distinct = scores >= 1  # given objects all stay
    for row in np.argsort(-scores, kind="stable"):
        is_distinct[row] |= not (are_one[row] & is_distinct).any()
    return is_distinct


def _named(graph: "NamedGraph", row: int, score: float) -> "Relation":
    """A related pair with its best predicate, or with a more precise one that is not far behind."""
    relation = replace(graph.relations[row], score=score)
    if graph.predicate_scores is None:
        return relation
    scores = graph.predicate_scores[row].clip(min=0)  # [R - 1]
    shares = scores / scores.sum()
    close = np.flatnonzero(shares >= _PRECISE_SHARE * shares.max()).tolist()
    precise = [column for column in close if is_more_precise(graph.predicates[column], relation.predicate)]
    column = max(precise or close, key=lambda column: shares[column])
    return replace(relation, predicate=graph.predicates[column], predicate_score=float(shares[column]))


def _without_repeats(relations: dict[int, "Relation"]) -> list[int]:
    """The rows of the first relation between any two objects, and of the first that gives an object its owner."""
    rows, pairs, owned = [], set(), set()
    for row, relation in relations.items():
        pair, is_owning = frozenset((relation.subject, relation.object)), has_one_subject(relation.predicate)
        if pair in pairs or (is_owning and relation.object in owned):
            continue
        rows.append(row)
        pairs.add(pair)
        if is_owning:
            owned.add(relation.object)
    return rows
