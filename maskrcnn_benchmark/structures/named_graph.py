"""A scene graph with names, for people and for other programs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True)
class SceneObject:
    name: str
    score: float
    box: tuple[float, ...]  # x1, y1, x2, y2 in the image's own pixels


@dataclass(frozen=True)
class Relation:
    subject: int  # a position in the graph's objects
    predicate: str
    object: int
    score: float  # the predicate's times both objects'; relations are ranked by it
    predicate_score: float


@dataclass(frozen=True)
class NamedGraph:
    width: int
    height: int
    objects: tuple[SceneObject, ...]
    relations: tuple[Relation, ...]  # best first
    # On request. Row i belongs to object i, or to relation i.
    object_features: np.ndarray | None = field(default=None, repr=False, compare=False)
    pair_features: np.ndarray | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, graph: Prediction, vocabulary: Vocabulary, size: tuple[int, int]) -> "NamedGraph":
        foreground = graph.predicate_scores[:, 1:]
        columns = graph.pairs, foreground.argmax(1), graph.best_triplet_scores(), foreground.max(1)
        relations = tuple(
            Relation(subject, vocabulary.predicates[predicate], object_, score, own)
            for (subject, object_), predicate, score, own in zip(*(column.tolist() for column in columns), strict=True)
        )
        objects = _objects(graph.boxes, graph.labels, graph.scores, vocabulary)
        return cls(*size, objects, relations, graph.object_features, graph.pair_features)

    @classmethod
    def of_truth(cls, record: ImageRecord, vocabulary: Vocabulary) -> "NamedGraph":
        relations = (Relation(s, vocabulary.predicates[p - 1], o, 1.0, 1.0) for s, o, p in record.relations.tolist())
        objects = _objects(record.boxes, record.labels, np.ones(len(record.boxes)), vocabulary)
        return cls(*record.size, objects, tuple(relations))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "NamedGraph":
        objects = tuple(SceneObject(own["name"], own["score"], tuple(own["box"])) for own in content["objects"])
        return cls(content["width"], content["height"], objects, tuple(Relation(**own) for own in content["relations"]))

    def triplets(self) -> list[tuple[str, str, str, float]]:
        """Subject, predicate, object and score, best first."""
        names = [own.name for own in self.objects]
        return [(names[own.subject], own.predicate, names[own.object], own.score) for own in self.relations]

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON. It leaves out the features."""
        objects = [asdict(own) | {"box": list(own.box)} for own in self.objects]
        relations = [asdict(own) for own in self.relations]
        return {"width": self.width, "height": self.height, "objects": objects, "relations": relations}

    def to_networkx(self) -> "networkx.MultiDiGraph[int]":
        """Node i is object i, with its fields as attributes. An edge has `predicate` and the two scores."""
        import networkx

        graph: networkx.MultiDiGraph[int] = networkx.MultiDiGraph(width=self.width, height=self.height)
        graph.add_nodes_from((number, asdict(own)) for number, own in enumerate(self.objects))
        for own in self.relations:
            graph.add_edge(
                own.subject, own.object, predicate=own.predicate, score=own.score, predicate_score=own.predicate_score
            )
        return graph


def _objects(boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray, names: Vocabulary) -> tuple[SceneObject, ...]:
    rows = zip(labels.tolist(), scores.tolist(), boxes.tolist(), strict=True)
    return tuple(SceneObject(names.objects[label - 1], score, tuple(box)) for label, score, box in rows)
