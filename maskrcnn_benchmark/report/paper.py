"""The paper's tables, with the results of one's own runs beside them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from maskrcnn_benchmark.report.tables import percent, text_table

ZERO_SHOT_LIST = "the list in zeroshot_triplet.pytorch"


@dataclass(frozen=True)
class PublishedTable:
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
        figures = zip(self.metrics, self.rows[row][setting], strict=True)
        return {name: None if figure is None else figure / 100 for name, figure in figures}

    def runs(self) -> list[str]:
        """Each names a config under configs/paper, and a folder of results."""
        return [f"{row}/{setting}" for row, settings in self.rows.items() for setting in settings]


def paper_setting(result: Mapping[str, Any]) -> str | None:
    """The paper's setting that a result can be set beside, if it is on a standard benchmark."""
    split = result["split"]
    if split.startswith("VG_stanford") and split.endswith("_test") and result["protocol"] == "vg":
        return result["task"]
    if (result["task"], result["protocol"]) != ("sgdet", "open_images"):
        return None
    if split in ("openimage_v4_val", "openimage_v4_test"):  # V4 has no test annotations of its own
        return "open_images_v4"
    return "open_images_v6" if split == "openimage_v6_test" else None


@dataclass(frozen=True)
class OurRow:
    metrics: Mapping[str, float | None]  # empty unless the recipe has been run
    is_approximate: bool  # our version of the method is
    notes: list[str]


def format_beside_paper(table: PublishedTable, ours: Mapping[tuple[str, str], OurRow]) -> str:
    """`ours` is by row and setting."""
    parts, notes = [f"Table {table.number}: {table.title}. Ours, then the paper's in brackets."], [table.note]
    for setting in sorted({setting for settings in table.rows.values() for setting in settings}):
        lines = []
        for row, settings in table.rows.items():
            if setting in settings:
                our_row = ours[row, setting]
                notes += our_row.notes
                published = ("-" if figure is None else str(figure) for figure in settings[setting])
                cells = [
                    f"{percent(our_row.metrics.get(name))} ({figure})"
                    for name, figure in zip(table.metrics, published, strict=True)
                ]
                lines.append([f"{row} (approximate)" if our_row.is_approximate else row, *cells])
        parts.append(text_table([setting, *table.metrics], lines))
    return "\n\n".join([*parts, *filter(None, notes)])
