"""Whether the results in a sweep's folder are those that its runs would give now."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.build import records
from maskrcnn_benchmark.build.data import build_catalog, dataset_names, result_folders
from maskrcnn_benchmark.build.starting_point import starting_point
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.checkpoint.folder import FINAL
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config.compatibility import with_kept_defaults
from maskrcnn_benchmark.config.schema import Flat
from maskrcnn_benchmark.data.catalog import Catalog
from maskrcnn_benchmark.engine.result_folders import METRICS
from maskrcnn_benchmark.report.curves import curve_file
from maskrcnn_benchmark.report.reading import read_curve, read_run
from maskrcnn_benchmark.report.runs import Run
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.record import HISTORY, TEST_SET, Content, Record
from maskrcnn_benchmark.workflows.sweep.plan import PlannedRun


class SweepStatus:
    """Each data set is read once for the whole sweep."""

    def __init__(self) -> None:
        self._read = cache(Catalog.read_together)

    def results(self, planned: PlannedRun) -> list[Run]:
        """One for each test set, or none unless all are there."""
        files = [folder / METRICS for folder in result_folders(planned.cfg, planned.cfg.DATASETS.TEST)]
        return [read_run(file, planned.run.row) for file in files] if all(map(Path.is_file, files)) else []

    def out_of_date(self, planned: PlannedRun, results: list[Run]) -> str:
        """How the results differ from what the run would give, or nothing. Raises if its data cannot be read."""
        kept = _kept_defaults(planned.model)
        cfg = with_kept_defaults(planned.cfg, kept)
        training = self._training_record(with_kept_defaults(planned.trainer.cfg, kept))
        # People delete checkpoints to free the disk, and keep the results.
        weights = records.weights_content(planned.model, FINAL) if planned.model.is_file() else Content(FINAL)
        for name, result in zip(cfg.DATASETS.TEST, results, strict=True):
            if result.record is None or result.record.training is None or "record" not in result.result:
                return "its result has no record"
            test = records.test_record(cfg, records.test_inputs(cfg, weights, self._split(cfg, (name,))))
            for difference in result.record.differences(records.result_record(training, test)):
                if difference.key != HISTORY:  # the table names it
                    return str(difference)
        return ""

    def has_curve(self, planned: PlannedRun, scorer: str, result: Run) -> bool:
        path = curve_file(Path(planned.cfg.OUTPUT_DIR).expanduser(), scorer)
        if not path.is_file() or result.record is None:
            return False
        curve = read_curve(path)
        validated_on = curve.record.test.inputs.get(records.VALIDATION_SET)
        tested_on = curve.record.test.inputs[TEST_SET]
        return (
            curve.belongs_to(result.record)
            and validated_on is not None
            and not validated_on.differing_aspects(self._content(planned.cfg, [planned.cfg.DATASETS.VAL]))
            and not tested_on.differing_aspects(self._content(planned.cfg, [(n,) for n in planned.cfg.DATASETS.TEST]))
        )

    def _training_record(self, cfg: CfgNode) -> Record:
        split = self._read(build_catalog(cfg, for_training=True), dataset_names(cfg, "TRAIN"))
        with suppress(InputError):  # the starting weights may be gone
            split = split.in_vocabulary(starting_point(cfg, verify=False).vocabulary(cfg, split.vocabulary))
        validates = cfg.SOLVER.TO_VAL and cfg.DATASETS.VAL
        return records.training_record(cfg, split, self._split(cfg, cfg.DATASETS.VAL) if validates else None)

    def _content(self, cfg: CfgNode, groups: list[tuple[str, ...]]) -> Content:
        return records.data_content(cfg, [self._split(cfg, names) for names in groups])

    def _split(self, cfg: CfgNode, names: tuple[str, ...]) -> Split:
        return self._read(build_catalog(cfg), names)


def _kept_defaults(model: Path) -> Flat:
    """A run of an earlier release keeps the defaults under which it began."""
    run = read_checkpoint(model, verify=False).run if model.is_file() else None
    return {} if run is None else run.origin.kept_defaults
