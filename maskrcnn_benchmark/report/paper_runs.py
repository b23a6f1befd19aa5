"""Finding, for each row of one of the paper's tables, the result of that row's own recipe."""

from pathlib import Path

from maskrcnn_benchmark.build import records
from maskrcnn_benchmark.checkpoint.folder import FINAL
from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.config.settings import method_name
from maskrcnn_benchmark.report.paper import ZERO_SHOT_LIST, OurRow, PublishedTable, paper_setting
from maskrcnn_benchmark.report.reading import paper_config, read_run
from maskrcnn_benchmark.report.runs import Run, short_key
from maskrcnn_benchmark.structures.record import HISTORY, UNSET, WEIGHTS, Content, Difference, ResultRecord, shown

# A recipe cannot say what is in these files, only that they are used.
_ANYWHERE = ("GLOVE_DIR", "MODEL.PRETRAINED_DETECTOR_CKPT")
_FREE = ("SEED", "TEST.ZERO_SHOT_TRIPLETS")
_VG_TEST_IMAGES = 26_446


def our_rows(table: PublishedTable, runs: Path) -> dict[tuple[str, str], OurRow]:
    """By row and setting."""
    with_zero_shot = any(name.startswith("zR") for name in table.metrics)
    return {
        (row, setting): _our_row(runs / row / setting, row, setting, with_zero_shot)
        for row, settings in table.rows.items()
        for setting in settings
    }


def _our_row(folder: Path, row: str, setting: str, with_zero_shot: bool) -> OurRow:
    values = paper_config(row, setting)
    is_approximate = "approximate" in method_name(values)
    test = records.named_test_record(values, {WEIGHTS: Content(FINAL)})
    recipe = records.result_record(records.named_training_record(values), test)

    results = [read_run(file) for file in sorted(folder.glob("inference/[!.]*/metrics.json"))]
    departures = [_departures(run, recipe, setting) for run in results]
    faithful = [run for run, found in zip(results, departures, strict=True) if not found]
    if not faithful:
        if not results:
            return OurRow({}, is_approximate, [])
        how = first_few(min(departures, key=len), 12, "; ")
        return OurRow({}, is_approximate, [f"{folder} is left out, since it is not the recipe's run: {how}."])

    # The latest test comes first among equals.
    run = max(faithful, key=lambda run: with_zero_shot and run.result["zero_shot_source"] == ZERO_SHOT_LIST)
    notes = []
    if with_zero_shot and run.result["zero_shot_source"] != ZERO_SHOT_LIST:
        notes.append(f"{folder}: zR is over {run.result['zero_shot_source']}; the paper's is over {ZERO_SHOT_LIST}.")
    if run.result["protocol"] == "vg" and run.result["images"] != _VG_TEST_IMAGES:
        notes.append(f"{folder} was tested on {run.result['images']:,} images, not on all {_VG_TEST_IMAGES:,}.")
    return OurRow(run.result["metrics"], is_approximate, notes)


def _departures(run: Run, recipe: ResultRecord, setting: str) -> list[str]:
    if run.record is None or run.record.training is None:
        return ["it does not say how its model was trained"]
    found = [_described(change) for change in recipe.differences(run.record) if _matters(change)]
    if paper_setting(run.result) != setting:
        found.append(f"it is {run.task} on {run.result['split']}")
    return found


def _matters(change: Difference) -> bool:
    if change.key in _ANYWHERE:
        return UNSET in (change.old, change.new)
    return change.key not in _FREE


def _described(change: Difference) -> str:
    if change.key == HISTORY:
        return str(change)
    return f"{short_key(change.key)} is {shown(change.new)}, not {shown(change.old)}"
