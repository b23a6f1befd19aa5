"""A picture of a scene graph: its boxes on the photograph, beside its nodes and edges."""

from collections import Counter
from collections.abc import Sequence

import networkx
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from PIL import Image

from maskrcnn_benchmark.report.label_placement import LabelPlacer
from maskrcnn_benchmark.report.plots import new_figure, plain_style, shortened
from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation

_COLOURS = [colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2))]
_PREDICATE = {True: ("#d3f2d8", "#23803a"), False: ("white", "0.55")}  # fill and edge, by whether it is right
_LONGEST_SIDE = 1200


@plain_style()
def draw_graph(
    graph: NamedGraph, image: Image.Image | None = None, relations: int = 20, is_right: Sequence[bool] = ()
) -> Figure:
    """The best `relations` and their objects; if there are none, the most confident objects. Right ones are green."""
    shown = graph.relations[:relations]
    nodes = list(dict.fromkeys(end for own in shown for end in (own.subject, own.object)))
    nodes = sorted(nodes or sorted(range(len(graph.objects)), key=lambda row: -graph.objects[row].score)[:relations])
    names, seen = {}, Counter[str]()
    totals = Counter(graph.objects[row].name for row in nodes)
    for row in nodes:
        seen[name := graph.objects[row].name] += 1
        names[row] = shortened(name, 28) + (f" {seen[name]}" if totals[name] > 1 else "")

    scale = float(np.clip((len(nodes) + len(shown)) / 36, 0.6, None)) ** 0.5
    figure = new_figure(12.5 * scale, 6 * scale, layout=None)
    photograph, diagram = figure.add_axes((0.005, 0.01, 0.46, 0.98)), figure.add_axes((0.475, 0.01, 0.52, 0.98))
    _draw_boxes(photograph, graph, image, names)
    _draw_diagram(diagram, names, shown, is_right)
    return figure


def _style(row: int, names: dict[int, str]) -> dict[str, object]:
    colour = _COLOURS[list(names).index(row) % len(_COLOURS)]
    return {"facecolor": tuple(0.65 + 0.35 * np.array(to_rgb(colour))), "edgecolor": colour, "pad": 2, "linewidth": 1.2}


def _draw_boxes(axes: Axes, graph: NamedGraph, image: Image.Image | None, names: dict[int, str]) -> None:
    canvas = Image.new("RGB", (1, 1), "#f0f0f0") if image is None else image.copy()
    canvas.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    axes.imshow(canvas, extent=(0, graph.width, graph.height, 0))
    # A strip of an image gets margins, in which its labels have room.
    x, y = (max(0, other / 2 - own) / 2 for own, other in ((graph.width, graph.height), (graph.height, graph.width)))
    axes.set(xlim=(-x, graph.width + x), ylim=(graph.height + y, -y))
    axes.set_axis_off()
    placer = LabelPlacer(axes)
    for row, name in names.items():
        (x1, y1, x2, y2), style = graph.objects[row].box, _style(row, names)
        axes.add_patch(
            Rectangle((x1, y1), x2 - x1 + 1, y2 - y1 + 1, fill=False, color=style["edgecolor"], linewidth=1.8)
        )
        middle = (x1 + x2) / 2
        placer.place(name, [(middle, y1), (middle, y2), (x1, y1), (x2, y1), (x1, y2), (x2, y2)], bbox=style)


def _draw_diagram(axes: Axes, names: dict[int, str], relations: Sequence[Relation], is_right: Sequence[bool]) -> None:
    """Each predicate is a node too, between its subject and its object."""
    axes.set(xlim=(-0.09, 1.09), ylim=(-0.05, 1.05))
    axes.set_axis_off()
    placer = LabelPlacer(axes)
    if not names:
        placer.place("nothing was found", [(0.5, 0.5)])
        return
    place_of = {row: place for place, row in enumerate(names)}
    links = [
        link
        for middle, own in enumerate(relations, len(names))
        for link in ((place_of[own.subject], middle), (middle, place_of[own.object]))
    ]
    positions = _layout(len(names) + len(relations), links)
    for (row, name), position in zip(names.items(), positions, strict=False):
        placer.place(name, [position], leader=False, margin=5, bbox=_style(row, names), fontweight="bold")
    for number, (own, position) in enumerate(zip(relations, positions[len(names) :], strict=True)):
        fill, edge = _PREDICATE[bool(number < len(is_right) and is_right[number])]
        frame = {"facecolor": fill, "edgecolor": edge, "pad": 1.5, "linewidth": 0.6}
        placer.place(shortened(own.predicate, 28), [position], leader=False, margin=5, bbox=frame, fontstyle="italic")

    centres, halves = (placer.taken[:, 2:] + placer.taken[:, :2]) / 2, (placer.taken[:, 2:] - placer.taken[:, :2]) / 2
    for source, target in links:
        way = centres[target] - centres[source]
        start, end = (
            centres[node] + sign * way / (np.abs(way) / (halves[node] - 5)).max().clip(min=1)
            for node, sign in ((source, 1), (target, -1))
        )
        tail, head = axes.transData.inverted().transform([start, end])
        kind = "-|>" if target < len(names) else "-"
        axes.add_artist(
            FancyArrowPatch(
                tail, head, arrowstyle=kind, mutation_scale=10, shrinkA=0, shrinkB=0, color="0.35", linewidth=0.8
            )
        )


def _layout(count: int, links: list[tuple[int, int]]) -> np.ndarray:
    """[count, 2] in the unit square, by stress majorisation, which keeps unconnected parts near each other too."""
    graph = networkx.empty_graph(count)
    graph.add_edges_from(links)
    hops = networkx.floyd_warshall_numpy(graph)
    apart = np.isinf(hops)
    hops[apart] = 0.6 * hops[~apart].max() + 1.5
    # Two predicates between the same two objects must not lie on one line.
    neighbours = [frozenset(graph[node]) for node in range(count)]
    twins = np.array([[len(first) == 2 and first == second for second in neighbours] for first in neighbours])
    hops[twins & (hops > 0)] = 1
    weights = (1 - np.eye(count)) * hops.clip(min=1) ** -2.0
    layouts = np.random.default_rng(0).normal(size=(6, count, 2))  # several starts, since one may end tangled
    for _ in range(120):
        offsets = layouts[:, :, None] - layouts[:, None]
        distances = np.linalg.norm(offsets, axis=3).clip(min=1e-6)
        wanted = layouts[:, None] + offsets * (hops / distances)[..., None]
        layouts = (weights[..., None] * wanted).sum(2) / weights.sum(1)[:, None].clip(min=1e-9)
    best = layouts[(weights * (distances - hops) ** 2).sum((1, 2)).argmin()]
    best = best - best.mean(0)
    best = best @ np.linalg.eigh(best.T @ best)[1][:, ::-1]  # the longer way lies across
    return 0.5 + (best - (best.max(0) + best.min(0)) / 2) / np.ptp(best, axis=0).clip(min=2)
