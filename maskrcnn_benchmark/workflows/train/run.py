"""A run from its start to its test: settings, data, model, resume, train, test."""

import logging
from functools import partial

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.first_state import StageResults, first_state
from maskrcnn_benchmark.assembly.needs import refuse_missing
from maskrcnn_benchmark.assembly.resuming import record_on_resuming, resumed_start
from maskrcnn_benchmark.assembly.run_data import read_run_data
from maskrcnn_benchmark.assembly.start import starting_point
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.distributed import from_first_process, rank, world_size
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import AUTO
from maskrcnn_benchmark.config.settings import machine_settings, output_folder
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.engine.runtime import exclusive_use, has_share_of_batch, logging_to, start_runtime
from maskrcnn_benchmark.engine.state import TrainingState, saved_relations
from maskrcnn_benchmark.engine.training import train
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.runs.record import FINAL
from maskrcnn_benchmark.workflows.test import TestedWeights, test_and_save
from maskrcnn_benchmark.workflows.train.earlier_stages import run_earlier_stages
from maskrcnn_benchmark.workflows.train.run_files import RunFiles

logger = logging.getLogger(__name__)


def run_training(cfg: CfgNode, test: bool = True, resume_anyway: bool = False) -> list[Result]:
    """Train or resume, and return the result on each test set."""
    if not has_share_of_batch(cfg.SOLVER.IMS_PER_BATCH):
        return []
    with start_runtime(machine_settings(cfg)) as runtime:
        return _run(cfg, runtime, test, resume_anyway)


def _run(cfg: CfgNode, runtime: Runtime, with_tests: bool, resume_anyway: bool) -> list[Result]:
    """One stage, in its own folder. All that could stop it later is checked before its first step."""
    schema.LOGGER.entry(cfg).part.check_installed()
    refuse_missing(cfg, with_tests)
    output = output_folder(cfg)
    with logging_to(output), exclusive_use(output):
        # Settings
        start = resumed_start(output) or starting_point(cfg)
        is_new = start.resumed is None
        files = RunFiles(output, is_resumed=not is_new)
        cfg = start.config_to_go_on_with(cfg)

        # Data
        data = read_run_data(cfg, start, with_tests)
        record = record_on_resuming(cfg, start, data.record, resume_anyway)
        start.announce()

        # Model
        if start.resumed is None:
            train_stage = partial(_run, runtime=runtime, with_tests=False, resume_anyway=resume_anyway)
            earlier = run_earlier_stages(cfg, data, runtime, train_stage)
        else:
            earlier = StageResults(relations=saved_relations(start.resumed))
        state, batches = first_state(cfg, start, data, record, earlier, runtime)

        # Resume
        if start.resumed is not None:
            state.restore(start.resumed)
        del start, earlier  # let go of the files, which pruning may delete

        # Train
        if rank() == 0:
            folder.remove_partial_files(output)
            files.write(cfg, record, state.model)
        if not is_new and state.is_over and folder.last_checkpoint(output) == output / FINAL:
            logger.info(f"Training in {output} finished at step {state.step}")
        else:
            _announce(cfg, state, batches)
            train(state, batches, data.validation)
        if rank() == 0:
            files.write(cfg, record, state.model)

        # Test
        if not data.tests:
            return []
        # Only the first process reads the file for its digest, since only that one is sure to see it already.
        content = from_first_process(records.weights_content(output / FINAL, FINAL) if rank() == 0 else None)
        assert content is not None
        weights = TestedWeights(output / FINAL, state.step, content, record)
        return [test_and_save(cfg, state.model, weights, test_set, place) for place, test_set in data.tests.items()]


def _announce(cfg: CfgNode, state: TrainingState, batches: TrainingBatches) -> None:
    solver, cache, runtime = cfg.SOLVER, cfg.MODEL.FEATURE_CACHE, state.model.runtime
    model = schema.KIND.entry(cfg).title
    if schema.has_head(cfg):
        relation = cfg.MODEL.ROI_RELATION_HEAD
        model = f"{relation.PREDICTOR} with {relation.LOSS.NAME} and {schema.fusion_of(cfg)} fusion"
    size = sum(parameter.numel() for parameter in state.optimiser.parameters.values())
    logger.info(
        f"{schema.task_of(cfg)}: {model}, {size:,} trainable parameters, {len(batches.epoch):,} images "
        f"an epoch, {world_size()} x {runtime.device.type}, {runtime.dtype}"
    )
    if schema.caches_features(cfg):
        logger.info(f"Caching up to {cache.LIMIT_GB:g} GB of features in {cache.DIR}")
    if not batches.views.flip.probability and cfg.INPUT.HORIZONTAL_FLIP_PROB_TRAIN == AUTO:
        logger.info(
            "Images are not mirrored. If no name means left or right, INPUT.HORIZONTAL_FLIP_PROB_TRAIN 0.5 is safe"
        )
    logger.info(
        f"{solver.OPTIMIZER}, applied learning rate {state.optimiser.base_rate:g} "
        f"(BASE_LR {solver.BASE_LR:g} x {solver.IMS_PER_BATCH} images)"
    )
