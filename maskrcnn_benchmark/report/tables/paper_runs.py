"""`sgg table`: one of the paper's tables, with the result of each row's own recipe beside it."""

from collections import defaultdict
from pathlib import Path

from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.config import config_records as records
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.in_use import method_name
from maskrcnn_benchmark.config.loading import SHIPPED, load_config
from maskrcnn_benchmark.config.schema import BODY_WEIGHTS, Flat
from maskrcnn_benchmark.report.tables import percent, text_table
from maskrcnn_benchmark.report.tables.paper import ZERO_SHOT_LIST, PublishedTable, paper_setting
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.runs.record import (
    FINAL,
    HISTORY,
    UNSET,
    WEIGHTS,
    Content,
    Difference,
    ResultRecord,
    short_key,
    shown,
)
from maskrcnn_benchmark.runs.result import Result
from maskrcnn_benchmark.runs.stored import METRICS, read_result

# A recipe cannot say what is in these files, only that they are used.
_FILE_KEYS = ("GLOVE_DIR", "MODEL.PRETRAINED_DETECTOR_CKPT", BODY_WEIGHTS)
_FREE_KEYS = ("SEED", "TEST.ZERO_SHOT_TRIPLETS")  # a run may set these as it likes
_VG_TEST_IMAGES = 26_446


def format_beside_paper(table: PublishedTable, runs: Path) -> str:
    """The table as text, with a block for each setting. The results are under the folder `runs`."""
    blocks = [f"Table {table.number}: {table.title}. Ours, then the paper's in brackets."]
    notes = [table.note] if table.note else []
    other_runs = []
    left_out = defaultdict(list)  # by their departures, which a command line gives to many runs alike
    for setting in table.settings():
        lines = []
        for row in [row for row, figures in table.rows.items() if setting in figures]:
            name, values = f"{row}/{setting}", paper_config(row, setting)
            result, departures = _closest_result(runs / name, values, setting)
            ours = [percent(result.metrics.get(metric) if result else None) for metric in table.metrics]
            marks = result.marks if result else ResultMarks()
            notes += [f"{name}. {caution}." for caution in marks.cautions]
            if departures:
                left_out[first_few(departures, 12, "; ")].append(name)
                other_runs.append([marks.on_name(name), *ours])
                ours, marks = [percent(None)] * len(ours), ResultMarks()
            elif result:
                notes += _notes_on(result, runs / name, table)
            published = ["-" if figure is None else figure for figure in table.rows[row][setting]]
            cells = [f"{our} ({their})" for our, their in zip(ours, published, strict=True)]
            lines.append([marks.on_name(row, method_name(values)), *cells])
        blocks.append(text_table([setting, *table.metrics], lines))
    for how, names in left_out.items():
        verb = "is" if len(names) == 1 else "are"
        notes.append(f"{', '.join(names)} {verb} left out, for differing from the recipe: {how}.")
    if other_runs:
        notes.append(f"Your runs with other settings:\n{text_table(['run', *table.metrics], other_runs)}")
    return "\n\n".join(blocks + notes)


def paper_config(row: str, setting: str) -> Flat:
    """The shipped config of one of the paper's runs."""
    return schema.flatten(load_config(SHIPPED / "paper" / row / f"{setting}.yaml"))


def _closest_result(folder: Path, values: Flat, setting: str) -> tuple[Result | None, list[str]]:
    """The result that departs least from the recipe, and how. Of equals, one on the paper's zero-shot list is taken."""
    test = records.named_test_record(values, {WEIGHTS: Content(FINAL)})
    recipe = records.result_record(records.named_training_record(values), test)
    results = [read_result(file) for file in sorted(folder.glob(f"inference/[!.]*/{METRICS}"))]  # the latest first
    results.sort(key=lambda result: result.zero_shot_source != ZERO_SHOT_LIST)
    candidates = [(result, _departures(result, recipe, setting)) for result in results]
    return min(candidates, key=lambda candidate: len(candidate[1])) if candidates else (None, [])


def _notes_on(result: Result, folder: Path, table: PublishedTable) -> list[str]:
    notes = []
    if result.zero_shot_source != ZERO_SHOT_LIST and any(name.startswith("zR") for name in table.metrics):
        notes.append(f"{folder}: zR is over {result.zero_shot_source}; the paper's is over {ZERO_SHOT_LIST}.")
    if result.protocol == "vg" and result.images != _VG_TEST_IMAGES:
        notes.append(f"{folder} was tested on {result.images:,} images, not on all {_VG_TEST_IMAGES:,}.")
    return notes


def _departures(result: Result, recipe: ResultRecord, setting: str) -> list[str]:
    """The ways in which a result is not the recipe's, as text."""
    if result.record is None or result.record.training is None:
        return ["it does not say how its model was trained"]
    departures = [_described(change) for change in recipe.differences(result.record) if _matters(change)]
    if paper_setting(result) != setting:
        departures.append(f"it is {result.task} on {result.split}")
    return departures


def _matters(change: Difference) -> bool:
    if change.key in _FILE_KEYS:
        return UNSET in (change.old, change.new)
    if change.key == "MODEL.WEIGHT":  # another row's model, as ROW/SETTING/FILE, wherever the runs are kept
        return Path(change.old.name).parts[-3:] != Path(change.new.name).parts[-3:]
    return change.key not in _FREE_KEYS


def _described(change: Difference) -> str:
    if change.key == HISTORY:
        return str(change)
    return f"{short_key(change.key)} is {shown(change.new)}, not {shown(change.old)}"
