"""The plot of mean recall against recall."""

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from maskrcnn_benchmark.drawing.figures import new_figure, plain_style, shortened
from maskrcnn_benchmark.drawing.fonts import font_for
from maskrcnn_benchmark.drawing.label_placement import LabelPlacer
from maskrcnn_benchmark.report.plots.colours import LINE_STYLES, colours_of
from maskrcnn_benchmark.report.rows import column_title
from maskrcnn_benchmark.report.short_paths import short_path
from maskrcnn_benchmark.runs.curve import Curve
from maskrcnn_benchmark.runs.result import Metrics
from maskrcnn_benchmark.runs.stored import Run

_CROWDED_ABOVE = 12  # points in a trade-off plot
_TITLE_WIDTH = 80  # characters
_CLEARANCE = 7  # pixels between a label and any point or error bar
_CHOSEN: dict[str, Any] = {"marker": "o", "markersize": 10, "markerfacecolor": "none", "linestyle": "none"}


@dataclass(frozen=True)
class Line:
    """A trade-off curve."""

    points: Sequence[Metrics]
    chosen: int  # the point that was best on validation
    colour: str
    style: str = "-"


def add_legend(owner: Axes | Figure, handles: Sequence[Any], names: Sequence[str], **style: Any) -> None:
    # The space keeps matplotlib from dropping a name that starts with an underscore.
    owner.legend(handles, [f" {shortened(name)}" for name in names], prop={"size": 8, **font_for(names)}, **style)


@plain_style()
def trade_off_figure(
    points: Mapping[str, Sequence[Metrics]],
    lines: Mapping[str, Line],
    colours: Mapping[str, str],
    rank: int,
    title: str,
) -> Figure:
    """Plot mR against R at K = `rank`.

    Each of `points` is a method, with the metrics of each of its seeds. It has one of the `colours`.
    """
    is_crowded = len(points) > _CROWDED_ABOVE
    figure = new_figure(11, 8) if is_crowded else new_figure(7.5, 4.8)
    axes = figure.subplots()
    axes.set(xlabel=f"R@{rank}", ylabel=f"mR@{rank}")
    axes.set_title(textwrap.fill(title, _TITLE_WIDTH), **font_for([title]))
    axes.grid(color="0.92")

    traces = [_coordinates(line.points, rank) for line in lines.values()]
    handles = []
    for line, trace in zip(lines.values(), traces, strict=True):
        recalls, mean_recalls = trace.T
        handles += axes.plot(recalls, mean_recalls, color=line.colour, linestyle=line.style, linewidth=1.2, marker=".")
        axes.plot(*trace[line.chosen], color=line.colour, clip_on=is_crowded, **_CHOSEN)

    means, deviations = {}, {}
    for name, seeds in points.items():
        means[name], deviations[name] = _draw_mean_of_seeds(axes, _coordinates(seeds, rank), colours[name])
    axes.margins(x=0.2 if points else 0.05, y=0.1)
    if is_crowded:  # the points get the room, and the curves run off the edge
        low = min(recall for recall, _ in means.values())
        high = max(recall for recall, _ in means.values())
        axes.set_xlim(low - 0.05 * (high - low) - 0.1, high + 0.2 * (high - low) + 0.1)
    axes.set(xlim=np.clip(axes.get_xlim(), 0, 100), ylim=np.clip(axes.get_ylim(), 0, 100))
    if handles:
        ring = Line2D([], [], color="0.3", **_CHOSEN)
        add_legend(axes, [*handles, ring], [*lines, "chosen on validation"])

    # Labels are placed in pixels, so the layout must not change after this.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    placer = LabelPlacer(axes)
    for name, mean in means.items():
        for arm in np.diag(deviations[name]):  # the two error bars
            start, end = axes.transData.transform([mean - arm, mean + arm])
            placer.keep_boxes_clear(np.hstack([start - _CLEARANCE, end + _CLEARANCE]))
    for trace in traces:
        placer.keep_points_clear(trace, radius=2)
    if legend := axes.get_legend():
        placer.keep_boxes_clear(np.array(legend.get_window_extent().extents))
    for name, mean in means.items():
        placer.place(shortened(name, 50), [mean], fontsize=7 if is_crowded else 8, color=colours[name])
    return figure


def _coordinates(results: Sequence[Metrics], rank: int) -> np.ndarray:
    """[results, 2] R and mR, in percent."""
    return 100 * np.array([(metrics[f"R@{rank}"], metrics[f"mR@{rank}"]) for metrics in results])


def _draw_mean_of_seeds(axes: Axes, coordinates: np.ndarray, colour: str) -> tuple[np.ndarray, np.ndarray]:
    """Draw the mean of [seeds, 2] coordinates with their standard deviations, and return both."""
    mean = coordinates.mean(0)
    x, y = mean
    deviation = coordinates.std(0, ddof=1) if len(coordinates) > 1 else np.zeros(2)
    axes.errorbar(x, y, xerr=deviation[0], yerr=deviation[1], color=colour, linewidth=0.8, zorder=3)
    axes.plot(x, y, "o", color=colour, markersize=5, zorder=3, clip_on=False)  # whole, also at 0 or 100
    return mean, deviation


def trade_off_of(runs: Sequence[Run], colours: Mapping[str, str]) -> Figure | None:
    """The trade-off plot of runs of one task on one benchmark, or None if none has both recalls."""
    rank = runs[0].result.main_rank
    points: dict[str, list[Metrics]] = {}
    lines = {}
    for run in runs:
        metrics = run.result.metrics
        if metrics.get(f"R@{rank}") is not None and metrics.get(f"mR@{rank}") is not None:
            points.setdefault(run.name, []).append(metrics)
        lines.update(_curve_lines(run, colours[run.name]))
    if not points:
        return None
    return trade_off_figure(points, lines, colours, rank, column_title(runs))


def curve_figure(curve: Curve) -> Figure:
    """One curve, with a line for each of its splits."""
    splits = [trace.result.split for trace in curve.traces]
    names = [trace.result.marks.on_name(short_path(trace.result.split, splits)) for trace in curve.traces]
    colours = colours_of(names)
    lines = {}
    for name, trace in zip(names, curve.traces, strict=True):
        lines[name] = Line(trace.points, curve.chosen, colours[name])
    title = f"{curve.option} {curve.values[curve.chosen]:g} has the best {curve.goal.metric} on validation"
    if curve.goal.min_recall:
        title += f", with R@{curve.goal.rank} at least {curve.goal.min_recall:g}"
    return trade_off_figure({}, lines, {}, curve.goal.rank, title)


def _curve_lines(run: Run, colour: str) -> dict[str, Line]:
    """The run's curves on its benchmark, by their text in the legend."""
    lines = {}
    for curve, style in zip(run.curves(), itertools.cycle(LINE_STYLES)):
        scorer = curve.scorer.replace("_", " ")
        model = run.name if scorer in run.name.lower().replace("_", " ") else f"{run.name} with {scorer}"
        name = f"{model}, {curve.option} {curve.values[0]:g} to {curve.values[-1]:g}"
        for trace in curve.traces:
            if trace.result.benchmark in (run.result.benchmark, run.result.benchmark_by_name):
                lines[name] = Line(trace.points, curve.chosen, colour, style)
    return lines
