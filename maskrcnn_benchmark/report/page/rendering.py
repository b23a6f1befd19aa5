"""The report as one HTML page that works offline, and its plots as PDF files."""

import base64
import hashlib
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.drawing.figures import as_picture, save_figure
from maskrcnn_benchmark.report.page.error_view import error_view
from maskrcnn_benchmark.report.page.pictures import Gallery, Picture, column_pictures
from maskrcnn_benchmark.report.page.tables import Changes, PredicateRecalls
from maskrcnn_benchmark.report.rows import column_title, first_seeds, split_title
from maskrcnn_benchmark.report.stored_tests import StoredTests
from maskrcnn_benchmark.report.tables import formats
from maskrcnn_benchmark.report.tables.comparison import Table
from maskrcnn_benchmark.runs.stored import Run

FIGURES = "figures"  # the folder beside the page
_ERROR_IMAGES = 160  # on a page, at about 25 kB each. Its tasks and test sets share them
_LEAST_ERROR_IMAGES = 20  # for each of those
_LONGEST_FILE_NAME = 80


def render_page(
    columns: Sequence[Sequence[Run]],
    tables: Sequence[Table],
    by_predicate: Sequence[PredicateRecalls],
    changes: Sequence[Changes],
    gallery: Gallery,
    tests: StoredTests,
    folder: Path,
) -> str:
    """The HTML for the runs of each task and benchmark. Each of its pictures is also saved under the `folder`."""
    sections = _drawn_by_section(_pictures(columns, gallery, tests), folder)
    views = _error_views(columns, tests)
    problems = [problem for view in views for problem in view.pop("problems")]
    script = Path(__file__).with_name("error_view.js").read_text(encoding="utf-8")
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(template).render(
        grids=[grid for table in tables for grid in formats.grids(table)],
        changes=changes,
        by_predicate=by_predicate,
        sections=sections,
        error_views=[view for view in views if view["runs"]],
        error_problems=problems,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _error_views(columns: Sequence[Sequence[Run]], tests: StoredTests) -> list[dict[str, Any]]:
    of_relations = [column for column in columns if column[0].result.task != "detection" and first_seeds(column)]
    most_images = max(_LEAST_ERROR_IMAGES, _ERROR_IMAGES // max(1, len(of_relations)))
    return [
        {"title": column_title(column), **error_view(list(first_seeds(column).values()), tests, most_images)}
        for column in of_relations
    ]


def _pictures(columns: Sequence[Sequence[Run]], gallery: Gallery, tests: StoredTests) -> list[Picture]:
    """The pictures of each task and benchmark. If there are several, each picture says which it is of."""
    gallery.check(columns, tests)
    pictures = []
    for column in columns:
        for picture in column_pictures(column, gallery, tests):
            if len(columns) > 1:
                picture.caption = f"{column_title(column)}. {picture.caption}"
                picture.name = f"{column[0].result.task} {Path(split_title(column[0].result)).stem} {picture.name}"
            pictures.append(picture)
    return pictures


def _drawn_by_section(pictures: Sequence[Picture], folder: Path) -> dict[str, list[Picture]]:
    """Draw and save the pictures, and leave out those that have nothing to show."""
    sections: dict[str, list[Picture]] = {}
    taken: set[str] = set()
    for picture in progress(pictures, "Drawing", len(pictures), "picture"):
        figure = picture.draw()
        if figure is not None:
            picture.source = _data_url(figure, picture.kind)
            picture.file = f"{FIGURES}/{_free_name(picture.name, taken)}.pdf"
            save_figure(figure, folder / picture.file)
            sections.setdefault(picture.section, []).append(picture)
    return sections


def _data_url(figure: Figure, kind: str) -> str:
    """A plot gets a palette, with which it takes a third of the room."""
    stream = io.BytesIO()
    picture = as_picture(figure)
    if kind == "png":
        picture.quantize(dither=Image.Dither.NONE).save(stream, kind)
    else:
        picture.save(stream, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"


def _free_name(text: str, taken: set[str]) -> str:
    """A file name that LaTeX and every file system take, and that is not yet `taken`."""
    name = first_choice = re.sub(r"[^a-z0-9]+", "_", text.lower())[:_LONGEST_FILE_NAME].strip("_")
    number = 1
    while name in taken:
        number += 1
        name = f"{first_choice}_{number}"
    taken.add(name)
    return name
