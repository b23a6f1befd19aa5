"""The tables of an output folder: triplets.csv, with a row for each relation, and objects.csv."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from maskrcnn_benchmark.common.escaping import csv_text
from maskrcnn_benchmark.data.readers.triplet_table import CORNERS, marks_cell
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.structures.named_graph import NamedGraph, SceneObject

TRIPLETS, OBJECTS = "triplets.csv", "objects.csv"
# A row is stored as the cells between `image` and `picture`, and those after. These two may still change.
Row = Sequence[str]
_COLUMNS = {
    TRIPLETS: (
        ("rank", "subject", "predicate", "object", "score", "subject_box", "object_box"),
        ("subject_id", "object_id", *CORNERS, "task", "marks"),
    ),
    OBJECTS: (("id", "name", "score", "box"), ("x1", "y1", "x2", "y2")),
}


def header(table: str) -> str:
    before, after = _COLUMNS[table]
    return csv_text([("image", *before, "picture", *after)])


def table_text(rows: Iterable[Row], image_id: str, picture: str) -> str:
    image_cell, picture_cell = _text(image_id, ""), _text("", picture, "")  # with their commas
    return "".join([f"{image_cell}{before}{picture_cell}{after}\n" for before, after in rows])


class Rows:
    """The rows of one image or frame. `whole` is its graph as predictions.json has it, and `meaning` its marks."""

    def __init__(self, whole: NamedGraph, is_cut: bool, meaning: Mapping[str, Any]):
        self.whole, self.is_cut = whole, is_cut
        self.task, self.marks = str(meaning["task"]), ResultMarks.from_fields(meaning)

    def of_ranking(self) -> list[Row]:
        return self._of_relations(self.whole, marks_cell(self.marks, self.is_cut))

    def of_likely(self, shown: NamedGraph) -> list[Row]:
        return self._of_relations(shown, marks_cell(replace(self.marks, only_likely=True), is_cut=False))

    def of_objects(self, shown: NamedGraph) -> list[Row]:
        return [
            (_text(node.id, node.name, _rounded(node.score), self._box_number(node)), _corners(node))
            for node in shown.objects
        ]

    def _of_relations(self, graph: NamedGraph, marks: str) -> list[Row]:
        numbers, corners = [self._box_number(node) for node in graph.objects], [*map(_corners, graph.objects)]
        rows: list[Row] = []
        for rank, edge in enumerate(graph.relations, 1):
            subject, object_ = graph.objects[edge.subject], graph.objects[edge.object]
            names = subject.name, edge.predicate, object_.name
            before = _text(rank, *names, _rounded(edge.score), numbers[edge.subject], numbers[edge.object])
            after = f"{subject.id},{object_.id},{corners[edge.subject]},{corners[edge.object]},{self.task},{marks}"
            rows.append((before, after))
        return rows

    def _box_number(self, node: SceneObject) -> int | None:
        """Its row in `bbox`. That is its id, unless it was tracked. None for an object that this frame hides."""
        rows = [each.id for each in self.whole.objects if each.box == node.box]
        return node.id if node.id in rows else next(iter(rows), None)


def _text(*cells: object) -> str:
    return csv_text([cells]).removesuffix("\n")


def _rounded(score: float) -> float:
    return float(f"{score:.4g}")


def _corners(node: SceneObject) -> str:
    return ",".join(map(str, np.array(node.box, np.float32)))  # its shortest digits
