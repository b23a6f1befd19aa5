"""A scene graph with names, for people and for other programs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.calibration import UNCALIBRATED, Calibration
from maskrcnn_benchmark.structures.likely import likely_graph
from maskrcnn_benchmark.structures.predicate_words import as_verb
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True)
class SceneObject:
    """A node of a scene graph."""

    name: str  # of its class
    score: float  # the confidence in that class
    box: tuple[float, ...]  # x1, y1, x2, y2 in the image's own pixels
    id: int = -1  # its place among all the image's objects, or in a video its track. It survives filtering


@dataclass(frozen=True)
class Relation:
    """An edge of a scene graph, from its subject to its object. See docs/predicting.md#what-a-score-means."""

    subject: int  # a position in the graph's objects
    predicate: str  # its name
    object: int  # a position in the graph's objects
    score: float  # the predicate's times both objects'. In a likely graph, the probability that the pair is related
    predicate_score: float  # the predicate's alone. In a likely graph, its share among the pair's predicates


@dataclass(frozen=True)
class NamedGraph:
    """One image's objects and relations, with names in place of labels."""

    width: int  # of the image, in pixels
    height: int  # of the image, in pixels
    objects: tuple[SceneObject, ...]  # N of them
    relations: tuple[Relation, ...]  # P of them, best first
    # [N, D] a row for each object, with `features=True`
    object_features: np.ndarray | None = field(default=None, repr=False, compare=False)
    # [P, D] a row for each relation, with `features=True`
    pair_features: np.ndarray | None = field(default=None, repr=False, compare=False)
    # [P, R - 1] each relation's scores for all `predicates`, which `likely` chooses by
    predicate_scores: np.ndarray | None = field(default=None, repr=False, compare=False)
    predicates: tuple[str, ...] = field(default=(), repr=False, compare=False)  # the names of those columns
    # The model's, with which `likely` calibrates the scores. None in a likely graph
    calibration: Calibration | None = field(default=UNCALIBRATED, repr=False, compare=False)

    def __post_init__(self) -> None:
        # A graph that was made by hand has no ids yet.
        if any(node.id < 0 for node in self.objects):
            numbered = tuple(replace(node, id=row) for row, node in enumerate(self.objects))
            object.__setattr__(self, "objects", numbered)

    @classmethod
    def of(
        cls,
        prediction: Prediction,
        vocabulary: Vocabulary,
        size: tuple[int, int],
        calibration: Calibration = UNCALIBRATED,
    ) -> "NamedGraph":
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
        features = prediction.object_features, prediction.pair_features
        return cls(width, height, objects, tuple(relations), *features, foreground, vocabulary.predicates, calibration)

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
        """The graph that `to_dict` has written."""
        objects = tuple(SceneObject(**entry | {"box": tuple(entry["box"])}) for entry in content["objects"])
        relations = tuple(Relation(**entry) for entry in content["relations"])
        graph = cls(content["width"], content["height"], objects, relations)
        if content.get("is_likely"):
            return replace(graph, calibration=None)
        if "predicate_scores" not in content:
            return graph
        predicates = tuple(content["predicates"])
        scores = np.array(content["predicate_scores"]).reshape(len(relations), len(predicates))
        calibration = Calibration(**content["calibration"])
        return replace(graph, predicate_scores=scores, predicates=predicates, calibration=calibration)

    def likely(self, min_score: float | None = None) -> "NamedGraph":
        """The graph that a person would want to read, with calibrated scores. Pictures and tables show this one.

        It has the pairs that are probably related, the most prominent first, and the confident objects. `min_score`
        replaces the model's own thresholds. See docs/predicting.md#the-likely-graph.
        """
        return likely_graph(self, min_score)

    def above(self, min_score: float) -> "NamedGraph":
        """Without the relations that score less, and without the objects that do and are in no relation."""
        relations = [row for row, edge in enumerate(self.relations) if edge.score >= min_score]
        related = {end for row in relations for end in (self.relations[row].subject, self.relations[row].object)}
        objects = [row for row, node in enumerate(self.objects) if node.score >= min_score or row in related]
        return self.part(objects, relations)

    def part(self, objects: Sequence[int], relations: Sequence[int]) -> "NamedGraph":
        """The graph of the objects and relations at these positions. The objects keep their ids."""
        position = {row: new_row for new_row, row in enumerate(objects)}
        edges = [self.relations[row] for row in relations]
        return replace(
            self,
            objects=tuple(self.objects[row] for row in objects),
            relations=tuple(
                replace(edge, subject=position[edge.subject], object=position[edge.object]) for edge in edges
            ),
            object_features=_rows(self.object_features, objects),
            pair_features=_rows(self.pair_features, relations),
            predicate_scores=_rows(self.predicate_scores, relations),
        )

    def unrelated(self) -> list[int]:
        """The positions of the objects that are in no relation."""
        related = {end for edge in self.relations for end in (edge.subject, edge.object)}
        return [row for row in range(len(self.objects)) if row not in related]

    def labels(self) -> list[str]:
        """What pictures and sentences call each object: its name and its id, such as "person 3"."""
        return [f"{node.name} {node.id}" for node in self.objects]

    def sentences(self) -> list[str]:
        """One for each relation, such as "person 0 is riding horse 2.", and then one for each object without any."""
        labels = self.labels()
        sentences = [
            f"{labels[edge.subject]} {as_verb(edge.predicate)} {labels[edge.object]}." for edge in self.relations
        ]
        return sentences + [f"There is {labels[row]}." for row in self.unrelated()]

    def triplets(self) -> list[tuple[str, str, str, float]]:
        """Subject, predicate, object and score, best first."""
        names = [node.name for node in self.objects]
        return [(names[edge.subject], edge.predicate, names[edge.object], edge.score) for edge in self.relations]

    def to_dict(self) -> dict[str, Any]:
        """Plain data, ready for JSON. It leaves out the features. That of a likely graph is much smaller."""
        objects = [asdict(node) | {"box": list(node.box)} for node in self.objects]
        relations = [asdict(edge) for edge in self.relations]
        content = {"width": self.width, "height": self.height, "objects": objects, "relations": relations}
        if self.calibration is None:
            return content | {"is_likely": True}
        if self.predicate_scores is None:
            return content
        return content | {
            "predicates": list(self.predicates),
            "predicate_scores": self.predicate_scores.tolist(),
            "calibration": asdict(self.calibration),
        }

    def to_networkx(self) -> "networkx.MultiDiGraph[int]":
        """A networkx `MultiDiGraph` that can be saved as GraphML, since all its attributes are numbers or text.

        A node is an object's id, with `name`, `label`, `score`, `x1`, `y1`, `x2` and `y2`. An edge has `predicate`,
        `score` and `predicate_score`.
        """
        import networkx

        graph: networkx.MultiDiGraph[int] = networkx.MultiDiGraph(width=self.width, height=self.height)
        for node, label in zip(self.objects, self.labels(), strict=True):
            corners = dict(zip(("x1", "y1", "x2", "y2"), map(float, node.box), strict=True))
            graph.add_node(node.id, name=node.name, label=label, score=node.score, **corners)
        for rank, edge in enumerate(self.relations):
            graph.add_edge(
                self.objects[edge.subject].id,
                self.objects[edge.object].id,
                key=rank,  # GraphML makes it the edge's id, which no other edge may have
                predicate=edge.predicate,
                score=edge.score,
                predicate_score=edge.predicate_score,
            )
        return graph


def _objects(boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray, names: Vocabulary) -> tuple[SceneObject, ...]:
    rows = zip(labels.tolist(), scores.tolist(), boxes.tolist(), strict=True)
    return tuple(
        SceneObject(names.objects[label - 1], score, tuple(box), row) for row, (label, score, box) in enumerate(rows)
    )


def _rows(values: np.ndarray | None, rows: Sequence[int]) -> np.ndarray | None:
    return None if values is None else values[list(rows)]
