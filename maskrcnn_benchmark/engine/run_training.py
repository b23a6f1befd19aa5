"""A training run, from the config to the test of its final model."""

import logging
import math
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import Checkpoint
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import dump_config
from maskrcnn_benchmark.data.catalog import shared_images
from maskrcnn_benchmark.data.loader import Source, TrainingBatches
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine import build_data
from maskrcnn_benchmark.engine.build_system import load_system, model_vocabulary, new_system
from maskrcnn_benchmark.engine.optimisation import Optimiser, Schedule
from maskrcnn_benchmark.engine.run_testing import test_and_save
from maskrcnn_benchmark.engine.runtime import Runtime, exclusive_use, logging_to, start_runtime
from maskrcnn_benchmark.engine.stages import Derived, run_earlier_stages
from maskrcnn_benchmark.engine.starting_point import checkpoint_to_resume, initial_checkpoint
from maskrcnn_benchmark.engine.systems import RelationSystem
from maskrcnn_benchmark.engine.training import TrainingState, Validation, train
from maskrcnn_benchmark.evaluation.evaluator import Result
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.distributed import rank, world_size
from maskrcnn_benchmark.structures.errors import InputError, blame, suggestion
from maskrcnn_benchmark.structures.files import write_json, write_text
from maskrcnn_benchmark.structures.statistics import DatasetStats

logger = logging.getLogger(__name__)


def run_training(cfg: CfgNode, test: bool = True) -> list[Result]:
    with start_runtime(cfg) as runtime:
        return train_and_test(cfg, runtime, test)


def train_and_test(cfg: CfgNode, runtime: Runtime, test: bool) -> list[Result]:
    output = Path(cfg.OUTPUT_DIR).expanduser()
    with logging_to(output), exclusive_use(output):
        resumed = checkpoint_to_resume(cfg, output)
        start, detector_only = (resumed, False) if resumed else initial_checkpoint(cfg)

        # Everything is read and checked before the first step, the test sets too.
        catalog, train_names = build_data.build_catalog(cfg), build_data.dataset_names(cfg, "TRAIN")
        train_split = build_data.build_catalog(cfg, for_training=True).read_together(train_names)
        vocabulary = model_vocabulary(start, train_split.vocabulary, cfg.MODEL.RELATION_ON and not detector_only)
        with blame(f"with {start.path}") if start else nullcontext():
            stats = count_statistics(train_split.in_vocabulary(vocabulary))
        source = build_data.build_training_source(cfg, train_split, vocabulary)
        validation = _validation(cfg, train_split, stats)
        test_names = cfg.DATASETS.TEST if test else ()
        test_splits = [catalog.read(name) for name in test_names]
        for split in test_splits:
            if leak := shared_images(train_split, split):
                raise InputError(leak)
        held_out = [build_data.build_held_out(cfg, split, stats) for split in test_splits]
        folders = build_data.result_folders(cfg, test_names)

        if resumed and resumed.run:
            if resumed.run.training["annotations"] != source.split.digest():
                raise InputError(f"{resumed.path}: the training annotations have changed since; give a new OUTPUT_DIR")
            derived = Derived.of_run(resumed.run)
        else:
            derived = run_earlier_stages(
                cfg, source.split, stats, runtime, lambda own: train_and_test(own, runtime, test=False)
            )
        if derived.start:
            start, detector_only = derived.start, False
        state, batches = _final_stage(cfg, source, stats, derived, start, detector_only, runtime)
        if resumed and resumed.run:
            state.restore(resumed.run)
        is_finished = resumed is not None and (state.schedule.is_over(state.step) or not state.optimiser.parameters)
        del start, resumed, derived  # let go of the files, which pruning may delete

        if rank() == 0:
            for own in (output, *folders):
                folder.remove_partial_files(own)
            write_text(output / "config.yml", dump_config(cfg))
        if is_finished and (output / folder.FINAL) == folder.last_checkpoint(output):
            logger.info(f"Training in {output} finished at step {state.step}")
        else:
            _announce(cfg, state, len(batches.epoch), runtime)
            train(cfg, state, batches, validation, runtime)
        if rank() == 0 and isinstance(state.system, RelationSystem):
            _save_loss_by_predicate(state.system, output)
        weights = output / folder.FINAL
        return [
            test_and_save(cfg, state.system, split, runtime, own, weights, state.step)
            for split, own in zip(held_out, folders, strict=True)
        ]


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
    names = held_out.evaluator().metric_names()
    metric = solver.VAL_METRIC or next(name for name in ("R@100", "score_wtd", "mAP@0.5") if name in names)
    if metric not in names:
        raise InputError(f"SOLVER.VAL_METRIC {metric} is not a metric of {split.name}.{suggestion(metric, names)}")
    if leak := shared_images(train_split, split):
        logger.warning(f"{leak}, so validation figures are too high")
    return Validation(held_out, metric)


def _final_stage(
    cfg: CfgNode,
    source: Source,
    stats: DatasetStats,
    derived: Derived,
    start: Checkpoint | None,
    detector_only: bool,
    runtime: Runtime,
) -> tuple[TrainingState, TrainingBatches]:
    annotations, trained_on = source.split.digest(), stats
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
    if start is None or detector_only:
        system = new_system(cfg, stats, start, runtime.device)
    else:
        system = load_system(cfg, stats, start, runtime.device)
    if isinstance(system, RelationSystem):
        if derived.relations is not None:
            system.loss = schema.LOSS.build(cfg, trained_on).to(runtime.device)
        if derived.confusion is not None:
            system.loss.take_confusion(derived.confusion)
        if method.trains != "new_model":
            last_layers = ("fusion.", *(f"head.{prefix}" for prefix in system.network.head.output_layers))
            system.train_only(last_layers if method.trains == "output_layers" else ())
    optimiser = Optimiser(cfg.SOLVER, system, runtime)
    state = TrainingState(system, optimiser, Schedule(cfg.SOLVER), annotations, derived.relations)
    return state, build_data.build_training_batches(cfg, source, trained_on)


def _save_loss_by_predicate(system: RelationSystem, output: Path) -> None:
    names = system.stats.vocabulary.predicates
    content = {
        quantity: {name: own for name, own in zip(names, values[1:].tolist(), strict=True) if math.isfinite(own)}
        for quantity, values in system.loss.by_predicate().items()
    }
    if any(content.values()):
        write_json(output / "loss_by_predicate.json", content)


def _announce(cfg: CfgNode, state: TrainingState, epoch_length: int, runtime: Runtime) -> None:
    relation, solver = cfg.MODEL.ROI_RELATION_HEAD, cfg.SOLVER
    model = f"{relation.PREDICTOR} with {relation.LOSS.NAME} and {schema.fusion_of(cfg)} fusion"
    size = sum(parameter.numel() for parameter in state.optimiser.parameters.values())
    logger.info(
        f"{state.system.task}: {model if cfg.MODEL.RELATION_ON else 'Faster R-CNN'}, {size / 1e6:.1f} M trainable "
        f"parameters, {epoch_length:,} images an epoch, {world_size()} x {runtime.device.type}, {runtime.dtype}"
    )
    if cfg.MODEL.FEATURE_CACHE.LIMIT_GB and cfg.MODEL.RELATION_ON and schema.reads_pixels(cfg):
        logger.info(
            f"Caching up to {cfg.MODEL.FEATURE_CACHE.LIMIT_GB:g} GB of features in {cfg.MODEL.FEATURE_CACHE.DIR}"
        )
    per_image = f" (BASE_LR {solver.BASE_LR:g} x {solver.IMS_PER_BATCH} images)" if cfg.MODEL.RELATION_ON else ""
    logger.info(f"{solver.OPTIMIZER}, applied learning rate {state.optimiser.base_rate:g}{per_image}")
