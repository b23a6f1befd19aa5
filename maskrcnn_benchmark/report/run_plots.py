"""The plots that look inside runs: by predicate, and over the steps of training."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from maskrcnn_benchmark.report.plots import add_legend, new_figure, plain_style, shortened

_MOST_BARS = 5  # runs side by side; more become a heat map
_MOST_NAMED = 80  # predicates along an axis
_TRAINING_TAGS = {"train/loss": 1, "val/R@100": 100, "val/mR@100": 100, "val/score_wtd": 100, "val/mAP@0.5": 100}


def _name_predicates(axes: Axes, names: Sequence[str], along_y: bool = False) -> None:
    places = range(0, len(names), -(-len(names) // _MOST_NAMED))
    labels, size = [shortened(names[place], 24) for place in places], 8 if len(places) <= 55 else 6
    if along_y:
        axes.set_yticks(places, labels, fontsize=size)
    else:
        axes.set_xticks(places, labels, rotation=60, ha="right", rotation_mode="anchor", fontsize=size)
        axes.set_xlim(-0.7, len(names) - 0.3)


@plain_style()
def distribution_figure(names: Sequence[str], counts: Sequence[int], of: str) -> Figure:
    figure = new_figure(10, 3.4)
    axes = figure.subplots()
    axes.bar(range(len(names)), counts)
    axes.set(ylabel=f"relations in {of}", yscale="log", ylim=(0.7, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter("")
    _name_predicates(axes, names)
    return figure


@plain_style()
def recall_figure(names: Sequence[str], recalls: Mapping[str, np.ndarray], metric: str) -> Figure:
    """`recalls` holds each run's fractions, with NaN for a predicate that the split lacks."""
    as_bars = len(recalls) <= _MOST_BARS
    figure = new_figure(10, 3.8 if as_bars else 1.6 + 0.19 * len(recalls))
    axes = figure.subplots()
    if as_bars:
        width = 0.84 / len(recalls)
        starts = np.arange(len(names)) - 0.42
        bars = [axes.bar(starts + n * width, 100 * own, width, align="edge") for n, own in enumerate(recalls.values())]
        axes.set(ylabel=metric, ylim=(0, 100))
        add_legend(figure, bars, list(recalls), loc="outside upper center", ncols=min(3, len(bars)))
    else:
        cells = axes.imshow(100 * np.array(list(recalls.values())), aspect="auto", cmap="viridis", vmin=0, vmax=100)
        axes.set_yticks(range(len(recalls)), [shortened(name, 44) for name in recalls], fontsize=8)
        figure.colorbar(cells, label=metric, pad=0.01)
    _name_predicates(axes, names)
    return figure


@plain_style()
def confusion_figure(names: Sequence[str], counts: np.ndarray) -> Figure:
    side = float(np.clip(2.5 + 0.13 * len(names), 4.5, 9))
    figure = new_figure(side + 0.9, side)
    axes = figure.subplots()
    cells = axes.imshow(100 * counts / counts.sum(1, keepdims=True).clip(min=1), cmap="Blues", vmin=0, vmax=100)
    axes.set(xlabel="predicted", ylabel="true")
    _name_predicates(axes, names)
    _name_predicates(axes, names, along_y=True)
    figure.colorbar(cells, label="% of the true predicate", shrink=0.6)
    return figure


@plain_style()
def loss_figure(names: Sequence[str], quantities: Mapping[str, Sequence[float | None]]) -> Figure:
    figure = new_figure(10, 1.2 + 1.9 * len(quantities))
    panels = figure.subplots(len(quantities), sharex=True, squeeze=False)[:, 0]
    for axes, (quantity, values) in zip(panels, quantities.items(), strict=True):
        axes.bar(range(len(names)), np.array(values, float))
        axes.set(ylabel=quantity)
    _name_predicates(panels[-1], names)
    return figure


@plain_style()
def training_figure(folders: Mapping[str, Path]) -> Figure | None:
    """From the TensorBoard events in each run's folder."""
    events = {name: EventAccumulator(str(folder), {"scalars": 2000}).Reload() for name, folder in folders.items()}
    present = [tag for tag in _TRAINING_TAGS if any(tag in own.Tags()["scalars"] for own in events.values())][:3]
    if not present:
        return None
    figure, handles = new_figure(10, 3 + 0.2 * -(-len(folders) // 3)), {}
    for axes, tag in zip(figure.subplots(1, len(present), squeeze=False)[0], present, strict=True):
        axes.set(xlabel="step", title=tag.replace("val/", "validation ").replace("train/", "training "))
        for number, (name, own) in enumerate(events.items()):
            if tag in own.Tags()["scalars"]:
                steps, values = np.array([(event.step, event.value) for event in own.Scalars(tag)]).T
                line = ("-", "--", ":", "-.")[number // 10 % 4]
                style = {"color": f"C{number % 10}", "linestyle": line, "marker": "." * (len(steps) < 30) or None}
                [handles[name]] = axes.plot(steps, _TRAINING_TAGS[tag] * values, linewidth=1.1, **style)
    add_legend(figure, list(handles.values()), list(handles), loc="outside lower center", ncols=3)
    return figure
