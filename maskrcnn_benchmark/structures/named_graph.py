"""A scene graph with names, for people and for other programs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

if TYPE_CHECKING:
    import networkx

# Which relations are worth showing to a person.
# Each factor is judged alone, since detectors differ in the scale of their scores.
LIKELY_OBJECT = 0.25
_LIKELY_PREDICATE = 0.4
_LEAST_SHARE_OF_BEST = 0.1
_SAME_OBJECT_COVER = 0.7


@dataclass(frozen=True)
class SceneObject:
    """A node of a scene graph."""

    name: str  # of its class
    score: float  # the confidence in that class
    box: tuple[float, ...]  # x1, y1, x2, y2 in the image's own pixels


@dataclass(frozen=True)
class Relation:
    """An edge of a scene graph, from its subject to its object."""

    subject: int  # a position in the graph's objects
    predicate: str  # its name
    object: int  # a position in the graph's objects
    score: float  # the predicate's times both objects'; relations are ranked by it
    predicate_score: float  # the predicate's alone


@dataclass(frozen=True)
class NamedGraph:
    """One image's objects and relations, with names in place of labels."""

    width: int  # of the image, in pixels
    height: int  # of the image, in pixels
    objects: tuple[SceneObject, ...]  # N of them
    relations: tuple[Relation, ...]  # P of them, best first
    # On request. Row i belongs to object i, or to relation i.
    object_features: np.ndarray | None = field(default=None, repr=False, compare=False)  # [N, D]
    pair_features: np.ndarray | None = field(default=None, repr=False, compare=False)  # [P, D]

    @classmethod
    def of(cls, prediction: Prediction, vocabulary: Vocabulary, size: tuple[int, int]) -> "NamedGraph":
        """The graph in which each predicted pair has its best foreground predicate."""
        foreground = prediction.predicate_scores[:, 1:]  # [P, R - 1]
        predicates = [vocabulary.predicates[column] for column in foreground.argmax(1).tolist()]
        predicate_scores = foreground.max(1).tolist()
        triplet_scores = prediction.best_triplet_scores().tolist()
        relations = [
            Relation(subject, predicates[row], object_, triplet_scores[row], predicate_scores[row])
            for row, (subject, object_) in enumerate(prediction.pairs.tolist())
        ]
        objects = _objects(prediction.boxes, prediction.labels, prediction.scores, vocabulary)
        width, height = size
        return cls(width, height, objects, tuple(relations), prediction.object_features, prediction.pair_features)

    @classmethod
    def of_truth(cls, record: ImageRecord, vocabulary: Vocabulary) -> "NamedGraph":
        """The graph of an image's annotations, in which every score is 1."""
        relations = [
            Relation(subject, vocabulary.predicates[predicate - 1], object_, score=1.0, predicate_score=1.0)
            for subject, object_, predicate in record.relations.tolist()
        ]
        objects = _objects(record.boxes, record.labels, np.ones(len(record.boxes)), vocabulary)
        return cls(record.width, record.height, objects, tuple(relations))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "NamedGraph":
        objects = tuple(SceneObject(entry["name"], entry["score"], tuple(entry["box"])) for entry in content["objects"])
        relations = tuple(Relation(**entry) for entry in content["relations"])
        return cls(content["width"], content["height"], objects, relations)

    def triplets(self) -> list[tuple[str, str, str, float]]:
        """Subject, predicate, object and score, best first."""
        names = [node.name for node in self.objects]
        return [(names[edge.subject], edge.predicate, names[edge.object], edge.score) for edge in self.relations]

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON. It leaves out the features."""
        objects = [asdict(node) | {"box": list(node.box)} for node in self.objects]
        relations = [asdict(edge) for edge in self.relations]
        return {"width": self.width, "height": self.height, "objects": objects, "relations": relations}

    def to_networkx(self) -> "networkx.MultiDiGraph[int]":
        """Node i is object i, with its fields as attributes. An edge has `predicate` and the two scores."""
        import networkx

        graph: networkx.MultiDiGraph[int] = networkx.MultiDiGraph(width=self.width, height=self.height)
        for number, node in enumerate(self.objects):
            graph.add_node(number, **asdict(node))
        for edge in self.relations:
            graph.add_edge(
                edge.subject,
                edge.object,
                predicate=edge.predicate,
                score=edge.score,
                predicate_score=edge.predicate_score,
            )
        return graph


def _objects(boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray, names: Vocabulary) -> tuple[SceneObject, ...]:
    rows = zip(labels.tolist(), scores.tolist(), boxes.tolist(), strict=True)
    return tuple(SceneObject(names.objects[label - 1], score, tuple(box)) for label, score, box in rows)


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
