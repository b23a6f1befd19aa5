"""Finding, for each row of one of the paper's tables, the result of that row's own recipe."""

from pathlib import Path

from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.config import config_records as records
from maskrcnn_benchmark.config.in_use import method_name
from maskrcnn_benchmark.config.schema import BODY_WEIGHTS
from maskrcnn_benchmark.report.paper import ZERO_SHOT_LIST, MeasuredRow, PublishedTable, paper_setting
from maskrcnn_benchmark.report.reading import paper_config, read_run
from maskrcnn_benchmark.report.runs import Run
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

# A recipe cannot say what is in these files, only that they are used.
_FILE_KEYS = ("GLOVE_DIR", "MODEL.PRETRAINED_DETECTOR_CKPT", BODY_WEIGHTS)
_FREE_KEYS = ("SEED", "TEST.ZERO_SHOT_TRIPLETS")  # a run may set these as it likes
_VG_TEST_IMAGES = 26_446


def measured_rows(table: PublishedTable, runs: Path) -> dict[tuple[str, str], MeasuredRow]:
    """The results under the folder `runs`, by the table's row and setting."""
    with_zero_shot = any(name.startswith("zR") for name in table.metrics)
    measured = {}
    for row, settings in table.rows.items():
        for setting in settings:
            measured[row, setting] = _measured_row(runs / row / setting, row, setting, with_zero_shot)
    return measured


def _measured_row(folder: Path, row: str, setting: str, with_zero_shot: bool) -> MeasuredRow:
    values = paper_config(row, setting)
    is_approximate = "approximate" in method_name(values)
    test = records.named_test_record(values, {WEIGHTS: Content(FINAL)})
    recipe = records.result_record(records.named_training_record(values), test)

    runs = [read_run(file) for file in sorted(folder.glob("inference/[!.]*/metrics.json"))]
    if not runs:
        return MeasuredRow({}, is_approximate, [])
    faithful_runs = [run for run in runs if not _departures(run, recipe, setting)]
    if not faithful_runs:
        closest = min(runs, key=lambda run: len(_departures(run, recipe, setting)))
        how = first_few(_departures(closest, recipe, setting), 12, "; ")
        return MeasuredRow(closest.result["metrics"], is_approximate, [], departures=how)

    result = faithful_runs[0].result  # the latest test sorts first
    notes = []
    if with_zero_shot:
        on_papers_list = [run for run in faithful_runs if run.result["zero_shot_source"] == ZERO_SHOT_LIST]
        if on_papers_list:
            result = on_papers_list[0].result
        else:
            notes.append(f"{folder}: zR is over {result['zero_shot_source']}; the paper's is over {ZERO_SHOT_LIST}.")
    if result["protocol"] == "vg" and result["images"] != _VG_TEST_IMAGES:
        notes.append(f"{folder} was tested on {result['images']:,} images, not on all {_VG_TEST_IMAGES:,}.")
    return MeasuredRow(result["metrics"], is_approximate, notes)


def _departures(run: Run, recipe: ResultRecord, setting: str) -> list[str]:
    """The ways in which a run is not the recipe's, as text."""
    if run.record is None or run.record.training is None:
        return ["it does not say how its model was trained"]
    departures = [_described(change) for change in recipe.differences(run.record) if _matters(change)]
    if paper_setting(run.result) != setting:
        departures.append(f"it is {run.task} on {run.result['split']}")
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
