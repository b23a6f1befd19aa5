"""Whether the results in a sweep's folder are those that its runs would give now."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import build_catalog, dataset_names, result_folders
from maskrcnn_benchmark.assembly.start import starting_point
from maskrcnn_benchmark.checkpoint.content import SavedRun
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config.compatibility import with_kept_settings
from maskrcnn_benchmark.config.config_records import result_record
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.data.catalog import Catalog
from maskrcnn_benchmark.runs.curve import curve_file
from maskrcnn_benchmark.runs.record import FINAL, HISTORY, TEST_SET, VALIDATION_SET, Content, Record
from maskrcnn_benchmark.runs.stored import METRICS, Run, read_curve, read_result
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.workflows.sweep.plan import PlannedRun


class SweepStatus:
    """Compares a sweep's stored results with its runs. Each data set is read once for the whole sweep."""

    def __init__(self) -> None:
        self._read = cache(Catalog.read_together)

    def results(self, planned: PlannedRun) -> list[Run]:
        """The run's result on each test set, or an empty list unless all are there."""
        files = [folder / METRICS for folder in result_folders(planned.cfg, planned.cfg.DATASETS.TEST)]
        if not all(file.is_file() for file in files):
            return []
        return [Run(planned.run.row, file, read_result(file)) for file in files]

    def out_of_date(self, planned: PlannedRun, results: list[Run]) -> str:
        """How the results differ from what the run would give, or nothing. Raises if its data cannot be read."""
        run = read_checkpoint(planned.model, verify=False).run if planned.model.is_file() else None
        cfg = _as_begun(planned.cfg, run)
        training = self._training_record(_as_begun(planned.trainer.cfg, run))
        # People delete checkpoints to free the disk, and keep the results.
        weights = records.weights_content(planned.model, FINAL) if planned.model.is_file() else Content(FINAL)
        for name, result in zip(cfg.DATASETS.TEST, results, strict=True):
            if result.record is None or result.record.training is None:
                return "its result has no record"
            inputs = records.test_inputs(cfg, weights, self._split(cfg, (name,)))
            test = records.test_record(cfg, inputs)
            for difference in result.record.differences(result_record(training, test)):
                if difference.key != HISTORY:  # the table names it
                    return str(difference)
        return ""

    def has_curve(self, planned: PlannedRun, scorer: str, result: Run) -> bool:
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
        validation_split = self._split(cfg, cfg.DATASETS.VAL)
        if validated_on.differing_aspects(records.data_content(cfg, [validation_split])):
            return False
        test_splits = [self._split(cfg, (name,)) for name in cfg.DATASETS.TEST]
        return not tested_on.differing_aspects(records.data_content(cfg, test_splits))

    def _training_record(self, cfg: CfgNode) -> Record:
        split = self._read(build_catalog(cfg, for_training=True), dataset_names(cfg, "TRAIN"))
        with suppress(InputError):  # the starting weights may be gone
            start = starting_point(cfg, verify=False)
            split = split.in_vocabulary(start.vocabulary(cfg, split))
        validation = None
        if cfg.SOLVER.TO_VAL and cfg.DATASETS.VAL:
            validation = self._split(cfg, cfg.DATASETS.VAL)
        return records.training_record(cfg, split, validation)

    def _split(self, cfg: CfgNode, names: tuple[str, ...]) -> Split:
        return self._read(build_catalog(cfg), names)


def _as_begun(cfg: CfgNode, run: SavedRun | None) -> CfgNode:
    """The config with the kept settings, and the revisions of the Hub's networks, that the run began with."""
    if run is None:
        return with_revisions(cfg, None)
    return with_revisions(with_kept_settings(cfg, run.origin.kept), run.config)
