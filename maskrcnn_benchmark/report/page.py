"""The report as one HTML page, with its pictures inside it and no script."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.report import formats
from maskrcnn_benchmark.report.comparison import Table
from maskrcnn_benchmark.report.page_pictures import Picture, column_pictures
from maskrcnn_benchmark.report.plots import encoded
from maskrcnn_benchmark.report.runs import TASK_TITLES, Run, by_column
from maskrcnn_benchmark.report.seeds import differing_places, values_at


def render_page(runs: Sequence[Run], tables: Sequence[Table]) -> str:
    """The HTML of the report: the tables, how the runs differ, and the pictures."""
    measured_runs = [run for run in runs if not run.is_quoted]
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        tables=tables,
        differences=list(_differences(measured_runs)),
        sections=_drawn_by_section(_pictures(measured_runs)),
        format_cell=formats.format_cell,
        task_spans=formats.task_spans,
    )


def _pictures(runs: Sequence[Run]) -> list[Picture]:
    """The pictures of each task and benchmark. If there are several, each caption says which it is of."""
    columns = by_column(runs)
    pictures = []
    for column in columns:
        for picture in column_pictures(column):
            if len(columns) > 1:
                picture.caption = f"{TASK_TITLES[column[0].task]} on {column[0].benchmark}. {picture.caption}"
            pictures.append(picture)
    return pictures


def _drawn_by_section(pictures: Sequence[Picture]) -> dict[str, list[Picture]]:
    """Draw the pictures, and leave out those that have nothing to show."""
    sections: dict[str, list[Picture]] = {}
    for picture in progress(pictures, "Drawing", len(pictures), "picture"):
        figure = picture.draw()
        if figure is not None:
            picture.source = _data_url(figure, picture.kind)
            sections.setdefault(picture.section, []).append(picture)
    return sections


def _data_url(figure: Figure, kind: str) -> str:
    content = base64.b64encode(encoded(figure, kind)).decode()
    return f"data:image/{kind};base64,{content}"


def _differences(runs: Sequence[Run]) -> Iterator[tuple[str, Path, dict[str, str]]]:
    """For each run: its name, its folder, and its values of the keys on which the runs disagree."""
    places = differing_places(runs)
    seeds = {run.settings.get("SEED") for run in runs}
    for run in runs:
        values = {key: value for key, value in values_at(run, places, runs).items() if value}
        if len(seeds) > 1 and "SEED" in run.settings:
            values["SEED"] = str(run.settings["SEED"])
        yield run.name, run.file.parent, values
