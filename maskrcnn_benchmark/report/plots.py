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
from PIL import Image

from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.report.curves import Metrics
from maskrcnn_benchmark.report.fonts import font_for
from maskrcnn_benchmark.report.label_placement import LabelPlacer
from maskrcnn_benchmark.report.runs import Benchmark, Run, column_title

_STYLE = {
    "text.parse_math": False,  # a name such as $x$ is text
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
    "font.size": 9,
    "figure.dpi": 130,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_SIGNATURE = "Drawn by sgg-scr"
_JPEG_OPTIONS = {"pil_kwargs": {"quality": 88, "comment": _SIGNATURE}}
_FORMAT_OPTIONS: dict[str, dict[str, Any]] = {
    "jpg": _JPEG_OPTIONS,
    "jpeg": _JPEG_OPTIONS,
    "png": {"metadata": {"Software": _SIGNATURE}},
    "svg": {"metadata": {"Creator": _SIGNATURE}},
    "pdf": {"metadata": {"Creator": _SIGNATURE, "CreationDate": None}},
}
_INKS = ("#1c1e21", "#1f5fa8", "#b3261e", "#1b7837", "#7b3294", "#a6611a", "#01787a")
_CROWDED_ABOVE = 12  # points in a trade-off plot


@contextmanager
def plain_style() -> Iterator[None]:
    """Draw in one fixed style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `font_for` has said so, once
        yield


def new_figure(width: float, height: float, layout: Any = "constrained") -> Figure:
    figure = Figure((width, height), layout=layout)
    FigureCanvasAgg(figure)
    return figure


@plain_style()
def encoded(figure: Figure, kind: str = "png") -> bytes:
    """The figure as the content of a file of that kind."""
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, **_FORMAT_OPTIONS.get(kind, {}))
    return stream.getvalue()


def as_picture(figure: Figure) -> Image.Image:
    return Image.open(io.BytesIO(encoded(figure))).convert("RGB")


def is_our_figure(path: Path) -> bool:
    """Whether the file is a PNG, JPEG, SVG or PDF that `save_figure` wrote."""
    return _SIGNATURE.encode() in path.read_bytes()


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_path(path, durable=False) as partial:
        partial.write_bytes(encoded(figure, path.suffix[1:].lower()))


def shortened(name: str, limit: int = 70) -> str:
    """The name with its middle left out, if it has more than `limit` characters."""
    if len(name) <= limit:
        return name
    start_length = limit // 2
    end_length = limit - start_length - 1
    return f"{name[:start_length]}…{name[-end_length:]}"


def add_legend(owner: Axes | Figure, handles: Sequence[Any], names: Sequence[str], **style: Any) -> None:
    # The space keeps matplotlib from dropping a name that starts with an underscore.
    owner.legend(handles, [f" {shortened(name)}" for name in names], prop={"size": 8, **font_for(names)}, **style)


@plain_style()
def trade_off_figure(
    points: Mapping[str, Sequence[Metrics]], lines: Mapping[str, Sequence[Metrics]], rank: str, title: str = ""
) -> Figure:
    """Plot mR against R at K = `rank`.

    Each of `points` is a method, with the metrics of each of its seeds. Each of `lines` is a trade-off curve.
    """
    is_crowded = len(points) > _CROWDED_ABOVE
    figure = new_figure(11, 8) if is_crowded else new_figure(7.5, 4.8)
    axes = figure.subplots()
    axes.set(xlabel=f"R@{rank}", ylabel=f"mR@{rank}")
    axes.set_title(title, **font_for([title]))
    axes.grid(color="0.92")

    traces = [_coordinates(line, rank) for line in lines.values()]
    handles = []
    for trace in traces:
        recalls, mean_recalls = trace.T
        handles += axes.plot(recalls, mean_recalls, ".-", linewidth=1.2, markersize=3)

    colours = dict(zip(points, itertools.cycle(_INKS), strict=False))  # they tie a label to its point in a crowd
    means = {}
    for name, seeds in points.items():
        means[name] = _draw_mean_of_seeds(axes, _coordinates(seeds, rank), colours[name])
    axes.margins(x=0.2 if points else 0.05, y=0.1)
    if is_crowded:  # the points get the room, and the curves run off the edge
        low = min(recall for recall, _ in means.values())
        high = max(recall for recall, _ in means.values())
        axes.set_xlim(low - 0.05 * (high - low) - 0.1, high + 0.2 * (high - low) + 0.1)
    if handles:
        add_legend(axes, handles, list(lines))

    # Labels are placed in pixels, so the layout must not change after this.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    placer = LabelPlacer(axes)
    placer.keep_points_clear(list(means.values()), radius=4)
    for trace in traces:
        placer.keep_points_clear(trace, radius=2)
    if legend := axes.get_legend():
        placer.keep_boxes_clear(np.array(legend.get_window_extent().extents))
    for name, mean in means.items():
        placer.place(shortened(name, 50), [mean], fontsize=7, color=colours[name])
    return figure


def _coordinates(results: Sequence[Metrics], rank: str) -> np.ndarray:
    """[results, 2] R and mR, in percent."""
    return 100 * np.array([(metrics[f"R@{rank}"], metrics[f"mR@{rank}"]) for metrics in results])


def _draw_mean_of_seeds(axes: Axes, coordinates: np.ndarray, colour: str) -> np.ndarray:
    """Draw the mean of [seeds, 2] coordinates with their standard deviations, and return it."""
    mean = coordinates.mean(0)
    x, y = mean
    x_deviation, y_deviation = coordinates.std(0, ddof=1) if len(coordinates) > 1 else (0.0, 0.0)
    axes.errorbar(
        x, y, xerr=x_deviation, yerr=y_deviation, fmt="o", color=colour, markersize=3.5, linewidth=0.8, zorder=3
    )
    return mean


def trade_off_of(runs: Sequence[Run]) -> Figure | None:
    """The trade-off plot of runs of one task on one benchmark, or None if none has both recalls."""
    benchmark = runs[0].benchmark
    rank = "50" if benchmark.protocol == "open_images" else "100"
    points: dict[str, list[Metrics]] = {}
    lines = {}
    for run in runs:
        metrics = run.result["metrics"]
        if metrics.get(f"R@{rank}") is not None and metrics.get(f"mR@{rank}") is not None:
            points.setdefault(run.name, []).append(metrics)
        lines.update(_curve_lines(run, benchmark))
    if not points:
        return None
    return trade_off_figure(points, lines, rank, column_title(runs))


def _curve_lines(run: Run, benchmark: Benchmark) -> dict[str, Sequence[Metrics]]:
    """The points of the run's curves on this benchmark, by their text in the legend."""
    benchmark_by_name = Benchmark.of(run.result, by_content=False)  # a curve of release 0.2 has no digest of its split
    lines = {}
    for curve in run.curves:
        name = f"{run.name}, {curve.scorer} scorer, {curve.option} {curve.values[0]:g} to {curve.values[-1]:g}"
        for trace in curve.traces:
            if Benchmark.of(trace) in (benchmark, benchmark_by_name):
                lines[name] = trace["points"]
    return lines
