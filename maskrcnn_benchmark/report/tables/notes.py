"""The notes under a table, which say what is needed to read its rows right."""

from collections import defaultdict
from collections.abc import Sequence

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.evaluation.groups import group_of
from maskrcnn_benchmark.report.rows import TASK_TITLES, grouped
from maskrcnn_benchmark.report.short_paths import short_file, without_folders
from maskrcnn_benchmark.report.tables.columns import OPERATIONS, PARAMETERS, PREDICATE_RANK, TIME, WITH_FROZEN
from maskrcnn_benchmark.runs.result import Cost, Result
from maskrcnn_benchmark.runs.stored import Run
from maskrcnn_benchmark.structures.psg import ON_BOXES

_ENOUGH_IMAGES = 100


def notes_on_runs(runs: Sequence[Run]) -> list[str]:
    """The notes on the measured runs of one table."""
    notes = _cautions(runs) + _histories(runs) + _copies(runs) + _equal_rows(runs)
    notes += [f"{note}." for run in runs for note in novel_notes(run.result)]
    notes += [f"{run.name}: {note}." for run in runs for note in reading_notes(run.result)]
    if any(run.result.psg_on_boxes for run in runs):
        notes.append(f"{ON_BOXES}.")
    return list(dict.fromkeys(notes))


def novel_notes(result: Result) -> list[str]:
    """Which names are novel, if any, and what else that means for the figures."""
    if result.novel is None:
        return []
    notes = [f"The novel names are those of {result.novel}"]
    if result.novel.merges_true_boxes(result.matching):
        notes.append("As in OvSGTR, near-duplicate true boxes are merged for every recall")
    return notes


def reading_notes(result: Result) -> list[str]:
    """The rules by which another model's output was read."""
    notes = []
    if result.novel is not None and result.record is None and not result.marks.novel_names_seen:
        notes.append("A file of predictions may not tell whether its model was trained with the novel names")
    if result.reading.get("copies") == "merged":
        notes.append("Copies of a box are one object")
    if ways := result.reading.get("names_matched_by"):
        notes.append(f"Names are matched by {', then by '.join(ways)}")
    return notes


def few_images_notes(result: Result) -> list[str]:
    """The caution for intervals on a small test set, if this is one."""
    if result.images_scored >= _ENOUGH_IMAGES:
        return []
    return [f"On only {result.images_scored} images, the intervals may be too narrow."]


def seeds_note(runs: Sequence[Run]) -> str:
    """What the intervals between these runs' rows say about training again."""
    cells = grouped(runs, lambda run: (run.name, run.result.task))
    with_one_seed = dict.fromkeys(name for (name, _), seeds in cells.items() if len(seeds) == 1)
    if not with_one_seed:
        return "The intervals also cover the variation between seeds."
    if len(cells) == len(runs):
        return "These rows have one seed, so retraining could still change the differences."
    names = first_few(list(with_one_seed), 3, "; ")
    return f"Retraining could still change the differences, since these rows have one seed: {names}."


def notes_on_columns(runs: Sequence[Run], columns: Sequence[str]) -> list[str]:
    """For runs on one benchmark."""
    result, notes = runs[0].result, []
    if PREDICATE_RANK in columns:
        notes.append(f"{PREDICATE_RANK} is the true predicate's mean place on its pair, from 0.")
    if PARAMETERS in columns:
        notes.append("Parameters are those that are trained, in millions.")
    if WITH_FROZEN in columns:
        notes.append(
            "A count with frozen parameters includes any above the detector or backbone, such as a fixed FREQ table. "
            "Test the model again to count the trained ones."
        )
    if TIME in columns:
        places = timed_on(runs)
        if len(places) > 1:
            notes.append(f"The times do not compare, since they were taken differently: on {'; on '.join(places)}.")
        elif places:
            notes.append(f"Timed during the test, from a loaded image to its ranked pairs, on {places[0]}.")
        if any(run.cost and not run.cost.timed_on for run in runs):
            notes.append("A test with the feature cache has no time; MODEL.FEATURE_CACHE.LIMIT_GB 0 turns that off.")
    if OPERATIONS in columns:
        notes += _notes_on_operations(runs)
    if result.predicates and any(group_of(column) for column in columns):
        notes.append(f"Head, body and tail predicates are the same for all rows, from {result.groups_source}.")
    if result.absent_predicates and any("mR" in column for column in columns):
        absent, total = len(result.absent_predicates), len(result.predicates)
        notes.append(
            f"The split lacks {absent} of {total} predicates, which count as 0 in mR. "
            f"present-mR is the mean over the other {total - absent}."
        )
    return notes


def timed_on(runs: Sequence[Run]) -> list[str]:
    """The ways in which the runs were timed."""
    return list(dict.fromkeys(run.cost.timed_on for run in runs if run.cost and run.cost.timed_on))


def _cautions(runs: Sequence[Run]) -> list[str]:
    names_by_caution = defaultdict(list)
    for run in runs:
        for caution in run.result.marks.cautions:
            names_by_caution[caution].append(run.name)
    return [f"{'; '.join(dict.fromkeys(names))}. {caution}." for caution, names in names_by_caution.items()]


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
    rows = grouped([run for run in runs if run.record], lambda run: (run.name, run.result.task))
    equal_rows = defaultdict(list)  # one run stands for each row
    for (_, task), seeds in rows.items():
        if not all(_is_all_or_nothing(run) for run in seeds):
            metrics_digests = sorted(data_digest(run.result.metrics) for run in seeds)
            equal_rows[task, tuple(metrics_digests)].append(min(seeds, key=lambda run: run.settings.get("SEED", 0)))

    notes = []
    for first, *others in equal_rows.values():
        if not all(first.result.has_record_of(other.result) for other in others):
            names = "; ".join(run.name for run in [first, *others])
            notes.append(
                f"Exactly the same metrics in {TASK_TITLES[first.result.task]}: {names}. "
                "What tells these rows apart had no effect on the result."
            )
    return notes


def _is_all_or_nothing(run: Run) -> bool:
    """Whether every metric is 0 or 1, as those of quite different models can be."""
    return all(value in (None, 0, 1) for value in run.result.metrics.values())


def _notes_on_operations(runs: Sequence[Run]) -> list[str]:
    """What that column counts, and why a row has no figure in it."""
    notes = []
    for run in runs:
        cost = run.cost or Cost()
        if cost.multiply_adds is not None:
            notes.append(
                "GMACs are billions of multiply-adds, each two FLOPs, in matrix products, convolutions, attention and "
                f"recurrent layers: the mean over {cost.images_counted} test images."
            )
        elif cost.why_not_counted:
            notes.append(f"{run.name}: no operations are counted, since {cost.why_not_counted}.")
        elif run.record and run.result.predicates:
            notes.append("Operations are counted in a test with TEST.COUNT_OPERATIONS True and no feature cache.")
    return list(dict.fromkeys(notes))
