"""The plot of mean recall against recall."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from maskrcnn_benchmark.drawing.figures import new_figure, plain_style, shortened
from maskrcnn_benchmark.drawing.fonts import font_for
from maskrcnn_benchmark.drawing.label_placement import LabelPlacer
from maskrcnn_benchmark.report.rows import column_title
from maskrcnn_benchmark.report.short_paths import short_path
from maskrcnn_benchmark.runs.curve import Curve
from maskrcnn_benchmark.runs.result import Metrics
from maskrcnn_benchmark.runs.stored import Run

_INKS = ("#1c1e21", "#1f5fa8", "#b3261e", "#1b7837", "#7b3294", "#a6611a", "#01787a")
_CROWDED_ABOVE = 12  # points in a trade-off plot


def add_legend(owner: Axes | Figure, handles: Sequence[Any], names: Sequence[str], **style: Any) -> None:
    # The space keeps matplotlib from dropping a name that starts with an underscore.
    owner.legend(handles, [f" {shortened(name)}" for name in names], prop={"size": 8, **font_for(names)}, **style)


@plain_style()
def trade_off_figure(
    points: Mapping[str, Sequence[Metrics]], lines: Mapping[str, Sequence[Metrics]], rank: int, title: str = ""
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


def _coordinates(results: Sequence[Metrics], rank: int) -> np.ndarray:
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
    rank = runs[0].result.main_rank
    points: dict[str, list[Metrics]] = {}
    lines = {}
    for run in runs:
        metrics = run.result.metrics
        if metrics.get(f"R@{rank}") is not None and metrics.get(f"mR@{rank}") is not None:
            points.setdefault(run.name, []).append(metrics)
        lines.update(_curve_lines(run))
    if not points:
        return None
    return trade_off_figure(points, lines, rank, column_title(runs))


def curve_figure(curve: Curve) -> Figure:
    """One curve, with a line for each of its splits."""
    splits = [trace.result.split for trace in curve.traces]
    lines = {trace.result.marks.on_name(short_path(trace.result.split, splits)): trace.points for trace in curve.traces}
    return trade_off_figure({}, lines, curve.goal.rank)


def _curve_lines(run: Run) -> dict[str, Sequence[Metrics]]:
    """The points of the run's curves on its benchmark, by their text in the legend."""
    lines: dict[str, Sequence[Metrics]] = {}
    for curve in run.curves():
        name = f"{run.name}, {curve.scorer} scorer, {curve.option} {curve.values[0]:g} to {curve.values[-1]:g}"
        for trace in curve.traces:
            if trace.result.benchmark in (run.result.benchmark, run.result.benchmark_by_name):
                lines[name] = trace.points
    return lines
