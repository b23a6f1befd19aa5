"""How far a sweep has come: whether the results in its folder are those that its runs would give now."""

import logging
from contextlib import suppress
from functools import cache
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import build_catalog, dataset_names, result_folders
from maskrcnn_benchmark.assembly.start import starting_point
from maskrcnn_benchmark.checkpoint.content import SavedRun
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.config.compatibility import with_kept_settings
from maskrcnn_benchmark.config.config_records import result_record
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.config.keys import AUTO
from maskrcnn_benchmark.config.loading import with_values
from maskrcnn_benchmark.config.schema import PRECISION
from maskrcnn_benchmark.config.sweep import Sweep
from maskrcnn_benchmark.data.catalog import Catalog
from maskrcnn_benchmark.runs.curve import curve_file
from maskrcnn_benchmark.runs.record import FINAL, HISTORY, TEST_SET, VALIDATION_SET, Content, Record
from maskrcnn_benchmark.runs.result import Cost
from maskrcnn_benchmark.runs.stored import METRICS, Run, read_curve, read_result
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.workflows.sweep.plan import PlannedRun, plan_sweep

logger = logging.getLogger(__name__)


class SweepProgress:
    """The runs of a sweep, and which of them have been found finished or have failed."""

    def __init__(self, sweep: Sweep):
        self.plan, self.failures = plan_sweep(sweep)
        if not self.plan:
            raise InputError(self.failures[0])
        for failure in self.failures:
            logger.warning(f"Will not run {failure}")
        self.sweep = sweep
        self._read = cache(Catalog.read_together)  # each data set once for the whole sweep
        self.finished: set[str] = set()

    def results(self) -> list[Run]:
        """The tests that are up to date, in the sweep's order."""
        tested = [planned for planned in self.plan if planned.name in self.finished and not planned.run.on_validation]
        folders = [run.folder for run in self.sweep.runs]
        tested.sort(key=lambda planned: folders.index(planned.run.folder))  # the winners were planned last
        return [result for planned in tested for result in results_of(planned)]

    def has_parents_model(self, planned: PlannedRun) -> bool:
        return planned.parent is None or planned.parent.name in self.finished

    def check(self, planned: PlannedRun) -> tuple[bool, str]:
        """Log and return whether the run's results are up to date, and if it has others, what has changed."""
        results = results_of(planned)
        change = self.out_of_date(planned) if results else ""
        if results and not change and planned.parent and not self.has_parents_model(planned):
            change = f"it needs the model of {planned.parent.name}"
        is_finished = bool(results) and not change
        state = f"out of date, since {change}" if change else planned.cfg.OUTPUT_DIR
        number = [each.name for each in self.plan].index(planned.name) + 1
        logger.info(f"[{number}/{len(self.plan)}] {planned.name}: {'finished' if is_finished else state}")
        return is_finished, change

    def curve_commands(self, planned: PlannedRun, is_finished: bool) -> list[list[str]]:
        """The arguments of `sgg` for each curve that the run still lacks."""
        scorers = [] if planned.run.on_validation else list(planned.run.curves)  # a curve reads the test set
        if is_finished:
            [result, *_] = results_of(planned)
            scorers = [scorer for scorer in scorers if not self._has_curve(planned, scorer, result)]
        return [["curve", "--scorer", scorer, *planned.arguments] for scorer in scorers]

    def fail(self, planned: PlannedRun, error: InputError) -> None:
        self.failures.append(f"{planned.name}: {error}")

    def raise_failures(self) -> None:
        if failures := self.failures:
            raise InputError(f"{len(failures)} of {len(self.sweep.runs)} runs failed. {first_few(failures, 10, '; ')}")

    def out_of_date(self, planned: PlannedRun) -> str:
        """How the results differ from what the run would give, or nothing. Raises if its data cannot be read."""
        results = results_of(planned)
        if not results:
            return "it has left no result"
        run = read_checkpoint(planned.model, verify=False).run if planned.model.is_file() else None
        cfg = _as_begun(planned.cfg, run, results[0])
        training = self._training_record(_as_begun(planned.trainer.cfg, run, results[0]))
        # People delete checkpoints to free the disk, and keep the results.
        weights = records.weights_content(planned.model, FINAL) if planned.model.is_file() else Content(FINAL)
        for name, result in zip(planned.scored_sets, results, strict=True):
            if result.record is None or result.record.training is None:
                return "its result has no record"
            inputs = records.test_inputs(cfg, weights, self.split(cfg, (name,)))
            test = records.test_record(cfg, inputs)
            for difference in result.record.differences(result_record(training, test)):
                if difference.key != HISTORY:  # the table names it
                    return str(difference)
        return "its operations were not counted" if _lacks_operations(planned, results) else ""

    def _has_curve(self, planned: PlannedRun, scorer: str, result: Run) -> bool:
        """Whether the scorer's curve is stored, and is of this result and of today's validation and test sets."""
        cfg = planned.cfg
        path = curve_file(Path(cfg.OUTPUT_DIR).expanduser(), scorer)
        if not path.is_file() or result.record is None:
            return False
        curve = read_curve(path)
        validated_on = curve.record.test.inputs.get(VALIDATION_SET)
        tested_on = curve.record.test.inputs[TEST_SET]
        if not curve.belongs_to(result.record) or validated_on is None:
            return False
        validation_split = self.split(cfg, cfg.DATASETS.VAL)
        if validated_on.differing_aspects(records.data_content(cfg, [validation_split])):
            return False
        test_splits = [self.split(cfg, (name,)) for name in cfg.DATASETS.TEST]
        return not tested_on.differing_aspects(records.data_content(cfg, test_splits))

    def training_split(self, cfg: CfgNode) -> Split:
        """Numbered as the model is."""
        split = self._read(build_catalog(cfg, for_training=True), dataset_names(cfg, "TRAIN"))
        with suppress(InputError):  # the starting weights may be gone
            start = starting_point(cfg, verify=False)
            split = split.in_vocabulary(start.vocabulary(cfg, split))
        return split

    def _training_record(self, cfg: CfgNode) -> Record:
        split = self.training_split(cfg)
        validation = None
        if cfg.SOLVER.TO_VAL and cfg.DATASETS.VAL:
            validation = self.split(cfg, cfg.DATASETS.VAL)
        return records.training_record(cfg, split, validation)

    def split(self, cfg: CfgNode, names: tuple[str, ...]) -> Split:
        return self._read(build_catalog(cfg), names)


def results_of(planned: PlannedRun) -> list[Run]:
    """The run's result on each set that it is scored on, or an empty list unless all are there."""
    files = [folder / METRICS for folder in result_folders(planned.cfg, planned.scored_sets)]
    if not all(file.is_file() for file in files):
        return []
    return [Run(planned.run.row, file, read_result(file)) for file in files]


def _lacks_operations(planned: PlannedRun, results: list[Run]) -> bool:
    """Whether a test would add the count that the run asks for. It is not worth training a deleted model again."""
    if not planned.cfg.TEST.COUNT_OPERATIONS or planned.run.on_validation:
        return False
    if planned.cfg.MODEL.FEATURE_CACHE.LIMIT_GB or not planned.model.is_file():
        return False
    costs = [result.cost or Cost() for result in results if result.details]
    return any(cost.multiply_adds is None and not cost.why_not_counted for cost in costs)


def _as_begun(cfg: CfgNode, run: SavedRun | None, result: Run) -> CfgNode:
    """The config with the kept settings, and the revisions of the Hub's networks, that the run began with."""
    if run is not None:
        return with_revisions(with_kept_settings(cfg, run.origin.kept), run.config)
    trained_with = result.record.training.settings if result.record and result.record.training else {}
    if cfg.MODEL.HUB_DETECTOR.PRECISION == AUTO and PRECISION in trained_with:  # it would follow the deleted weights
        cfg = with_values(cfg, {PRECISION: trained_with[PRECISION]})
    return with_revisions(cfg, None)
