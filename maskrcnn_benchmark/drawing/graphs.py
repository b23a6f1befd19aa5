"""A picture of a scene graph: its boxes on the photograph, beside its nodes and edges."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Patch, Rectangle
from PIL import Image

from maskrcnn_benchmark.drawing.figures import as_picture, new_figure, plain_style, shortened, thumbnail
from maskrcnn_benchmark.drawing.graph_layout import graph_layout
from maskrcnn_benchmark.drawing.label_placement import LabelPlacer
from maskrcnn_benchmark.structures import masks as mask_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.batch import Sample
from maskrcnn_benchmark.structures.masks import Mask
from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

# The map alternates strong colours with pale ones. The strong ones are used first.
_COLOURS = [colormaps["tab20"](index) for index in [*range(0, 20, 2), *range(1, 20, 2)]]
_PREDICATE_FRAME = {"facecolor": "white", "edgecolor": "0.55", "pad": 1.5, "linewidth": 0.6}
_EDGE = {"color": "0.35", "linewidth": 0.8}
_LONGEST_SIDE = 1200  # pixels of the photograph
_LONGEST_NAME = 28  # characters
_BOX_LABEL_SIZE = 7  # points; small, since labels cover the photograph
_NODE_MARGIN = 5  # pixels that are kept free around a node of the diagram


class Verdict(Enum):
    """What a relation is, when a prediction is set against the truth. The lines tell them apart in grey print too."""

    HIT = ("hit", "#1b7837", "#d3f2d8", "solid")
    MISS = ("missed", "#1f5fa8", "#dce9fa", "dashed")
    FALSE = ("false: not annotated", "#b3261e", "#fbdedb", "dotted")

    def __init__(self, text: str, ink: str, fill: str, line: str):
        self.text = text
        self.frame: dict[str, Any] = {"facecolor": fill, "edgecolor": ink, "linestyle": line, "linewidth": 1.2}
        self.edge = {"color": ink, "linestyle": line, "linewidth": 1.3}


@plain_style()
def draw_likely(graph: NamedGraph, image: Image.Image | None, limit: int, masks: Sequence[Mask] = ()) -> Figure:
    """Draw a likely graph with its scores: at most `limit` relations, and as many objects without any.

    `masks` are listed by the objects' ids.
    """
    relations = graph.relations[:limit]
    related = {row for relation in relations for row in (relation.subject, relation.object)}
    others = sorted(set(range(len(graph.objects))) - related, key=lambda row: -graph.objects[row].score)
    rows = sorted([*related, *others[:limit]])
    if image is not None and masks:
        image = _tinted(image, [masks[graph.objects[row].id] for row in rows])
    figure = _draw(graph, image, relations, rows, with_scores=True)
    if left_out := len(graph.relations) - len(relations) + len(graph.objects) - len(rows):
        figure.text(
            0.995,
            0.995,
            f"{left_out:,} more objects and relations are not drawn",
            ha="right",
            va="top",
            fontsize=_BOX_LABEL_SIZE,
        )
    return figure


def draw_graph(
    graph: NamedGraph, image: Image.Image | None = None, relations: int = 20, verdicts: Sequence[Verdict | None] = ()
) -> Figure:
    """Draw the best `relations` and their objects; if there are none, the most confident objects.

    With `verdicts`, one for each relation, they are told apart. A relation whose verdict is None is left blank, so that
    several figures can share a layout.
    """
    shown_relations = graph.relations[:relations]
    return _draw(graph, image, shown_relations, shown_objects(graph, shown_relations, limit=relations), verdicts)


def draw_sample(sample: Sample, vocabulary: Vocabulary) -> Image.Image:
    """A picture of a model's input, with all its annotated boxes and the relations that are not ignored."""
    supervised = sample.relations[sample.relations[:, 2] > 0]
    record = ImageRecord(sample.image_id, *sample.size, sample.boxes, sample.labels, supervised)
    graph = NamedGraph.of_truth(record, vocabulary)
    image = Image.fromarray(sample.read_pixels().numpy()) if sample.has_pixels() else None
    return as_picture(_draw(graph, image, graph.relations, range(len(graph.objects))))


@plain_style()
def _draw(
    graph: NamedGraph,
    image: Image.Image | None,
    shown_relations: Sequence[Relation],
    rows: Sequence[int],
    verdicts: Sequence[Verdict | None] = (),
    with_scores: bool = False,
) -> Figure:
    names = box_labels = object_names(graph, rows)
    predicates = [shortened(relation.predicate, _LONGEST_NAME) for relation in shown_relations]
    if with_scores:
        box_labels = {
            row: f"{shortened(graph.objects[row].name, _LONGEST_NAME)} {graph.objects[row].id}" for row in rows
        }
        names = {row: f"{name} ({graph.objects[row].score:.2f})" for row, name in box_labels.items()}
        scores = [relation.score for relation in shown_relations]
        predicates = [f"{name} {score:.2f}" for name, score in zip(predicates, scores, strict=True)]

    node_count = len(names) + len(shown_relations)
    scale = max(node_count / 36, 0.6) ** 0.5  # the area grows with the number of nodes
    figure = new_figure(12.5 * scale, 6 * scale, layout=None)
    photograph = figure.add_axes((0.005, 0.01, 0.46, 0.98))
    bottom = 0.07 if verdicts else 0.01  # room for the legend
    diagram = figure.add_axes((0.475, bottom, 0.52, 0.99 - bottom))
    _draw_photograph(photograph, graph, image)
    blank_rows = set()
    if verdicts:
        judged = [relation for relation, verdict in zip(shown_relations, verdicts, strict=False) if verdict]
        blank_rows = set(rows) - set(shown_objects(graph, judged, limit=0))
    _draw_boxes(photograph, graph, box_labels, blank_rows)
    _draw_diagram(diagram, names, shown_relations, predicates, verdicts, blank_rows)
    if verdicts:
        diagram.legend(
            [Patch(**verdict.frame) for verdict in Verdict],
            [verdict.text for verdict in Verdict],
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            ncols=len(Verdict),
            borderaxespad=0,
        )
    return figure


def shown_objects(graph: NamedGraph, relations: Sequence[Relation], limit: int) -> list[int]:
    """The rows of the objects in these relations, or else of the `limit` most confident ones."""
    if relations:
        subjects = {relation.subject for relation in relations}
        objects = {relation.object for relation in relations}
        return sorted(subjects | objects)
    by_score = sorted(range(len(graph.objects)), key=lambda row: -graph.objects[row].score)
    return sorted(by_score[:limit])


def object_names(graph: NamedGraph, rows: Sequence[int]) -> dict[int, str]:
    """The text for each of these objects, by row. Several of one class are numbered."""
    totals = Counter(graph.objects[row].name for row in rows)
    seen: Counter[str] = Counter()
    names = {}
    for row in rows:
        class_name = graph.objects[row].name
        seen[class_name] += 1
        names[row] = shortened(class_name, _LONGEST_NAME)
        if totals[class_name] > 1:
            names[row] += f" {seen[class_name]}"
    return names


def object_colour(number: int) -> tuple[float, float, float, float]:
    return _COLOURS[number % len(_COLOURS)]


def _object_frame(node: int) -> dict[str, Any]:
    """The frame of an object's name. It has the same colour on the photograph and in the diagram."""
    colour = object_colour(node)
    paler = tuple(0.65 + 0.35 * np.array(to_rgb(colour)))
    return {"facecolor": paler, "edgecolor": colour, "pad": 2, "linewidth": 1.2}


def _tinted(image: Image.Image, masks: Sequence[Mask]) -> Image.Image:
    """A small copy in which each mask has the colour of its node. Small masks lie on top."""
    plain = thumbnail(image, _LONGEST_SIDE)
    painted = plain.copy()
    for node in sorted(range(len(masks)), key=lambda node: -mask_ops.area(masks[node])):
        painted.paste(to_hex(object_colour(node)), mask=mask_ops.as_stencil(masks[node], plain.size))
    return Image.blend(plain, painted, 0.45)


def _draw_photograph(axes: Axes, graph: NamedGraph, image: Image.Image | None) -> None:
    canvas = Image.new("RGB", (1, 1), "#f0f0f0") if image is None else thumbnail(image, _LONGEST_SIDE)
    axes.imshow(canvas, extent=(0, graph.width, graph.height, 0))
    # A strip of an image gets margins, in which its labels have room.
    margin_x = max(0, graph.height / 2 - graph.width) / 2
    margin_y = max(0, graph.width / 2 - graph.height) / 2
    axes.set(xlim=(-margin_x, graph.width + margin_x), ylim=(graph.height + margin_y, -margin_y))
    axes.set_axis_off()


def _draw_boxes(axes: Axes, graph: NamedGraph, names: dict[int, str], blank_rows: set[int]) -> None:
    placer = LabelPlacer(axes)
    for node, (row, name) in enumerate(names.items()):
        if row in blank_rows:
            continue
        x1, y1, x2, y2 = graph.objects[row].box
        frame = _object_frame(node)
        outline = Rectangle((x1, y1), x2 - x1 + 1, y2 - y1 + 1, fill=False, color=frame["edgecolor"], linewidth=1.8)
        axes.add_patch(outline)
        middle = (x1 + x2) / 2
        placer.place(
            name,
            [(middle, y1), (middle, y2), (x1, y1), (x2, y1), (x1, y2), (x2, y2)],
            bbox=frame,
            fontsize=_BOX_LABEL_SIZE,
        )


def _draw_diagram(
    axes: Axes,
    names: dict[int, str],
    relations: Sequence[Relation],
    predicates: Sequence[str],
    verdicts: Sequence[Verdict | None],
    blank_rows: set[int],
) -> None:
    """Draw the objects as the first nodes, and each predicate as a node between its subject and its object."""
    axes.set(xlim=(-0.09, 1.09), ylim=(-0.05, 1.05))
    axes.set_axis_off()
    placer = LabelPlacer(axes)
    if not names:
        placer.place("nothing likely was found", [(0.5, 0.5)])
        return

    num_objects = len(names)
    node_of = {row: node for node, row in enumerate(names)}
    edges = []
    for predicate_node, relation in enumerate(relations, num_objects):
        edges.append((node_of[relation.subject], predicate_node))
        edges.append((predicate_node, node_of[relation.object]))
    positions = graph_layout(num_objects + len(relations), edges)

    for node, (row, name) in enumerate(names.items()):
        frame = _object_frame(node)
        label = placer.place(name, [positions[node]], leader=False, margin=_NODE_MARGIN, bbox=frame, fontweight="bold")
        label.set_visible(row not in blank_rows)
    for rank, (relation, text) in enumerate(zip(relations, predicates, strict=True)):
        node, verdict = num_objects + rank, verdicts[rank] if verdicts else None
        frame = _PREDICATE_FRAME | (verdict.frame if verdict else {})
        label = placer.place(text, [positions[node]], leader=False, margin=_NODE_MARGIN, bbox=frame, fontstyle="italic")
        if verdicts and verdict is None:
            label.set_visible(False)
            continue
        line = verdict.edge if verdict else _EDGE
        _draw_edge(axes, placer.taken[node_of[relation.subject]], placer.taken[node], line, has_head=False)
        _draw_edge(axes, placer.taken[node], placer.taken[node_of[relation.object]], line, has_head=True)


def _draw_edge(axes: Axes, source: np.ndarray, target: np.ndarray, line: dict[str, Any], has_head: bool) -> None:
    """Join the frames of two nodes, which are given as [4] boxes in pixels."""
    start = _point_on_frame(source, towards=target)
    end = _point_on_frame(target, towards=source)
    tail, head = axes.transData.inverted().transform([start, end])
    style = "-|>" if has_head else "-"
    axes.add_artist(FancyArrowPatch(tail, head, arrowstyle=style, mutation_scale=10, shrinkA=0, shrinkB=0, **line))


def _point_on_frame(box: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """[2] where the line between the centres of two boxes leaves the frame of the first."""
    centre = (box[2:] + box[:2]) / 2
    half_size = (box[2:] - box[:2]) / 2 - _NODE_MARGIN
    offset = (towards[2:] + towards[:2]) / 2 - centre
    length_in_half_sizes = (np.abs(offset) / half_size).max()
    return centre + offset / max(length_in_half_sizes, 1)
