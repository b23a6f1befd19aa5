"""Which pictures the report's page has, and their captions."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from maskrcnn_benchmark.common.errors import InputError, blame, first_few, suggestion
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.drawing.figures import shortened
from maskrcnn_benchmark.evaluation.details import RELATIONS_SHOWN, example_of
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.report.page.tables import PredicateRecalls, recalls_by_predicate
from maskrcnn_benchmark.report.plots import run_plots
from maskrcnn_benchmark.report.plots.qualitative import qualitative_figure
from maskrcnn_benchmark.report.plots.trade_off import trade_off_of
from maskrcnn_benchmark.report.rows import first_seeds
from maskrcnn_benchmark.report.stored_tests import StoredTests
from maskrcnn_benchmark.runs.stored import Run

TRADE_OFF = "Mean recall against recall"
_GALLERY_RUNS = 3  # that share a layout. Further runs are drawn only for images that the user has chosen


@dataclass
class Picture:
    """One picture of the page. All are listed before any is drawn, so that a progress bar knows their number."""

    section: str
    name: str  # for its file
    caption: str
    draw: Callable[[], Figure | None]
    kind: str = "png"  # or "jpeg"
    source: str = ""  # a data URL, once it is drawn
    file: str = ""  # its PDF, relative to the page
    width: int = 0  # on the page, in pixels


@dataclass(frozen=True)
class Gallery:
    """Which qualitative figures to draw."""

    image_ids: Sequence[str] = ()  # none takes the examples that each test has kept
    relations: int = RELATIONS_SHOWN  # of the best predicted ones

    def check(self, columns: Sequence[Sequence[Run]], tests: StoredTests) -> None:
        """Refuse an image that no run was tested on."""
        known: set[str] = set()
        for column in columns if self.image_ids else []:
            for run in list(first_seeds(column).values())[:1]:
                with blame(run.file):
                    known.update(tests.ground_truth(run)[0].ids.tolist())
        if unknown := [image_id for image_id in self.image_ids if image_id not in known]:
            raise InputError(f"no run's test set has the image {first_few(unknown)}.{suggestion(unknown[0], known)}")

    def examples(self, run: Run, tests: StoredTests) -> list[dict[str, Any]]:
        """As details.json has them."""
        if not self.image_ids:
            return run.details.examples if run.details else []
        with blame(run.file):
            split, _ = tests.ground_truth(run)
            predictions = tests.predictions(run).of_images(self.image_ids)
        row_of = {image_id: row for row, image_id in enumerate(split.ids.tolist())}
        tested = [image_id for image_id in dict.fromkeys(self.image_ids) if image_id in predictions]
        return [example_of(split[row_of[each]], predictions[each], split.vocabulary, self.relations) for each in tested]


def column_pictures(
    runs: Sequence[Run], colours: Mapping[str, str], gallery: Gallery, tests: StoredTests
) -> Iterator[Picture]:
    """The pictures for runs of one task on one benchmark."""
    tested = first_seeds(runs)
    counts, counted_on = _predicate_counts(runs)
    predicates = list(counts)
    if recalls := recalls_by_predicate(runs):
        caption = "Up and to the right is better. Bars are standard deviations over seeds, where a row has several."
        yield Picture(TRADE_OFF, "trade off", caption, partial(trade_off_of, runs, colours))
        yield _recall_picture(recalls, predicates, colours, counted_on)
        draw = partial(run_plots.distribution_figure, predicates, list(counts.values()), counted_on)
        yield Picture("Predicate distribution", "distribution", "As in the paper's Figure 1.", draw)
        yield from _confusion_pictures(tested, predicates)

    folders = {name: run.folder for name, run in tested.items() if run.was_trained_in_its_folder()}
    draw_training = partial(run_plots.training_figure, folders, colours)
    yield Picture("Training", "training", "Losses of different kinds are not on one scale.", draw_training)
    yield from _loss_pictures(folders, predicates, colours)
    if recalls:
        yield from _qualitative_pictures(list(tested.values()), gallery, tests)


def _predicate_counts(runs: Sequence[Run]) -> tuple[dict[str, int], str]:
    """The relations of each predicate, most frequent first, and what they were counted on."""
    result = next((run.result for run in runs if run.result.training_counts), runs[0].result)
    counted_on = "the training set" if result.training_counts else "this split"
    by_predicate = dict(zip(result.predicates, result.training_counts or result.predicate_counts, strict=True))
    return dict(Counter(by_predicate).most_common()), counted_on


def _recall_picture(
    table: PredicateRecalls, predicates: list[str], colours: Mapping[str, str], counted_on: str
) -> Picture:
    order = [list(table.counts).index(predicate) for predicate in predicates]
    recalls = {name: values[order] for name, values in table.recalls.items()}
    labels = [f"{shortened(predicate, 18)} ({table.counts[predicate]:,})" for predicate in predicates]
    caption = f"Most frequent in {counted_on} first, as in the paper's Figure 4. In brackets, the test relations."
    draw = partial(run_plots.recall_figure, labels, recalls, colours, table.metric)
    return Picture("Recall by predicate", "recall by predicate", caption, draw)


def _confusion_pictures(runs: dict[str, Run], predicates: list[str]) -> Iterator[Picture]:
    with_details = [(run, run.details) for run in runs.values() if run.details]
    for run, details in with_details:
        order = run.result.positions_of(predicates)
        confusion = np.array(details.confusion)[np.ix_(order, order)]
        caption = f"{run.name}: the best predicate of each true relation whose objects were found, at any rank."
        draw = partial(run_plots.confusion_figure, predicates, confusion)
        yield Picture("Confusions", f"confusions {run.name}", caption, draw)


def _loss_pictures(folders: dict[str, Path], predicates: list[str], colours: Mapping[str, str]) -> Iterator[Picture]:
    files = {name: folder / "loss_by_predicate.json" for name, folder in folders.items()}
    losses = {name: read_json(file) for name, file in files.items() if file.is_file()}
    for name, run_losses in losses.items():
        quantities = {}
        for quantity, by_predicate in run_losses.items():
            quantities[quantity] = [by_predicate.get(predicate) for predicate in predicates]
        caption = f"{name}: means over the last steps of training, as in the paper's Figures 3 and 5."
        draw = partial(run_plots.loss_figure, predicates, quantities, colours[name])
        yield Picture("The loss by predicate", f"loss {name}", caption, draw)


def _qualitative_pictures(runs: Sequence[Run], gallery: Gallery, tests: StoredTests) -> Iterator[Picture]:
    """Image by image, each run's figure."""
    if not gallery.image_ids:
        runs = [run for run in runs if run.details][:_GALLERY_RUNS]
    by_image: dict[str, list[Picture]] = {}
    for first in range(0, len(runs), _GALLERY_RUNS):
        examples: dict[str, dict[str, Any]] = {}  # by image and run
        for run in runs[first : first + _GALLERY_RUNS]:
            for example in gallery.examples(run, tests):
                examples.setdefault(example["id"], {})[run.name] = example
        for image_id, by_run in examples.items():
            for number, (name, example) in enumerate(by_run.items()):
                count = len(example["predicted"]["relations"])
                caption = f"Image {image_id}: the best {count} relations of {name}, and the true ones they miss."
                draw = partial(qualitative_figure, list(by_run.values()), number, Matching(runs[0].result.matching))
                picture = Picture("Hits, misses and false relations", f"image {image_id} {name}", caption, draw, "jpeg")
                by_image.setdefault(image_id, []).append(picture)
    for pictures in by_image.values():
        yield from pictures
