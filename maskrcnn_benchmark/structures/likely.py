"""Which relations of a graph are worth showing to a person."""

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation, SceneObject

# Each factor is judged alone, since detectors differ in the scale of their scores.
LIKELY_OBJECT = 0.25
_LIKELY_PREDICATE = 0.4
_LEAST_SHARE_OF_BEST = 0.1
_SAME_OBJECT_COVER = 0.7


def likely_relations(graph: NamedGraph, limit: int, min_score: float | None = None) -> list[Relation]:
    """At most `limit` relations that score at least `min_score`, best first.

    By default they are those whose objects and predicate are likely, in the better of a pair's two directions.
    """
    if min_score is not None:
        return [relation for relation in graph.relations if relation.score >= min_score][:limit]
    by_pair: dict[frozenset[int], Relation] = {}
    for relation in graph.relations:
        if _is_likely(relation, graph):
            by_pair.setdefault(frozenset((relation.subject, relation.object)), relation)
    return list(by_pair.values())[:limit]


def _is_likely(relation: Relation, graph: NamedGraph) -> bool:
    subject, object_ = graph.objects[relation.subject], graph.objects[relation.object]
    if min(subject.score, object_.score) < LIKELY_OBJECT or relation.predicate_score < _LIKELY_PREDICATE:
        return False
    is_near_the_best = relation.score >= _LEAST_SHARE_OF_BEST * graph.relations[0].score
    return is_near_the_best and not _is_one_object_twice(subject, object_)


def _is_one_object_twice(first: SceneObject, second: SceneObject) -> bool:
    """Whether they are doubtful detections of one class, and one lies mostly in the other. NMS keeps such a pair."""
    if first.name != second.name or min(first.score, second.score) == 1:
        return False
    boxes = np.array([first.box, second.box])
    return box_ops.intersection(boxes[0], boxes[1]) >= _SAME_OBJECT_COVER * box_ops.area(boxes).min()
