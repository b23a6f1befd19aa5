"""One stage of training in its folder: starting or resuming it there, and training it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.needs import refuse_missing
from maskrcnn_benchmark.assembly.starting_point import Start, starting_point
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.content import SavedRun
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.distributed import rank, world_size
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import AUTO
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.engine.resuming import checkpoint_to_resume, record_on_resuming
from maskrcnn_benchmark.engine.run_files import RunFiles
from maskrcnn_benchmark.engine.run_setup import RunSetup, StageResults
from maskrcnn_benchmark.engine.runtime import exclusive_use, logging_to
from maskrcnn_benchmark.engine.state import TrainingState, saved_relations
from maskrcnn_benchmark.engine.training import train

logger = logging.getLogger(__name__)


@contextmanager
def open_run(cfg: CfgNode, runtime: Runtime, with_tests: bool, resume_anyway: bool) -> Iterator["TrainingRun"]:
    """Lock OUTPUT_DIR and log into it, and check everything that could stop the run later."""
    schema.LOGGER.entry(cfg).part.check_installed()
    refuse_missing(cfg, with_tests)
    output = Path(cfg.OUTPUT_DIR).expanduser()
    with logging_to(output), exclusive_use(output):
        yield TrainingRun(cfg, runtime, with_tests, resume_anyway)


class TrainingRun:
    def __init__(self, cfg: CfgNode, runtime: Runtime, with_tests: bool, resume_anyway: bool):
        self.runtime = runtime
        self.output = Path(cfg.OUTPUT_DIR).expanduser()
        resumed = checkpoint_to_resume(self.output)
        self.is_new = resumed is None
        self._files = RunFiles(self.output, is_resumed=not self.is_new)
        self._saved = None if resumed is None else resumed.run
        start = starting_point(cfg) if resumed is None else Start(resumed, detector_only=False, is_resumed=True)
        self._setup = setup = RunSetup(cfg, start, runtime, with_tests)
        self.cfg, self.data = setup.cfg, setup.data

        if resumed is not None and self._saved is not None:
            setup.record = record_on_resuming(self.cfg, resumed.path, self._saved, setup.record, resume_anyway)
            logger.info(f"Resuming from {resumed.path}, at step {self._saved.step}")
        elif start.checkpoint is not None:
            part = "the detector of " if start.detector_only else ""
            logger.info(f"Starting from {part}{start.checkpoint.path}")
        self.record = setup.record

    def train(self, earlier: StageResults) -> TrainingState:
        """Train to the end, unless the run has finished already. Call it once."""
        if self._saved is not None:
            earlier = StageResults(relations=saved_relations(self._saved))
        state, batches = self._setup.first_state(earlier)
        if self._saved is not None:
            _restore(state, self._saved)
        self._saved = None  # let go of the file, which pruning may delete

        if rank() == 0:
            folder.remove_partial_files(self.output)
            self._files.write(self.cfg, self.record, state.objective)
        if not self.is_new and state.is_over and folder.last_checkpoint(self.output) == self.output / folder.FINAL:
            logger.info(f"Training in {self.output} finished at step {state.step}")
        else:
            self._announce(state, batches)
            train(self.cfg, state, batches, self.data.validation, self.runtime)
        if rank() == 0:
            self._files.write(self.cfg, self.record, state.objective)
        return state

    def _announce(self, state: TrainingState, batches: TrainingBatches) -> None:
        cfg, solver, cache = self.cfg, self.cfg.SOLVER, self.cfg.MODEL.FEATURE_CACHE
        model = "Faster R-CNN"
        if cfg.MODEL.RELATION_ON:
            relation = cfg.MODEL.ROI_RELATION_HEAD
            model = f"{relation.PREDICTOR} with {relation.LOSS.NAME} and {schema.fusion_of(cfg)} fusion"
        size = sum(parameter.numel() for parameter in state.optimiser.parameters.values())
        logger.info(
            f"{schema.task_of(cfg)}: {model}, {size / 1e6:.1f} M trainable parameters, {len(batches.epoch):,} images "
            f"an epoch, {world_size()} x {self.runtime.device.type}, {self.runtime.dtype}"
        )
        if cache.LIMIT_GB and cfg.MODEL.RELATION_ON and schema.reads_pixels(cfg):
            logger.info(f"Caching up to {cache.LIMIT_GB:g} GB of features in {cache.DIR}")
        if not batches.views.flip.probability and cfg.INPUT.HORIZONTAL_FLIP_PROB_TRAIN == AUTO:
            logger.info(
                "Images are not mirrored. If no name speaks of a side, INPUT.HORIZONTAL_FLIP_PROB_TRAIN 0.5 is safe"
            )
        logger.info(
            f"{solver.OPTIMIZER}, applied learning rate {state.optimiser.base_rate:g} "
            f"(BASE_LR {solver.BASE_LR:g} x {solver.IMS_PER_BATCH} images)"
        )


def _restore(state: TrainingState, run: SavedRun) -> None:
    """A metric on other validation data, or under other test settings, cannot be compared with the best so far."""
    state.restore(run)
    earlier, now = records.validation_record_of(run), state.validated_with
    if earlier is None or now is None:
        state.validated_with = now or earlier
    elif differences := earlier.differences(now):
        state.forget_best_metric()
        if not state.schedule.is_over(state.step):
            logger.warning(f"The best validation score starts anew, since {differences[0]}")
