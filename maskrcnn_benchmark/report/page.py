"""The report as one HTML page, with its pictures inside it and no script."""

import base64
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.report import formats, run_plots
from maskrcnn_benchmark.report.comparison import Table
from maskrcnn_benchmark.report.drawing import draw_graph
from maskrcnn_benchmark.report.plots import encoded, trade_off_of
from maskrcnn_benchmark.report.runs import TASK_TITLES, Run, by_column
from maskrcnn_benchmark.report.seeds import differing_places, values_at
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.record import Record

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
    columns = by_column(ours)
    pictures = [picture for column in columns for picture in _Column(column, len(columns) > 1).pictures()]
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
        differences=list(_differences(ours)),
        sections=sections,
        figure=formats.figure,
        spans=formats.task_spans,
    )


def _differences(runs: Sequence[Run]) -> Iterator[tuple[str, Path, dict[str, str]]]:
    """For each run: its name, its folder, and its values of the keys on which the runs disagree."""
    places, seeds_differ = differing_places(runs), len({run.settings.get("SEED") for run in runs}) > 1
    for run in runs:
        values = values_at(run, places, runs)
        if seeds_differ and "SEED" in run.settings:
            values["SEED"] = str(run.settings["SEED"])
        yield run.name, run.file.parent, {key: value for key, value in values.items() if value}


def _was_trained_in_its_folder(run: Run) -> bool:
    """A folder's training curves are not those of another run's model that was only tested there."""
    path, training = run.folder / "record.json", run.record.training if run.record else None
    if training is None or not path.is_file():
        return training is not None
    differences = Record.from_dict(read_json(path)).differences(training)
    return all(difference.key == "SOLVER.MAX_ITER" for difference in differences)


class _Column:
    """The runs of one task on one benchmark. A method's first seed stands for it where seeds cannot be averaged."""

    def __init__(self, runs: Sequence[Run], is_one_of_several: bool):
        self.runs, self.benchmark = runs, runs[0].benchmark
        self.where = f"{TASK_TITLES[runs[0].task]} on {self.benchmark}. " if is_one_of_several else ""
        self.seeds = {run.name: [own for own in runs if own.name == run.name] for run in runs}
        self.trained = {name: own[0] for name, own in self.seeds.items() if own[0].settings}
        counted = next((run.result for run in runs if run.result.get("training_counts")), None)
        self.counted_on, key = (
            ("the training set", "training_counts") if counted else ("this split", "predicate_counts")
        )
        counted = counted or runs[0].result
        self.counts = Counter(dict(zip(counted.get("predicates", ()), counted.get(key, ()), strict=True)))
        self.names = [name for name, _ in self.counts.most_common()]

    def pictures(self) -> Iterator[Picture]:
        details = self._read({name: run.file.with_name("details.json") for name, run in self.trained.items()})
        if self.names:
            yield self._picture("Mean recall against recall", "Up and to the right is better.", trade_off_of, self.runs)
            yield from self._by_predicate()
            yield from self._confusions(details)
        folders = {name: run.folder for name, run in self.trained.items() if _was_trained_in_its_folder(run)}
        caption = "Losses of different kinds are not on one scale."
        yield self._picture("Training", caption, run_plots.training_figure, folders)
        yield from self._losses(self._read({name: own / "loss_by_predicate.json" for name, own in folders.items()}))
        yield from self._gallery(dict(list(details.items())[:_GALLERY_RUNS]))

    def _picture(
        self, section: str, caption: str, draw: Callable[..., Figure | None], *data: Any, **look: Any
    ) -> Picture:
        return Picture(section, self.where + caption, partial(draw, *data), **look)

    @staticmethod
    def _read(files: dict[str, Path]) -> dict[str, Any]:
        return {name: read_json(file) for name, file in files.items() if file.is_file()}

    def _order(self, run: Run) -> list[int]:
        return [run.result["predicates"].index(name) for name in self.names]

    def _by_predicate(self) -> Iterator[Picture]:
        metric = "R@50" if self.benchmark.protocol == "open_images" else "R@100"

        def recalls(run: Run) -> np.ndarray:
            own = run.result["per_predicate"].get(metric, np.nan)
            return np.where(run.result["predicate_counts"], own, np.nan)[self._order(run)]

        means = {name: np.mean([recalls(run) for run in own], 0) for name, own in self.seeds.items()}
        caption = f"Most frequent in {self.counted_on} first, as in the paper's Figure 4."
        yield self._picture("Recall by predicate", caption, run_plots.recall_figure, self.names, means, metric)
        caption, data = "As in the paper's Figure 1.", (self.names, [self.counts[name] for name in self.names])
        yield self._picture("Predicate distribution", caption, run_plots.distribution_figure, *data, self.counted_on)

    def _confusions(self, details: dict[str, Any]) -> Iterator[Picture]:
        for name, own in details.items():
            order = self._order(self.trained[name])
            caption = f"{name}: the best predicate of each true relation whose two objects were found."
            data = self.names, np.array(own["confusion"])[np.ix_(order, order)]
            yield self._picture("Confusions", caption, run_plots.confusion_figure, *data, folded=len(details) > 2)

    def _losses(self, losses: dict[str, Any]) -> Iterator[Picture]:
        for name, content in losses.items():
            data = self.names, {key: [own.get(predicate) for predicate in self.names] for key, own in content.items()}
            caption = f"{name}: means over the last steps of training, as in the paper's Figures 3 and 5."
            yield self._picture("The loss by predicate", caption, run_plots.loss_figure, *data, folded=len(losses) > 2)

    def _gallery(self, details: dict[str, Any]) -> Iterator[Picture]:
        drawn = partial(self._picture, "Predicted against true graphs", kind="jpg")
        for first in next(iter(details.values()))["examples"] if details else ():
            yield drawn(f"Image {first['id']}: as annotated.", _example, first, "true")
            for name, own in details.items():
                for example in (each for each in own["examples"] if each["id"] == first["id"]):
                    caption = f"Image {first['id']}: the best relations of {name}. Those in green are annotated."
                    yield drawn(caption, _example, example, "predicted")


def _example(example: dict[str, Any], which: str) -> Figure:
    graph, image, nothing = NamedGraph.from_dict(example[which]), None, np.zeros(0)
    with suppress(InputError):  # the data set has no pixels, or is on another machine
        image = read_image(
            ImageRecord(example["id"], graph.width, graph.height, nothing, nothing, nothing, example["file"])
        )
    return draw_graph(graph, image, is_right=example["is_right"] if which == "predicted" else ())
