"""A sweep's SELECT: choosing among a row's grid points on the validation set, so that only the best is tested."""

import logging
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import dataset_names, result_folders
from maskrcnn_benchmark.assembly.evaluation_sets import build_evaluation_set
from maskrcnn_benchmark.assembly.loader import CHOSEN_ON_TRAINING_IMAGES
from maskrcnn_benchmark.assembly.scored_names import for_task, has_other_names
from maskrcnn_benchmark.common.errors import InputError, blame, first_few, suggestion
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.report.rows import benchmark_title, grouped, with_shared_groups
from maskrcnn_benchmark.report.tables.comparison import Table, table_of
from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.runs.stored import Run
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.workflows.sweep.plan import PlannedRun, name_of
from maskrcnn_benchmark.workflows.sweep.progress import SweepProgress, results_of

logger = logging.getLogger(__name__)

# With the task, these say what a figure measures. A choice among their values would only find the easiest.
_KEYS_OF_THE_MEASURE = (
    *(f"DATASETS.{key}" for key in ("ROOT", "VAL", "TEST", "VG_VAL_IMAGES", "PROTOCOL", "NOVEL", "ACROSS")),
    *("TEST.RELATION.MATCHING", schema.ZERO_SHOT, f"{schema.RELATION}.LONGTAIL_PART_DICT"),
)


@dataclass(frozen=True)
class Choice:
    """The best of a row's grid points."""

    winner: str
    tests: list[PlannedRun]  # of the winner's seeds
    table: Table  # every candidate's figures on validation


def check_selection(progress: SweepProgress) -> None:
    """Refuse, before any training, a SELECT that could not choose or would not choose fairly."""
    checked = set()
    for row, names in progress.sweep.candidates.items():
        with blame(_title(progress, row)):
            runs = [planned for planned in progress.plan if planned.run.row in names]
            _refuse_unlike_candidates(runs)
            for planned in runs:
                data = (row, planned.cfg.DATASETS.TRAIN)
                if data not in checked:
                    checked.add(data)
                    _check_validation_set(progress, planned.cfg)


def _refuse_unlike_candidates(runs: Sequence[PlannedRun]) -> None:
    measures = [{"the task": schema.task_of(planned.cfg), **schema.flatten(planned.cfg)} for planned in runs]
    for key in ("the task", *_KEYS_OF_THE_MEASURE):
        for planned, measure in zip(runs, measures, strict=True):
            if measure[key] != measures[0][key]:
                raise InputError(
                    f"{runs[0].run.row!r} and {planned.run.row!r} differ in {key}, so their figures do not compare. "
                    "Set that in ROWS: each row chooses within its own GRID"
                )


def _check_validation_set(progress: SweepProgress, cfg: CfgNode) -> None:
    if cfg.DATASETS.NOVEL:
        raise InputError("it scores all names of the validation set, so those of DATASETS.NOVEL would choose the model")
    names = dataset_names(cfg, "VAL")
    if len(names) > 1:
        raise InputError(f"it chooses on one validation set, and DATASETS.VAL names {len(names)}")
    validation, training = Images(progress.split(cfg, names)), progress.training_split(cfg)
    for name in cfg.DATASETS.TEST:
        test = Images(progress.split(cfg, (name,)))
        is_other_data = has_other_names(for_task(cfg, test.split, training.vocabulary), training.vocabulary, None)
        if is_other_data and cfg.DATASETS.ACROSS and cfg.SOLVER.TO_VAL:
            continue  # its test leaves out the images that the model was validated on
        other_set = f"the validation set {validation.split.name}"
        test.refuse(test.shared_with(validation), other_set, ", so the winner would be chosen on test images")
    shared = validation.shared_with(Images(training))
    validation.refuse(shared, f"the training set {training.name}", CHOSEN_ON_TRAINING_IMAGES)
    if set(result_folders(cfg, names)) & set(result_folders(cfg, cfg.DATASETS.TEST)):
        raise InputError(f"the validation set {names[0]} and a test set would share a folder of results; rename one")

    evaluation_set = build_evaluation_set(cfg, validation, DatasetStats.unknown(training.vocabulary), Seen())
    metrics = evaluation_set.evaluator().metric_names()
    if progress.sweep.select not in metrics:
        raise InputError(f"is not a metric of {validation.split.name}.{suggestion(progress.sweep.select, metrics)}")


def choose(progress: SweepProgress) -> dict[str, Choice]:
    """By row, the choices that can be made now. One waits until every seed of every candidate is validated."""
    choices = {}
    for row, names in progress.sweep.candidates.items():
        expected = [name_of(run) for run in progress.sweep.runs if run.row in names]
        if lacking := [name for name in expected if name not in progress.finished]:
            logger.info(
                f"{_title(progress, row)}: no winner yet, since {len(lacking)} of {len(expected)} runs are not "
                "validated. Once all are, the sweep tests the best"
            )
            continue
        try:
            choices[row] = _choice(progress, row, [planned for planned in progress.plan if planned.name in expected])
        except InputError as error:
            progress.failures.append(f"{_title(progress, row)}: {error}")
    return choices


def _choice(progress: SweepProgress, row: str, runs: Sequence[PlannedRun]) -> Choice:
    metric = progress.sweep.select
    results = with_shared_groups([result for planned in runs for result in results_of(planned)])
    means = _means(results, metric)
    best = max(means.values())
    winner, *tied = [name for name, mean in means.items() if math.isclose(mean, best)]
    logger.info(f"{_title(progress, row)}: {winner} is the best on validation, with {100 * best:.2f}")

    notes = [f"Chosen, with a mean {metric} of {100 * best:.2f}: {winner}."]
    if tied:
        notes.append(f"It ties with {first_few(tied, 3, '; ')}, and comes first in the file.")
    losers = [planned for planned in runs if planned.run.row != winner]
    if tested := list(dict.fromkeys(planned.run.row for planned in losers if results_of(planned.as_winner()))):
        notes.append(f"Tested earlier, and now left out of the test's table: {first_few(tested, 3, '; ')}.")

    first = results[0].result
    recalls = [name for name in (f"R@{first.main_rank}", f"mR@{first.main_rank}") if name in first.metrics]
    title = f"Validation{f' of {row}' if row else ''} on {benchmark_title(first)}"
    table = table_of(title, [_as_shown(run, winner) for run in results], list(dict.fromkeys([metric, *recalls])))
    tests = [planned.as_winner() for planned in runs if planned.run.row == winner]
    return Choice(winner, tests, replace(table, notes=notes + table.notes))


def _means(results: Sequence[Run], metric: str) -> dict[str, float]:
    """Each candidate's figure, averaged over its seeds."""
    if "zR" in metric and len({run.result.images_scored_zero_shot for run in results}) > 1:
        raise InputError("the candidates have not seen the same triplets, so their zero-shot recalls do not compare")
    means = {}
    for name, seeds in grouped(results, lambda run: run.label).items():
        figures = [figure for run in seeds if (figure := run.result.metrics.get(metric)) is not None]
        if len(figures) < len(seeds):
            raise InputError(f"{name} has no {metric} on {seeds[0].result.split}; choose by another metric")
        means[name] = statistics.fmean(figures)
    return means


def _as_shown(run: Run, winner: str) -> Run:
    marks = replace(run.result.marks, validation_images=0)  # that one goes without saying here
    return replace(run, result=replace(run.result, marks=marks), distinction=" (chosen)" * (run.label == winner))


def _title(progress: SweepProgress, row: str) -> str:
    return f"SELECT {progress.sweep.select}" + f" for {row}" * bool(row)
