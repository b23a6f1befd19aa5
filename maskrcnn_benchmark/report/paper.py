"""The paper's tables, with the results of one's own runs beside them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from maskrcnn_benchmark.report.tables import percent, text_table
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.files import read_json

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


def format_beside_paper(table: PublishedTable, runs: Path) -> str:
    parts, notes = [f"Table {table.number}: {table.title}. Ours, then the paper's in brackets."], [table.note]
    for setting in sorted({setting for settings in table.rows.values() for setting in settings}):
        lines = []
        for row, settings in table.rows.items():
            if setting in settings:
                ours = _metrics_of(runs / row / setting, setting, table.metrics, notes)
                published = ("-" if figure is None else str(figure) for figure in settings[setting])
                cells = zip(table.metrics, published, strict=True)
                lines.append([row, *(f"{percent(ours.get(name))} ({figure})" for name, figure in cells)])
        parts.append(text_table([setting, *table.metrics], lines))
    return "\n\n".join([*parts, *filter(None, notes)])


def _metrics_of(run: Path, setting: str, names: list[str], notes: list[str]) -> dict[str, float | None]:
    files = sorted(run.glob("inference/*/metrics.json"))
    if not files:
        return {}
    on_test = [file for file in files if file.parent.name.endswith("test")] or files
    if len(on_test) > 1:
        raise InputError(f"{run}: has results on several test sets, {', '.join(file.parent.name for file in on_test)}")
    result = read_json(on_test[0])
    expected = ("sgdet", "open_images") if setting.startswith("open_images") else (setting, "vg")
    if (result["task"], result["protocol"]) != expected:
        raise InputError(f"{on_test[0]}: is {result['task']} under the {result['protocol']} protocol, not {setting}")
    if paper_setting(result) != setting:
        notes.append(f"{run} was tested on {result['split']}, not on the paper's split.")
    if any(name.startswith("zR") for name in names) and result["zero_shot_source"] != ZERO_SHOT_LIST:
        notes.append(f"{run}: zR is over {result['zero_shot_source']}; the paper's is over {ZERO_SHOT_LIST}.")
    if result["pair_shortlist"]:
        notes.append(f"{run} is approximate: it scored a shortlist of {result['pair_shortlist']:,} pairs per image.")
    return result["metrics"]
