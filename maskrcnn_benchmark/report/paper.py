"""The paper's tables, with the results of one's own runs beside them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.report.tables import percent, text_table

ZERO_SHOT_LIST = "the list in zeroshot_triplet.pytorch"


@dataclass(frozen=True)
class PublishedTable:
    """One table of the paper, as published.yaml holds it. Its figures are in percent."""

    number: int
    title: str
    metrics: list[str]
    rows: dict[str, dict[str, list[float | None]]]  # by row, then by setting
    note: str = ""

    @classmethod
    def read(cls, number: int) -> "PublishedTable":
        tables = yaml.safe_load(Path(__file__).with_name("published.yaml").read_text(encoding="utf-8"))
        return cls(number, **tables[number])

    def fractions(self, row: str, setting: str) -> dict[str, float | None]:
        """The figures of a row and setting by metric, as fractions."""
        figures = zip(self.metrics, self.rows[row][setting], strict=True)
        return {name: None if figure is None else figure / 100 for name, figure in figures}

    def runs(self) -> list[str]:
        """The table's runs as row/setting. Each names a config under configs/paper, and a folder of results."""
        names = []
        for row, settings in self.rows.items():
            names += [f"{row}/{setting}" for setting in settings]
        return names

    def settings(self) -> list[str]:
        """The settings that any row has, such as predcls or open_images_v6."""
        return sorted(set().union(*self.rows.values()))


def paper_setting(result: Mapping[str, Any]) -> str | None:
    """The paper's setting that a result can be set beside, if it is on a standard benchmark."""
    split = result["split"]
    if result.get("matching") == Matching.ONE_TO_ONE:
        return None
    if split.startswith("VG_stanford") and split.endswith("_test") and result["protocol"] == "vg":
        return result["task"]
    if result["task"] != "sgdet" or result["protocol"] != "open_images":
        return None
    if split in ("openimage_v4_val", "openimage_v4_test"):  # V4 has no test annotations of its own
        return "open_images_v4"
    if split == "openimage_v6_test":
        return "open_images_v6"
    return None


@dataclass(frozen=True)
class MeasuredRow:
    """The user's result for one row and setting of a published table."""

    metrics: Mapping[str, float | None]  # empty if nothing has been run
    is_approximate: bool  # this package has only an approximate version of the method
    notes: list[str]
    departures: str = ""  # how the run differs from the recipe. Such a run is left out, and listed below the table


def format_beside_paper(table: PublishedTable, measured: Mapping[tuple[str, str], MeasuredRow]) -> str:
    """The table as text, with a block for each setting. `measured` is by row and setting."""
    blocks = [f"Table {table.number}: {table.title}. Ours, then the paper's in brackets."]
    notes = [table.note] if table.note else []
    other_runs = []
    left_out = defaultdict(list)  # by their departures, which a command line gives to many runs alike
    for setting in table.settings():
        lines = []
        for row, figures in table.rows.items():
            if setting in figures:
                lines.append(_line(row, table.metrics, measured[row, setting], figures[setting]))
                notes += measured[row, setting].notes
                if departures := measured[row, setting].departures:
                    left_out[departures].append(f"{row}/{setting}")
                    ours = measured[row, setting].metrics
                    other_runs.append([f"{row}/{setting}", *(percent(ours.get(name)) for name in table.metrics)])
        blocks.append(text_table([setting, *table.metrics], lines))
    for departures, names in left_out.items():
        verb = "is" if len(names) == 1 else "are"
        notes.append(f"{', '.join(names)} {verb} left out, for differing from the recipe: {departures}.")
    if other_runs:
        notes.append(f"Your runs with other settings:\n{text_table(['run', *table.metrics], other_runs)}")
    return "\n\n".join(blocks + notes)


def _line(row: str, metrics: list[str], measured: MeasuredRow, published: list[float | None]) -> list[str]:
    cells = [f"{row} (approximate)" if measured.is_approximate else row]
    ours = {} if measured.departures else measured.metrics
    for metric, figure in zip(metrics, published, strict=True):
        published_text = "-" if figure is None else str(figure)
        cells.append(f"{percent(ours.get(metric))} ({published_text})")
    return cells
