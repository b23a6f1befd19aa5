"""Choosing, from all that a model predicts for an image, the graph that a person would want to read."""

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures import predicate_words

if TYPE_CHECKING:
    from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation

_PROBABLE = 0.5  # what is more likely than not is never left out for being small or repetitive
# These were chosen on validation photographs.
_SAME_CLASS_COVER = 0.7  # of the smaller of two boxes, from which they are one object
_OTHER_CLASS_IOU = 0.7
_SAME_BOX_IOU = 0.9
_PRECISE_SHARE = 0.4  # of a vague predicate's score, from which a more precise one takes its place
_MOST_ALIKE = 3  # relations of one kind to one object, such as the windows on a bus


def likely_graph(graph: "NamedGraph", min_score: float | None) -> "NamedGraph":
    calibration = graph.calibration
    if calibration is None:  # it has been chosen already
        return graph if min_score is None else graph.above(min_score)
    boxes = np.array([node.box for node in graph.objects]).reshape(-1, 4)  # [N, 4]
    pairs = np.array([(edge.subject, edge.object) for edge in graph.relations], np.int64).reshape(-1, 2)  # [P, 2]
    predicate_scores = _predicate_scores(graph)
    of_objects = calibration.of_objects(np.array([node.score for node in graph.objects]))  # [N]
    of_pairs = calibration.of_pairs(predicate_scores)  # [P]
    of_relations = calibration.of_relations(of_pairs, of_objects[pairs])  # [P]
    prominence = _prominence(boxes, graph.width, graph.height)[pairs].prod(1).clip(0.5, 2)  # [P]

    # Which pairs are related?
    is_distinct = _distinct(graph, boxes, of_objects)  # [N]
    if min_score is None:
        is_shown = is_distinct & (of_objects >= calibration.least_object)
        is_related = of_relations >= np.minimum(calibration.least_relation / prominence, _PROBABLE)
        is_related &= is_shown[pairs].all(1) & (of_pairs >= calibration.least_pair)
    else:
        is_shown = is_distinct & (of_objects >= min_score)
        is_related = is_distinct[pairs].all(1) & (of_relations >= min_score) & (predicate_scores.max(1) > 0)

    # How are they related?
    best_first = [row for row in np.argsort(-of_relations, kind="stable").tolist() if is_related[row]]
    named = {row: _named(graph, row, float(of_relations[row])) for row in best_first}
    if min_score is None:
        named = {row: edge for row, edge in named.items() if max(edge.score, _agreement(graph, row)) >= _PROBABLE}
    rows = sorted(_without_repeats(graph, named), key=lambda row: -of_relations[row] * prominence[row])
    is_shown[pairs[rows]] = True

    scores = of_objects.tolist()
    rescored = replace(
        graph,
        objects=tuple(replace(node, score=score) for node, score in zip(graph.objects, scores, strict=True)),
        relations=tuple(named.get(row, edge) for row, edge in enumerate(graph.relations)),
        predicate_scores=None,
        calibration=None,
    )
    return rescored.part(np.flatnonzero(is_shown).tolist(), rows)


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
    return (side / 0.25).clip(0.25, 2) ** 0.5 * (1.25 - off_centre.clip(max=1))


def _distinct(graph: "NamedGraph", boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[N] False for a second detection of one object, which NMS lets through if it is nested or has another name."""
    names = np.array([node.name for node in graph.objects])
    areas = box_ops.area(boxes)
    overlaps = box_ops.intersection(boxes[:, None], boxes[None])  # [N, N]
    are_nested = overlaps >= _SAME_CLASS_COVER * np.minimum(areas[:, None], areas[None])
    ious = box_ops.iou(boxes[:, None], boxes[None])
    are_alike = np.where(names[:, None] == names[None], are_nested, ious >= _OTHER_CLASS_IOU)
    # Two probable objects, such as a child in a man's arms, are one only if they have one box.
    are_one = np.where(scores[:, None] < _PROBABLE, are_alike, ious >= _SAME_BOX_IOU)
    is_distinct = scores >= 1  # given objects all stay
    for row in np.argsort(-scores, kind="stable"):
        is_distinct[row] |= not (are_one[row] & is_distinct).any()
    return is_distinct


def _named(graph: "NamedGraph", row: int, score: float) -> "Relation":
    """A related pair with its best predicate, or with a more precise one that is not far behind."""
    relation = replace(graph.relations[row], score=score)
    if graph.predicate_scores is None:
        return relation
    scores = graph.predicate_scores[row].clip(min=0).astype(np.float64)  # [R - 1]
    shares = scores / scores.sum()
    close = np.flatnonzero(shares >= _PRECISE_SHARE * shares.max()).tolist()
    precise = [each for each in close if predicate_words.is_more_precise(graph.predicates[each], relation.predicate)]
    column = max(precise or close, key=lambda each: shares[each])
    return replace(relation, predicate=graph.predicates[column], predicate_score=float(shares[column]))


def _agreement(graph: "NamedGraph", row: int) -> float:
    """The share of a pair's scores that say much the same as its best. It is low between "behind" and "next to"."""
    if graph.predicate_scores is None:
        return 1.0
    scores, best = graph.predicate_scores[row].clip(min=0), predicate_words.gist(graph.relations[row].predicate)
    agrees = [predicate_words.gist(name) == best for name in graph.predicates]
    return float(scores[agrees].sum() / scores.sum())


def _without_repeats(graph: "NamedGraph", best_first: dict[int, "Relation"]) -> list[int]:
    """The rows of those relations that neither repeat nor contradict a better one.

    Two objects have one relation, and a thing has one place: who rides a bicycle is not also walking on the road.
    """
    rows, pairs, placed = [], set(), set()
    kinds: Counter[tuple[str, str, int]] = Counter()
    for row, relation in best_first.items():
        pair = frozenset((relation.subject, relation.object))
        kind = graph.objects[relation.subject].name, relation.predicate, relation.object
        thing = _placed_by(relation)
        is_too_much = thing in placed or kinds[kind] >= _MOST_ALIKE
        if pair in pairs or (is_too_much and relation.score < _PROBABLE):
            continue
        rows.append(row)
        pairs.add(pair)
        kinds[kind] += 1
        if thing is not None:
            placed.add(thing)
    return rows


def _placed_by(relation: "Relation") -> int | None:
    """The object whose place the relation tells: the cup in both "cup on table" and "person holding cup"."""
    if predicate_words.places_subject(relation.predicate):
        return relation.subject
    return relation.object if predicate_words.places_object(relation.predicate) else None
