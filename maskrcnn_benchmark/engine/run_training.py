"""A training run, from the config to the test of its final model."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import Checkpoint, Origin, SavedRun
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import with_kept_defaults
from maskrcnn_benchmark.config.keys import AUTO, Role
from maskrcnn_benchmark.config.no_effect import log_idle_options
from maskrcnn_benchmark.config.schema import Flat
from maskrcnn_benchmark.config.settings import validation_metric
from maskrcnn_benchmark.data.catalog import NAMES, shared_images
from maskrcnn_benchmark.data.loader import Source, TrainingBatches
from maskrcnn_benchmark.data.seen_images import image_marks
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine import build_data, records
from maskrcnn_benchmark.engine.build_system import load_system, new_system, recount_statistics
from maskrcnn_benchmark.engine.optimisation import Optimiser, Schedule
from maskrcnn_benchmark.engine.resuming import checkpoint_to_resume, record_on_resuming
from maskrcnn_benchmark.engine.run_files import RunFiles
from maskrcnn_benchmark.engine.run_testing import TestedModel, refuse_training_images, test_and_save
from maskrcnn_benchmark.engine.runtime import Runtime, exclusive_use, from_first_process, logging_to, start_runtime
from maskrcnn_benchmark.engine.stages import Derived, run_earlier_stages
from maskrcnn_benchmark.engine.starting_point import Start, starting_point
from maskrcnn_benchmark.engine.systems import RelationSystem, System
from maskrcnn_benchmark.engine.training import TrainingState, Validation, train
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.distributed import rank, world_size
from maskrcnn_benchmark.structures.errors import InputError, blame, suggestion
from maskrcnn_benchmark.structures.record import Record
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData:
    """All of a run's data, read and checked before the first step."""

    training: Source
    stats: DatasetStats
    validation: Validation | None
    tests: dict[Path, build_data.HeldOut]  # by the folder of their results


def run_training(cfg: CfgNode, test: bool = True, resume_anyway: bool = False) -> list[Result]:
    with start_runtime(cfg) as runtime:
        log_idle_options(cfg, Role.TRAINING | Role.TEST)
        return train_and_test(cfg, runtime, test, resume_anyway)


def train_and_test(cfg: CfgNode, runtime: Runtime, test: bool, resume_anyway: bool = False) -> list[Result]:
    output = Path(cfg.OUTPUT_DIR).expanduser()
    with logging_to(output), exclusive_use(output):
        resumed = checkpoint_to_resume(output)
        run_files = RunFiles(output, is_resumed=resumed is not None)
        start = Start(resumed, detector_only=False) if resumed else starting_point(cfg)
        kept_defaults = resumed.run.origin.kept_defaults if resumed and resumed.run else start.kept_defaults()
        cfg = _with_defaults_of_its_start(cfg, kept_defaults)
        data = _read_data(cfg, start, test)
        record = records.training_record(cfg, data.training.split, data.validation.split if data.validation else None)

        if resumed and resumed.run:
            record = record_on_resuming(cfg, resumed.path, resumed.run, record, resume_anyway)
            logger.info(f"Resuming from {resumed.path}, at step {resumed.run.step}")
            derived = Derived.of_run(resumed.run)
        else:
            if start.checkpoint:
                logger.info(f"Starting from {'the detector of ' if start.detector_only else ''}{start.checkpoint.path}")
            train_stage = partial(train_and_test, runtime=runtime, test=False, resume_anyway=resume_anyway)
            derived = run_earlier_stages(cfg, data.training.split, data.stats, runtime, train_stage)
        if derived.start:
            start = Start(derived.start, detector_only=False)

        system, batches = _final_stage(cfg, data, derived, start, resumed is None, runtime)
        state = TrainingState(
            system=system,
            optimiser=Optimiser(cfg.SOLVER, system, runtime),
            schedule=Schedule(cfg.SOLVER),
            origin=_origin(cfg, record, kept_defaults, start, data.training.split),
            validated_with=data.validation.record if data.validation else None,
            relations=derived.relations,
        )
        if resumed and resumed.run:
            _restore(state, resumed.run)
        is_finished = resumed is not None and (state.schedule.is_over(state.step) or not state.optimiser.parameters)
        del start, resumed, derived  # let go of the files, which pruning may delete

        if rank() == 0:
            folder.remove_partial_files(output)
            run_files.write(cfg, record, system)
        if is_finished and (output / folder.FINAL) == folder.last_checkpoint(output):
            logger.info(f"Training in {output} finished at step {state.step}")
        else:
            _announce(cfg, state, batches, runtime)
            train(cfg, state, batches, data.validation, runtime)
        if rank() == 0:
            run_files.write(cfg, record, system)

        if not data.tests:
            return []
        final = output / folder.FINAL
        weights = from_first_process(records.weights_content(final, folder.FINAL) if rank() == 0 else None)
        assert weights is not None
        model = TestedModel(final, state.step, weights, record)
        return [test_and_save(cfg, system, split, runtime, results, model) for results, split in data.tests.items()]


def _with_defaults_of_its_start(cfg: CfgNode, kept_defaults: Flat) -> CfgNode:
    kept = with_kept_defaults(cfg, kept_defaults)
    for key, value in kept_defaults.items():
        if schema.lookup(cfg, key) != schema.lookup(kept, key):
            logger.info(f"These weights come from an earlier release, so the run keeps its default {key} {value}")
    return kept


def _read_data(cfg: CfgNode, start: Start, test: bool) -> RunData:
    as_read = build_data.build_catalog(cfg, for_training=True).read_together(build_data.dataset_names(cfg, "TRAIN"))
    vocabulary = start.vocabulary(cfg, as_read.vocabulary)
    with blame(f"with {start.checkpoint.path}") if start.checkpoint else nullcontext():
        stats = count_statistics(as_read.in_vocabulary(vocabulary))
    training = build_data.build_training_source(cfg, as_read, vocabulary)
    validation = _validation(cfg, as_read, stats)

    test_names = cfg.DATASETS.TEST if test else ()
    test_splits = [build_data.build_catalog(cfg).read(name) for name in test_names]
    for split in test_splits:
        if leak := shared_images(as_read, split):
            raise InputError(leak)
    if start.checkpoint:
        refuse_training_images(test_splits, start.training_images(), start.checkpoint.path)
    held_out = [build_data.build_held_out(cfg, split, stats) for split in test_splits]
    folders = build_data.result_folders(cfg, test_names)
    return RunData(training, stats, validation, dict(zip(folders, held_out, strict=True)))


def _validation(cfg: CfgNode, train_split: Split, stats: DatasetStats) -> Validation | None:
    solver = cfg.SOLVER
    if not (solver.TO_VAL and cfg.DATASETS.VAL):
        if Schedule(solver).needs_validation and solver.MAX_ITER > solver.VAL_PERIOD:
            raise InputError(
                "the plateau schedule needs SOLVER.TO_VAL True and a DATASETS.VAL, or it would never decay"
            )
        return None
    split = build_data.build_catalog(cfg).read_together(cfg.DATASETS.VAL)
    held_out = build_data.build_held_out(cfg, split, stats)
    names, metric = held_out.evaluator().metric_names(), validation_metric(schema.flatten(cfg))
    if metric not in names:
        raise InputError(f"SOLVER.VAL_METRIC {metric} is not a metric of {split.name}.{suggestion(metric, names)}")
    if leak := shared_images(train_split, split):
        logger.warning(f"{leak}, so validation figures are too high")
    return Validation(held_out, metric, records.validation_record(cfg, split))


def _origin(cfg: CfgNode, record: Record, kept_defaults: Flat, start: Start, split: Split) -> Origin:
    marks = np.union1d(start.training_images(), image_marks(split))
    if cfg.MODEL.RELATION_ON:
        detector_is_trained = start.checkpoint is not None and start.checkpoint.detector_is_trained
    else:
        detector_is_trained = cfg.SOLVER.MAX_ITER > 0 or start.checkpoint is not None
    return Origin(record, kept_defaults, detector_is_trained, torch.from_numpy(marks))


def _restore(state: TrainingState, run: SavedRun) -> None:
    """Scores on other validation data, or under other test settings, cannot be compared with the best so far."""
    state.restore(run)
    earlier, now = records.validation_record_of(run), state.validated_with
    if earlier is None or now is None:
        state.validated_with = now or earlier
    elif differences := earlier.differences(now):
        state.forget_best_score()
        if not state.schedule.is_over(state.step):
            logger.warning(f"The best validation score starts anew, since {differences[0]}")


def _final_stage(
    cfg: CfgNode, data: RunData, derived: Derived, start: Start, is_new_run: bool, runtime: Runtime
) -> tuple[System, TrainingBatches]:
    source, stats, trained_on = data.training, data.stats, data.stats
    method = schema.STAGES.entry(cfg).part
    if derived.relations is not None:
        source = replace(source, split=replace(source.split, relations=derived.relations))
        trained_on = count_statistics(source.split)
        # Zero-shot triplets, predicate groups and scorers keep to the annotations, so metrics keep their meaning.
        if method.frequency == "rewritten":
            stats = replace(
                stats, frequency_codes=trained_on.frequency_codes, frequency_counts=trained_on.frequency_counts
            )
    runtime.seed(cfg.SEED)
    if start.checkpoint is None or start.detector_only:
        system = new_system(cfg, stats, start.checkpoint, runtime.device)
    else:
        system = load_system(cfg, stats, start.checkpoint, runtime.device)
        if is_new_run and not _was_counted_on(start.checkpoint, stats, cfg):
            logger.info("The starting weights come from another training set, so FREQ is counted afresh")
            recount_statistics(system, cfg, stats)
    if isinstance(system, RelationSystem):
        if derived.relations is not None:
            system.loss = schema.LOSS.build(cfg, trained_on).to(runtime.device)
        if derived.confusion is not None:
            system.loss.take_confusion(derived.confusion)
        if method.trains != "new_model":
            last_layers = ("fusion.", *(f"head.{prefix}" for prefix in system.network.head.output_layers))
            system.train_only(last_layers if method.trains == "output_layers" else ())
    return system, build_data.build_training_batches(cfg, source, trained_on)


def _was_counted_on(checkpoint: Checkpoint, stats: DatasetStats, cfg: CfgNode) -> bool:
    """Another framework's file has no counts. Its table is kept where the run is on Visual Genome, as it was."""
    if checkpoint.run is None:
        return stats.vocabulary == VG150 and all(name in NAMES for name in cfg.DATASETS.TRAIN)
    theirs = checkpoint.run.stats.tensors()
    return all(torch.equal(counts, theirs[name]) for name, counts in stats.tensors().items())


def _announce(cfg: CfgNode, state: TrainingState, batches: TrainingBatches, runtime: Runtime) -> None:
    relation, solver = cfg.MODEL.ROI_RELATION_HEAD, cfg.SOLVER
    model = f"{relation.PREDICTOR} with {relation.LOSS.NAME} and {schema.fusion_of(cfg)} fusion"
    size = sum(parameter.numel() for parameter in state.optimiser.parameters.values())
    logger.info(
        f"{state.system.task}: {model if cfg.MODEL.RELATION_ON else 'Faster R-CNN'}, {size / 1e6:.1f} M trainable "
        f"parameters, {len(batches.epoch):,} images an epoch, {world_size()} x {runtime.device.type}, {runtime.dtype}"
    )
    if cfg.MODEL.FEATURE_CACHE.LIMIT_GB and cfg.MODEL.RELATION_ON and schema.reads_pixels(cfg):
        logger.info(
            f"Caching up to {cfg.MODEL.FEATURE_CACHE.LIMIT_GB:g} GB of features in {cfg.MODEL.FEATURE_CACHE.DIR}"
        )
    if not batches.flip.probability and cfg.INPUT.HORIZONTAL_FLIP_PROB_TRAIN == AUTO:
        logger.info(
            "Images are not mirrored. If no name speaks of a side, INPUT.HORIZONTAL_FLIP_PROB_TRAIN 0.5 is safe"
        )
    per_image = f" (BASE_LR {solver.BASE_LR:g} x {solver.IMS_PER_BATCH} images)" if cfg.MODEL.RELATION_ON else ""
    logger.info(f"{solver.OPTIMIZER}, applied learning rate {state.optimiser.base_rate:g}{per_image}")
