"""Which pictures the report's page has, and their captions."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.report import run_plots
from maskrcnn_benchmark.report.drawing import draw_graph
from maskrcnn_benchmark.report.plots import trade_off_of
from maskrcnn_benchmark.report.runs import Run
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.record import Record

_GALLERY_RUNS = 3
_MOST_UNFOLDED = 2  # runs with a picture each; the pictures of more open on a click


@dataclass
class Picture:
    """One picture of the page. All are listed before any is drawn, so that a progress bar knows their number."""

    section: str
    caption: str
    draw: Callable[[], Figure | None]
    kind: str = "png"  # or "jpeg"
    folded: bool = False
    source: str = ""  # a data URL, once it is drawn


def column_pictures(runs: Sequence[Run]) -> Iterator[Picture]:
    """The pictures for runs of one task on one benchmark.

    A method's first seed stands for it where seeds cannot be averaged.
    """
    seeds_by_name: dict[str, list[Run]] = {}
    for run in runs:
        seeds_by_name.setdefault(run.name, []).append(run)
    first_seeds = {name: seeds[0] for name, seeds in seeds_by_name.items() if seeds[0].settings}
    details = _read_existing({name: run.file.with_name("details.json") for name, run in first_seeds.items()})

    counts, counted_on = _predicate_counts(runs)
    predicates = list(counts)
    if predicates:
        yield Picture("Mean recall against recall", "Up and to the right is better.", partial(trade_off_of, runs))
        metric = "R@50" if runs[0].benchmark.protocol == "open_images" else "R@100"
        yield _recall_picture(seeds_by_name, predicates, metric, counted_on)
        draw = partial(run_plots.distribution_figure, predicates, list(counts.values()), counted_on)
        yield Picture("Predicate distribution", "As in the paper's Figure 1.", draw)
        yield from _confusion_pictures(first_seeds, details, predicates)

    folders = {name: run.folder for name, run in first_seeds.items() if _was_trained_in_its_folder(run)}
    draw_training = partial(run_plots.training_figure, folders)
    yield Picture("Training", "Losses of different kinds are not on one scale.", draw_training)
    yield from _loss_pictures(folders, predicates)
    yield from _gallery(details)


def _read_existing(files: dict[str, Path]) -> dict[str, Any]:
    return {name: read_json(file) for name, file in files.items() if file.is_file()}


def _predicate_counts(runs: Sequence[Run]) -> tuple[dict[str, int], str]:
    """The relations of each predicate, most frequent first, and what they were counted on."""
    with_training_counts = [run.result for run in runs if run.result.get("training_counts")]
    if with_training_counts:
        result = with_training_counts[0]
        counts = result["training_counts"]
        counted_on = "the training set"
    else:
        result = runs[0].result
        counts = result.get("predicate_counts", ())
        counted_on = "this split"
    by_predicate = dict(zip(result.get("predicates", ()), counts, strict=True))
    return dict(Counter(by_predicate).most_common()), counted_on


def _positions(run: Run, predicates: Sequence[str]) -> list[int]:
    """Where each of these predicates stands in the lists of the run's result."""
    return [run.result["predicates"].index(name) for name in predicates]


def _recall_picture(
    seeds_by_name: dict[str, list[Run]], predicates: list[str], metric: str, counted_on: str
) -> Picture:
    mean_recalls = {}
    for name, seeds in seeds_by_name.items():
        mean_recalls[name] = np.mean([_recalls(run, predicates, metric) for run in seeds], axis=0)
    caption = f"Most frequent in {counted_on} first, as in the paper's Figure 4."
    return Picture("Recall by predicate", caption, partial(run_plots.recall_figure, predicates, mean_recalls, metric))


def _recalls(run: Run, predicates: Sequence[str], metric: str) -> np.ndarray:
    """[R - 1] the run's recall of each of these predicates, with NaN for those that the split lacks."""
    recalls = run.result["per_predicate"].get(metric, np.nan)
    is_present = np.array(run.result["predicate_counts"]) > 0
    return np.where(is_present, recalls, np.nan)[_positions(run, predicates)]


def _confusion_pictures(runs: dict[str, Run], details: dict[str, Any], predicates: list[str]) -> Iterator[Picture]:
    for name, run_details in details.items():
        order = _positions(runs[name], predicates)
        confusion = np.array(run_details["confusion"])[np.ix_(order, order)]
        caption = f"{name}: the best predicate of each true relation whose two objects were found."
        draw = partial(run_plots.confusion_figure, predicates, confusion)
        yield Picture("Confusions", caption, draw, folded=len(details) > _MOST_UNFOLDED)


def _was_trained_in_its_folder(run: Run) -> bool:
    """Whether the training curves in the run's folder are its model's, which may only have been tested there."""
    if run.record is None or run.record.training is None:
        return False
    record_file = run.folder / "record.json"
    if not record_file.is_file():
        return True
    differences = Record.from_dict(read_json(record_file)).differences(run.record.training)
    return all(difference.key == "SOLVER.MAX_ITER" for difference in differences)


def _loss_pictures(folders: dict[str, Path], predicates: list[str]) -> Iterator[Picture]:
    losses = _read_existing({name: folder / "loss_by_predicate.json" for name, folder in folders.items()})
    for name, run_losses in losses.items():
        quantities = {}
        for quantity, by_predicate in run_losses.items():
            quantities[quantity] = [by_predicate.get(predicate) for predicate in predicates]
        caption = f"{name}: means over the last steps of training, as in the paper's Figures 3 and 5."
        draw = partial(run_plots.loss_figure, predicates, quantities)
        yield Picture("The loss by predicate", caption, draw, folded=len(losses) > _MOST_UNFOLDED)


def _gallery(details: dict[str, Any]) -> Iterator[Picture]:
    """For each example image, its true graph and then the predicted graphs of the first few runs."""
    names = list(details)[:_GALLERY_RUNS]
    if not names:
        return
    section = "Predicted against true graphs"
    for first_example in details[names[0]]["examples"]:
        image_id = first_example["id"]
        draw = partial(_draw_example, first_example, first_example["true"], is_right=())
        yield Picture(section, f"Image {image_id}: as annotated.", draw, kind="jpeg")
        for name in names:
            for example in details[name]["examples"]:
                if example["id"] == image_id:
                    caption = f"Image {image_id}: the best relations of {name}. Those in green are annotated."
                    draw = partial(_draw_example, example, example["predicted"], example["is_right"])
                    yield Picture(section, caption, draw, kind="jpeg")


def _draw_example(example: dict[str, Any], graph_fields: dict[str, Any], is_right: Sequence[bool]) -> Figure:
    graph = NamedGraph.from_dict(graph_fields)
    empty = np.zeros(0)
    record = ImageRecord(
        example["id"], graph.width, graph.height, boxes=empty, labels=empty, relations=empty, file=example["file"]
    )
    try:
        image = read_image(record)
    except InputError:  # the data set has no pixels, or is on another machine
        image = None
    return draw_graph(graph, image, is_right=is_right)
