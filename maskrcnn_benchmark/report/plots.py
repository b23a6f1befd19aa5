"""Plots. They use no pyplot, so they need no display and leave a notebook's state alone."""

import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.report.curves import Metrics
from maskrcnn_benchmark.report.label_placement import LabelPlacer
from maskrcnn_benchmark.report.runs import TASK_TITLES, Benchmark, Run

_STYLE = {
    "text.parse_math": False,  # a name such as $x$ is text
    "font.size": 9,
    "figure.dpi": 130,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_SIGNATURE = "Drawn by sgg-scr"
_JPEG = {"pil_kwargs": {"quality": 88, "comment": _SIGNATURE}}
_FORMAT_OPTIONS: dict[str, dict[str, Any]] = {
    "jpg": _JPEG,
    "jpeg": _JPEG,
    "png": {"metadata": {"Software": _SIGNATURE}},
    "svg": {"metadata": {"Creator": _SIGNATURE}},
    "pdf": {"metadata": {"Creator": _SIGNATURE}},
}
_INKS = ("#1c1e21", "#1f5fa8", "#b3261e", "#1b7837", "#7b3294", "#a6611a", "#01787a")


@contextmanager
def plain_style() -> Iterator[None]:
    """Whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_figure(width: float, height: float, layout: Any = "constrained") -> Figure:
    figure = Figure((width, height), layout=layout)
    FigureCanvasAgg(figure)
    return figure


@plain_style()
def encoded(figure: Figure, kind: str = "png") -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, **_FORMAT_OPTIONS.get(kind, {}))
    return stream.getvalue()


def is_our_figure(path: Path) -> bool:
    """Whether the file is a PNG, JPEG, SVG or PDF that `save_figure` wrote."""
    return _SIGNATURE.encode() in path.read_bytes()


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_path(path, durable=False) as partial:
        partial.write_bytes(encoded(figure, path.suffix[1:].lower()))


def shortened(name: str, limit: int = 70) -> str:
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[-limit // 2 + 1 :]}"


def add_legend(owner: Axes | Figure, handles: Sequence[Any], names: Sequence[str], **style: Any) -> None:
    # The space keeps matplotlib from dropping a name that starts with an underscore.
    owner.legend(handles, [f" {shortened(name)}" for name in names], fontsize=8, **style)


@plain_style()
def trade_off_figure(
    points: Mapping[str, Sequence[Metrics]], lines: Mapping[str, Sequence[Metrics]], rank: str, title: str = ""
) -> Figure:
    """mR against R. A point is a method, with the metrics of each of its seeds."""

    def coordinates(own: Sequence[Metrics]) -> np.ndarray:
        return 100 * np.array([(metrics[f"R@{rank}"], metrics[f"mR@{rank}"]) for metrics in own])

    is_crowded = len(points) > 12
    figure = new_figure(*((11, 8) if is_crowded else (7.5, 4.8)))
    axes = figure.subplots()
    axes.set(xlabel=f"R@{rank}", ylabel=f"mR@{rank}", title=title)
    axes.grid(color="0.92")
    traces = [coordinates(own) for own in lines.values()]
    handles = [axes.plot(*trace.T, ".-", linewidth=1.2, markersize=3)[0] for trace in traces]
    means = {name: coordinates(own).mean(0) for name, own in points.items()}
    colours = dict(zip(points, itertools.cycle(_INKS), strict=False))  # they tie a label to its point in a crowd
    for name, own in points.items():
        (x, y), (dx, dy) = means[name], coordinates(own).std(0, ddof=len(own) > 1)
        axes.errorbar(x, y, dy, dx, "o", color=colours[name], markersize=3.5, linewidth=0.8, zorder=3)
    axes.margins(0.2 if points else 0.05, 0.1)
    if is_crowded:  # the points get the room, and the curves run off the edge
        low, high = (end(recall for recall, _ in means.values()) for end in (min, max))
        axes.set_xlim(low - 0.05 * (high - low) - 0.1, high + 0.2 * (high - low) + 0.1)
    if handles:
        add_legend(axes, handles, list(lines))

    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    placer = LabelPlacer(axes)
    placer.keep_clear(list(means.values()), 4)
    placer.keep_clear(np.concatenate([np.zeros((0, 2)), *traces]), 2)
    if legend := axes.get_legend():
        placer.taken = np.vstack([placer.taken, legend.get_window_extent().extents])
    for name, mean in means.items():
        placer.place(shortened(name, 50), [mean], fontsize=7, color=colours[name])
    return figure


def trade_off_of(runs: Sequence[Run]) -> Figure | None:
    """For runs of one task on one benchmark."""
    benchmark = runs[0].benchmark
    rank = "50" if benchmark.protocol == "open_images" else "100"
    points: dict[str, list[Metrics]] = {}
    lines = {}
    for run in runs:
        if None not in (run.result["metrics"].get(f"{name}@{rank}") for name in ("R", "mR")):
            points.setdefault(run.name, []).append(run.result["metrics"])
        for curve in run.curves:
            for trace in curve.traces:
                if Benchmark.of(trace) in (benchmark, Benchmark.of(run.result, by_content=False)):
                    option = f"{curve.key.rpartition('.')[2]} {curve.values[0]:g} to {curve.values[-1]:g}"
                    lines[f"{run.name}, {curve.scorer} scorer, {option}"] = trace["points"]
    return trade_off_figure(points, lines, rank, f"{TASK_TITLES[runs[0].task]} on {benchmark}") if points else None
