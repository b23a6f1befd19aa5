"""The notes under a table, which say what is needed to read its rows right."""

from collections import defaultdict
from collections.abc import Sequence

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.report.columns import PARAMETERS, PREDICATE_RANK, TIME
from maskrcnn_benchmark.report.runs import TASK_TITLES, Run
from maskrcnn_benchmark.report.short_paths import short_file, without_folders
from maskrcnn_benchmark.structures.psg import ON_BOXES

_ENOUGH_IMAGES = 100
# By the field of a result that calls for each
_CAUTIONS = {
    "pair_shortlist": "Approximate, from a shortlist of pairs",
    "relation_nms": "With relation NMS, which raises the recall of any model",
    "training_images": "Tested on images that the model was trained on",
}


def notes_on_runs(runs: Sequence[Run]) -> list[str]:
    """The notes on the measured runs of one table."""
    notes = _cautions(runs) + _histories(runs) + _copies(runs) + _equal_rows(runs)
    if any(run.result.get("psg_on_boxes") for run in runs):
        notes.append(f"{ON_BOXES}.")
    return list(dict.fromkeys(notes))


def few_images_notes(run: Run) -> list[str]:
    """The caution for intervals on a small test set, if this is one."""
    images = run.result["images_scored"]
    if images >= _ENOUGH_IMAGES:
        return []
    return [f"On only {images} images, the intervals may be too narrow."]


def cost_notes(runs: Sequence[Run], columns: Sequence[str]) -> list[str]:
    notes = []
    if PREDICATE_RANK in columns:
        notes.append(f"{PREDICATE_RANK} is the true predicate's mean place on its pair, from 0.")
    if PARAMETERS in columns:
        notes.append("Parameters are in millions, without the frozen detector or backbone.")
    if TIME in columns:
        places = list(dict.fromkeys(run.cost["timed_on"] for run in runs if "timed_on" in run.cost))
        if len(places) > 1:
            notes.append(f"The times do not compare, since they were taken differently: on {'; on '.join(places)}.")
        elif places:
            notes.append(f"Timed during the test, from a loaded image to its ranked pairs, on {places[0]}.")
        if any(run.cost and "timed_on" not in run.cost for run in runs):
            notes.append("A test with the feature cache has no time; MODEL.FEATURE_CACHE.LIMIT_GB 0 turns that off.")
    return notes


def absent_predicates_note(run: Run) -> str:
    absent = len(run.result["absent_predicates"])
    total = len(run.result["predicates"])
    return (
        f"The split lacks {absent} of {total} predicates, which count as 0 in mR. "
        f"present-mR is the mean over the other {total - absent}."
    )


def _cautions(runs: Sequence[Run]) -> list[str]:
    notes = []
    for field, caution in _CAUTIONS.items():
        names = dict.fromkeys(run.name for run in runs if run.result.get(field))
        if names:
            notes.append(f"{caution}: {'; '.join(names)}.")
    return notes


def _histories(runs: Sequence[Run]) -> list[str]:
    """How each run's training departed from its settings, unless its name says so."""
    notes = []
    for run in runs:
        if run.record and run.record.training:
            history = map(without_folders, run.record.training.history)
            notes += [f"{run.name}: {entry}." for entry in history if entry not in run.name]
    return notes


def _copies(runs: Sequence[Run]) -> list[str]:
    notes = []
    for run in runs:
        files = [run.file, *run.copies]
        for file in run.copies:
            copy, original = short_file(file, files), short_file(run.file, files)
            notes.append(f"{run.name}: {copy} has the same record and metrics as {original}, so they count once.")
    return notes


def _equal_rows(runs: Sequence[Run]) -> list[str]:
    """A note for each set of rows that have different records and yet the same metrics, seed for seed."""
    rows = defaultdict(list)
    for run in runs:
        if run.record is not None:
            rows[run.name, run.task].append(run)

    equal_rows = defaultdict(list)  # one run stands for each row
    for (_, task), seeds in rows.items():
        if not all(_is_all_or_nothing(run) for run in seeds):
            metrics_digests = sorted(data_digest(run.result["metrics"]) for run in seeds)
            equal_rows[task, tuple(metrics_digests)].append(min(seeds, key=lambda run: run.settings.get("SEED", 0)))

    notes = []
    for first, *others in equal_rows.values():
        if not all(first.has_record_of(other) for other in others):
            names = "; ".join(run.name for run in [first, *others])
            notes.append(
                f"Exactly the same metrics in {TASK_TITLES[first.task]}: {names}. "
                "What tells these rows apart had no effect on the result."
            )
    return notes


def _is_all_or_nothing(run: Run) -> bool:
    """Whether every metric is 0 or 1, as those of quite different models can be."""
    return all(value in (None, 0, 1) for value in run.result["metrics"].values())
