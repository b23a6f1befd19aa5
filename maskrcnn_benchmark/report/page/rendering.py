"""The report as one HTML page that works offline, and its plots as PDF files."""

import base64
import hashlib
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.drawing.figures import as_picture, save_figure
from maskrcnn_benchmark.report.page.answers import answers, definitions
from maskrcnn_benchmark.report.page.error_view import error_view
from maskrcnn_benchmark.report.page.pictures import TRADE_OFF, Gallery, Picture, column_pictures
from maskrcnn_benchmark.report.page.predicate_view import predicate_view
from maskrcnn_benchmark.report.page.tables import Changes
from maskrcnn_benchmark.report.plots.colours import colours_of
from maskrcnn_benchmark.report.plots.file_names import column_names, file_names
from maskrcnn_benchmark.report.rows import by_column, column_title, first_seeds
from maskrcnn_benchmark.report.stored_tests import StoredTests
from maskrcnn_benchmark.report.tables import formats
from maskrcnn_benchmark.report.tables.summary import Summary
from maskrcnn_benchmark.runs.stored import Run

FIGURES = "figures"  # the folder beside the page
_ERROR_IMAGES = 160  # on a page, at about 35 kB each. Its tasks and test sets share them
_LEAST_ERROR_IMAGES = 20  # for each of those
_SMALLEST_TEXT = 11  # pixels, in a plot on the page
_WIDEST_PICTURE = 1200  # pixels
_POINTS_PER_INCH = 72
_SCRIPTS = ("elements.js", "address.js", "predicates.js", "panels.js", "mistakes.js", "main.js")  # in order of use


def render_page(summary: Summary, changes: Sequence[Changes], gallery: Gallery, folder: Path) -> str:
    """The HTML. Each of its pictures is also saved under the `folder`."""
    columns = by_column(summary.runs)
    colours = colours_of(run.name for run in summary.runs)
    sections = _drawn_by_section(_pictures(columns, colours, gallery, summary.tests), folder)
    # The modules become one, since a page in one file has nothing to import them from.
    script = "\n".join(re.sub(r"^import .*;\n", "", _source(name), flags=re.MULTILINE) for name in _SCRIPTS)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(_source("page.html")).render(
        colours=colours,
        answers=list(answers(summary.tables)),
        grids=[part for table in summary.tables for grid in formats.grids(table) for part in grid.by_task()],
        definitions=definitions(summary.tables),
        trade_offs=sections.pop(TRADE_OFF, []),
        sections=sections,
        changes=changes,
        tests=_tests(columns, summary),
        style=_source("page.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _tests(columns: Sequence[Sequence[Run]], summary: Summary) -> list[dict[str, Any]]:
    """What the script shows of each task and benchmark that has relations."""
    of_relations = [column for column in columns if column[0].result.benchmark.relations]
    with_predictions = [column for column in of_relations if first_seeds(column)]
    most_images = max(_LEAST_ERROR_IMAGES, _ERROR_IMAGES // max(1, len(with_predictions)))
    tests = []
    for column, name in zip(of_relations, column_names(of_relations), strict=True):
        recalls = predicate_view(column, summary.baselines, summary.tests)
        mistakes = error_view(list(first_seeds(column).values()), summary.tests, most_images)
        tests.append({"name": name, "title": column_title(column), "recalls": recalls, "mistakes": mistakes})
    return tests


def _pictures(
    columns: Sequence[Sequence[Run]], colours: Mapping[str, str], gallery: Gallery, tests: StoredTests
) -> list[Picture]:
    """The pictures of each task and benchmark. If there are several, each picture says which it is of."""
    gallery.check(columns, tests)
    pictures = []
    for column, name in zip(columns, column_names(columns), strict=True):
        for picture in column_pictures(column, colours, gallery, tests):
            if len(columns) > 1:
                picture.caption = f"{column_title(column)}. {picture.caption}"
                picture.name = f"{name} {picture.name}"
            pictures.append(picture)
    return pictures


def _drawn_by_section(pictures: Sequence[Picture], folder: Path) -> dict[str, list[Picture]]:
    """Draw and save the pictures, and leave out those that have nothing to show."""
    sections: dict[str, list[Picture]] = {}
    for picture, name in zip(pictures, file_names([picture.name for picture in pictures]), strict=True):
        picture.file = f"{FIGURES}/{name}.pdf"
    for picture in progress(pictures, "Drawing", len(pictures), "picture"):
        figure = picture.draw()
        if figure is not None:
            picture.source = _data_url(figure, picture.kind)
            picture.width = _legible_width(figure)
            save_figure(figure, folder / picture.file)
            sections.setdefault(picture.section, []).append(picture)
    return sections


def _legible_width(figure: Figure) -> int:
    """In pixels. A narrower window scrolls the picture, and does not shrink it."""
    smallest = min(float(text.get_fontsize()) for text in figure.findobj(Text) if text.get_text())
    return min(_WIDEST_PICTURE, math.ceil(figure.get_figwidth() * _POINTS_PER_INCH * _SMALLEST_TEXT / smallest))


def _data_url(figure: Figure, kind: str) -> str:
    """A plot gets a palette, with which it takes a third of the room."""
    stream = io.BytesIO()
    picture = as_picture(figure)
    if kind == "png":
        picture.quantize(dither=Image.Dither.NONE).save(stream, kind)
    else:
        picture.save(stream, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
