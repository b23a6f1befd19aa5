"""The plots that look inside runs: by predicate, and over the steps of training."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from maskrcnn_benchmark.drawing.figures import new_figure, plain_style, shortened
from maskrcnn_benchmark.drawing.fonts import font_for
from maskrcnn_benchmark.report.plots.colours import INKS, LINE_STYLES, OF_NO_RUN
from maskrcnn_benchmark.report.plots.trade_off import add_legend

_MOST_BARS = 5  # runs side by side; more become a heat map
_MOST_NAMED = 80  # predicates along an axis
_TRAINING_TAGS = ("train/loss", "val/R@100", "val/mR@100", "val/score_wtd", "val/mAP@0.5")
_MOST_PANELS = 3  # of those tags
_LEGEND_COLUMNS = 3


def _name_predicates(axes: Axes, names: Sequence[str], along_y: bool = False) -> None:
    """Write the predicates along an axis, skipping some if they are too many."""
    step = math.ceil(len(names) / _MOST_NAMED)
    ticks = range(0, len(names), step)
    labels = [shortened(names[tick], 28) for tick in ticks]
    font = {"fontsize": 8 if len(ticks) <= 55 else 7, **font_for(labels)}
    if along_y:
        axes.set_yticks(ticks, labels, **font)
    else:
        axes.set_xticks(ticks, labels, rotation=60, ha="right", rotation_mode="anchor", **font)
        axes.set_xlim(-0.7, len(names) - 0.3)


@plain_style()
def distribution_figure(names: Sequence[str], counts: Sequence[int], counted_on: str) -> Figure:
    """Bars of the number of relations of each predicate."""
    figure = new_figure(10, 3.4)
    axes = figure.subplots()
    axes.bar(range(len(names)), counts, color=OF_NO_RUN)
    axes.set(ylabel=f"relations in {counted_on}", yscale="log", ylim=(0.7, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter("")
    _name_predicates(axes, names)
    return figure


@plain_style()
def recall_figure(
    names: Sequence[str], recalls: Mapping[str, np.ndarray], colours: Mapping[str, str], metric: str
) -> Figure:
    """The recall of each predicate in each run: as bars for a few runs, and as a heat map for many.

    `recalls` holds each run's [R - 1] fractions, with NaN for a predicate that the split lacks.
    """
    if len(recalls) <= _MOST_BARS:
        return _recall_bars(names, recalls, colours, metric)
    return _recall_heat_map(names, recalls, metric)


def _recall_bars(
    names: Sequence[str], recalls: Mapping[str, np.ndarray], colours: Mapping[str, str], metric: str
) -> Figure:
    figure = new_figure(10, 3.8)
    axes = figure.subplots()
    group_width = 0.84
    bar_width = group_width / len(recalls)
    group_starts = np.arange(len(names)) - group_width / 2
    bars = []
    for number, (name, run_recalls) in enumerate(recalls.items()):
        starts = group_starts + number * bar_width
        bars.append(axes.bar(starts, 100 * run_recalls, bar_width, align="edge", color=colours[name]))
    axes.set(ylabel=metric, ylim=(0, 100))
    add_legend(figure, bars, list(recalls), loc="outside upper center", ncols=min(_LEGEND_COLUMNS, len(bars)))
    _name_predicates(axes, names)
    return figure


def _recall_heat_map(names: Sequence[str], recalls: Mapping[str, np.ndarray], metric: str) -> Figure:
    figure = new_figure(10, 1.6 + 0.19 * len(recalls))
    axes = figure.subplots()
    cells = axes.imshow(100 * np.array(list(recalls.values())), aspect="auto", cmap="viridis", vmin=0, vmax=100)
    axes.set_yticks(range(len(recalls)), [shortened(name, 44) for name in recalls], fontsize=8, **font_for(recalls))
    figure.colorbar(cells, label=metric, pad=0.01)
    _name_predicates(axes, names)
    return figure


@plain_style()
def confusion_figure(names: Sequence[str], counts: np.ndarray) -> Figure:
    """A heat map of [R - 1, R - 1] counts of true against predicted predicates."""
    side = float(np.clip(2.5 + 0.13 * len(names), 4.5, 9))
    figure = new_figure(side + 0.9, side)
    axes = figure.subplots()
    row_percentages = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    cells = axes.imshow(row_percentages, cmap="Greys", vmin=0, vmax=100)
    axes.set(xlabel="predicted", ylabel="true")
    _name_predicates(axes, names)
    _name_predicates(axes, names, along_y=True)
    figure.colorbar(cells, label="% of the true predicate", shrink=0.6)
    return figure


@plain_style()
def loss_figure(names: Sequence[str], quantities: Mapping[str, Sequence[float | None]], colour: str) -> Figure:
    """A panel for each quantity of the loss, with a bar for each predicate."""
    figure = new_figure(10, 1.2 + 1.9 * len(quantities))
    panels = figure.subplots(len(quantities), sharex=True, squeeze=False)[:, 0]
    for axes, (quantity, values) in zip(panels, quantities.items(), strict=True):
        axes.bar(range(len(names)), np.array(values, float), color=colour)
        axes.set_ylabel(quantity, **font_for([quantity]))
    _name_predicates(panels[-1], names)
    return figure


@plain_style()
def training_figure(folders: Mapping[str, Path], colours: Mapping[str, str]) -> Figure | None:
    """The loss and the validation metrics by step, from the TensorBoard events in each run's folder, if any."""
    events = {name: EventAccumulator(str(folder), {"scalars": 2000}).Reload() for name, folder in folders.items()}
    logged_tags = set()
    for run_events in events.values():
        logged_tags.update(run_events.Tags()["scalars"])
    tags = [tag for tag in _TRAINING_TAGS if tag in logged_tags][:_MOST_PANELS]
    if not tags:
        return None

    legend_rows = math.ceil(len(folders) / _LEGEND_COLUMNS)
    figure = new_figure(10, 3 + 0.2 * legend_rows)
    [panels] = figure.subplots(1, len(tags), squeeze=False)
    lines = {}
    for axes, tag in zip(panels, tags, strict=True):
        axes.set(xlabel="step", title=tag.replace("val/", "validation ").replace("train/", "training "))
        for name, run_events in events.items():
            if tag in run_events.Tags()["scalars"]:
                line_style = LINE_STYLES[list(colours).index(name) // len(INKS) % len(LINE_STYLES)]
                lines[name] = _plot_scalar(axes, run_events, tag, colours[name], line_style)
        if tag.startswith("val/"):
            axes.set_ylim(np.clip(axes.get_ylim(), 0, 100))
    add_legend(figure, list(lines.values()), list(lines), loc="outside lower center", ncols=_LEGEND_COLUMNS)
    return figure


def _plot_scalar(axes: Axes, events: EventAccumulator, tag: str, colour: str, line_style: str) -> Line2D:
    scalars = events.Scalars(tag)
    steps = [scalar.step for scalar in scalars]
    values = np.array([scalar.value for scalar in scalars])
    if tag.startswith("val/"):  # a metric, which is shown in percent
        values = 100 * values
    marker = "." if len(steps) < 30 else None
    [line] = axes.plot(steps, values, linewidth=1.1, color=colour, linestyle=line_style, marker=marker)
    return line
