"""The report as one HTML page, with its pictures inside it and no script."""

import base64
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from maskrcnn_benchmark.data.images import read_image
from maskrcnn_benchmark.report import comparison, formats, run_plots
from maskrcnn_benchmark.report.comparison import Run, Table
from maskrcnn_benchmark.report.drawing import draw_graph
from maskrcnn_benchmark.report.plots import encoded, trade_off_of
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.files import read_json
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.progress import progress

_GALLERY_RUNS = 3


@dataclass
class Picture:
    section: str
    caption: str
    draw: Callable[[], Figure | None]
    kind: str = "png"
    folded: bool = False
    source: str = ""  # a data URL, once it is drawn


def render_page(runs: Sequence[Run], tables: Sequence[Table]) -> str:
    ours = [run for run in runs if not run.is_quoted]
    columns = comparison.by_column(ours)
    pictures = [picture for column in columns for picture in _pictures(column, named=len(columns) > 1)]
    for picture in progress(pictures, "Drawing", len(pictures), "picture"):
        if (figure := picture.draw()) is not None:
            media = "jpeg" if picture.kind == "jpg" else picture.kind
            picture.source = f"data:image/{media};base64,{base64.b64encode(encoded(figure, picture.kind)).decode()}"
    sections: dict[str, list[Picture]] = {}
    for picture in filter(lambda picture: picture.source, pictures):
        sections.setdefault(picture.section, []).append(picture)
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        tables=tables,
        differences=_differences(ours),
        sections=sections,
        figure=formats.figure,
        spans=formats.task_spans,
    )


def _differences(runs: Sequence[Run]) -> list[tuple[str, str, list[tuple[str, str]]]]:
    """For each run: its name, its folder, and its values of the keys on which the runs disagree."""
    settings = [run.settings for run in runs if run.settings]
    keys = {key for own in settings for key in own}
    values = {key: [own[key] for own in settings if key in own] for key in sorted(keys)}
    differing = [key for key, own in values.items() if len(set(map(repr, own))) > 1]
    return [
        (
            run.name,
            str(run.file.parent),
            [(key, comparison.shown(run.settings[key])) for key in differing if key in run.settings],
        )
        for run in runs
    ]


def _pictures(runs: Sequence[Run], named: bool) -> Iterator[Picture]:
    """For runs of one task on one benchmark. A method's first seed stands for it where seeds cannot be averaged."""
    where = f"{comparison.TASK_TITLES[runs[0].task]} on {runs[0].benchmark}. " if named else ""
    firsts = {run.name: run for run in reversed(runs)}
    firsts = {name: firsts[name] for name in dict.fromkeys(run.name for run in runs)}
    folders = {name: run.folder for name, run in firsts.items() if run.settings}
    training = Picture(
        "Training",
        f"{where}Losses of different kinds are not on one scale.",
        partial(run_plots.training_figure, folders),
    )
    if not runs[0].benchmark.relations:
        yield training
        return
    yield Picture("Mean recall against recall", f"{where}Up and to the right is better.", partial(trade_off_of, runs))

    of_training = next((run.result for run in runs if run.result.get("training_counts")), None)
    counted = of_training or runs[0].result
    counts = dict(
        zip(counted["predicates"], counted["training_counts" if of_training else "predicate_counts"], strict=True)
    )
    names = sorted(counts, key=lambda name: -counts[name])
    source = "the training set" if of_training else "this split"
    metric = "R@50" if runs[0].benchmark.protocol == "open_images" else "R@100"
    recalls = {
        name: np.mean(own, 0)
        for name in firsts
        if (
            own := [
                _recalls(run, metric, names)
                for run in runs
                if run.name == name and metric in run.result["per_predicate"]
            ]
        )
    }
    if recalls:
        caption = f"{where}Most frequent in {source} first, as in the paper's Figure 4."
        yield Picture("Recall by predicate", caption, partial(run_plots.recall_figure, names, recalls, metric))
    draw = partial(run_plots.distribution_figure, names, [counts[name] for name in names], source)
    yield Picture("Predicate distribution", f"{where}As in the paper's Figure 1, on a logarithmic scale.", draw)

    details = {
        name: read_json(file)
        for name, run in firsts.items()
        if (file := run.file.with_name("details.json")).is_file() and run.settings
    }
    for name, own in details.items():
        order = [firsts[name].result["predicates"].index(predicate) for predicate in names]
        draw = partial(run_plots.confusion_figure, names, np.array(own["confusion"])[np.ix_(order, order)])
        caption = f"{where}{name}: the best predicate of each true relation whose two objects were found."
        yield Picture("Confusions", caption, draw, folded=len(details) > 2)
    yield training
    for name, folder in folders.items():
        if (file := folder / "loss_by_predicate.json").is_file():
            content = read_json(file)
            quantities = {key: [own.get(predicate) for predicate in names] for key, own in content.items()}
            caption = f"{where}{name}: means over the last steps of training, as in the paper's Figures 3 and 5."
            yield Picture(
                "The loss by predicate",
                caption,
                partial(run_plots.loss_figure, names, quantities),
                folded=len(folders) > 3,
            )
    yield from _gallery(dict(list(details.items())[:_GALLERY_RUNS]), where)


def _recalls(run: Run, metric: str, names: Sequence[str]) -> list[float]:
    rows = zip(
        run.result["predicates"], run.result["per_predicate"][metric], run.result["predicate_counts"], strict=True
    )
    by_name = {name: recall if count else np.nan for name, recall, count in rows}
    return [by_name[name] for name in names]


def _gallery(details: dict[str, Any], where: str) -> Iterator[Picture]:
    section = "Predicted against true graphs"
    for first in next(iter(details.values()))["examples"] if details else ():
        yield Picture(section, f"{where}Image {first['id']}: as annotated.", partial(_example, first, "true"), "jpg")
        for name, own in details.items():
            for example in (each for each in own["examples"] if each["id"] == first["id"]):
                caption = f"Image {first['id']}: the best relations of {name}. Those in green are annotated."
                yield Picture(section, caption, partial(_example, example, "predicted"), "jpg")


def _example(example: dict[str, Any], which: str) -> Figure:
    graph, image, nothing = NamedGraph.from_dict(example[which]), None, np.zeros(0)
    with suppress(InputError):  # the data set has no pixels, or is on another machine
        image = read_image(
            ImageRecord(example["id"], graph.width, graph.height, nothing, nothing, nothing, example["file"])
        )
    return draw_graph(graph, image, is_right=example["is_right"] if which == "predicted" else ())
