"""One stage of training in its folder: where it starts or resumes from, its data, its record, and training it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from yacs.config import CfgNode

from maskrcnn_benchmark.build import records
from maskrcnn_benchmark.build.data import build_training_batches
from maskrcnn_benchmark.build.fine_tuning import added_settings, fine_tuned_model, log_changes
from maskrcnn_benchmark.build.model import StartingInputs, load_model, new_model
from maskrcnn_benchmark.build.objective import build_objective
from maskrcnn_benchmark.build.run_data import read_run_data
from maskrcnn_benchmark.build.spec import model_spec
from maskrcnn_benchmark.build.starting_point import Start, starting_point
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.content import Checkpoint, Origin, SavedRun
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.distributed import rank, world_size
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import with_kept_defaults
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.config.keys import AUTO
from maskrcnn_benchmark.data.catalog import NAMES
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.data.seen_images import image_marks
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine.optimisation import Optimiser, Schedule
from maskrcnn_benchmark.engine.resuming import checkpoint_to_resume, record_on_resuming
from maskrcnn_benchmark.engine.run_files import RunFiles
from maskrcnn_benchmark.engine.runtime import exclusive_use, logging_to
from maskrcnn_benchmark.engine.state import TrainingState, saved_relations
from maskrcnn_benchmark.engine.training import train
from maskrcnn_benchmark.modeling.objectives import Objective
from maskrcnn_benchmark.structures.annotations import Ragged
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150
from maskrcnn_benchmark.structures.vocabulary import absent_names

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageResults:
    """What earlier stages leave for the final one. Its checkpoints hold all of it, so a resumed run skips them."""

    relations: Ragged | None = None  # to train on, in place of the annotated ones
    start: Checkpoint | None = None  # weights to go on from
    loss_state: Mapping[str, Tensor] | None = None  # of a loss that has learned from the first model


@contextmanager
def open_run(cfg: CfgNode, runtime: Runtime, with_tests: bool, resume_anyway: bool) -> Iterator["TrainingRun"]:
    """Lock OUTPUT_DIR and log into it, and check everything that could stop the run later."""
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
        self._start = starting_point(cfg) if resumed is None else Start(resumed, detector_only=False, is_resumed=True)
        self._kept_defaults = self._start.kept_defaults() if self._saved is None else self._saved.origin.kept_defaults
        self.cfg = with_revisions(self._with_kept_defaults(cfg), self._start.stored_config)

        self.data = read_run_data(self.cfg, self._start, with_tests)
        validation_split = self.data.validation.evaluation_set.split if self.data.validation else None
        self.record = records.training_record(self.cfg, self.data.training.split, validation_split)
        if resumed is not None and self._saved is not None:
            self.record = record_on_resuming(self.cfg, resumed.path, self._saved, self.record, resume_anyway)
            logger.info(f"Resuming from {resumed.path}, at step {self._saved.step}")
        elif self._start.checkpoint is not None:
            part = "the detector of " if self._start.detector_only else ""
            logger.info(f"Starting from {part}{self._start.checkpoint.path}")

    def train(self, earlier: StageResults) -> TrainingState:
        """Train to the end, unless the run has finished already. Call it once."""
        if self._saved is not None:
            earlier = StageResults(relations=saved_relations(self._saved))
        state, batches = self._first_state(earlier)
        self._saved, self._start = None, Start()  # let go of the files, which pruning may delete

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

    def _with_kept_defaults(self, cfg: CfgNode) -> CfgNode:
        kept = with_kept_defaults(cfg, self._kept_defaults)
        for key, value in self._kept_defaults.items():
            if schema.lookup(cfg, key) != schema.lookup(kept, key):
                logger.info(f"These weights come from an earlier release, so the run keeps its default {key} {value}")
        return kept

    def _first_state(self, earlier: StageResults) -> tuple[TrainingState, TrainingBatches]:
        cfg = self.cfg
        training = self.data.training
        stats = trained_on = self.data.stats
        if earlier.relations is not None:
            training = replace(training, split=replace(training.split, relations=earlier.relations))
            trained_on = count_statistics(training.split)
            # Zero-shot triplets, predicate groups and scorers keep to the annotations, so metrics keep their meaning.
            if schema.STAGES.entry(cfg).part.frequency == "rewritten":
                codes, counts = trained_on.frequency_codes, trained_on.frequency_counts
                stats = replace(stats, frequency_codes=codes, frequency_counts=counts)

        start = self._start if earlier.start is None else Start(earlier.start, detector_only=False)
        objective = self._objective(start, stats, trained_on)
        if earlier.loss_state is not None:
            objective.loss.load_state_dict(earlier.loss_state)
        state = TrainingState(
            objective=objective,
            optimiser=Optimiser(cfg.SOLVER, objective, self.runtime),
            schedule=Schedule(cfg.SOLVER),
            origin=self._origin(start),
            validated_with=self.data.validation.record if self.data.validation else None,
            relations=earlier.relations,
        )
        if self._saved is not None:
            _restore(state, self._saved)
        return state, build_training_batches(cfg, training, trained_on)

    def _objective(self, start: Start, stats: DatasetStats, trained_on: DatasetStats) -> Objective:
        """The model with its starting weights, and its loss."""
        cfg, checkpoint = self.cfg, start.checkpoint
        spec = model_spec(cfg, stats)
        self.runtime.seed(cfg.SEED)
        inputs = StartingInputs(Path(cfg.GLOVE_DIR).expanduser() if cfg.GLOVE_DIR else None, schema.wants_imagenet(cfg))
        if checkpoint is not None and start is self._start and self.is_new:
            old_names = self.data.names_of_start
            if old_names != stats.vocabulary or added_settings(spec, checkpoint):
                log_changes(old_names, stats.vocabulary, start.takes_relation_model(cfg))
                model = fine_tuned_model(spec, checkpoint, old_names, start.detector_only, self.runtime, inputs)
                return build_objective(cfg, model, trained_on)
        if checkpoint is None or start.detector_only:
            return build_objective(cfg, new_model(spec, self.runtime, checkpoint, inputs), trained_on)

        model = load_model(spec, checkpoint, self.runtime)
        if self.is_new and cfg.MODEL.RELATION_ON and not _was_counted_on(checkpoint, stats, cfg):
            logger.info("The starting weights come from another training set, so FREQ is counted afresh")
            model.recount()
            return build_objective(cfg, model, trained_on)
        objective = build_objective(cfg, model, trained_on)
        objective.load_observer_states(checkpoint.scorer_states)
        return objective

    def _origin(self, start: Start) -> Origin:
        if not schema.uses_faster_rcnn(self.cfg):
            detector_is_trained = True  # the Hub's and a plug-in's come as they are
        elif self.cfg.MODEL.RELATION_ON:
            has_new_classes = absent_names(self.data.stats.vocabulary.objects, self.data.names_of_start.objects)
            was_trained = start.checkpoint is not None and start.checkpoint.detector_is_trained
            detector_is_trained = was_trained and not has_new_classes
        else:
            detector_is_trained = start.checkpoint is not None or self.cfg.SOLVER.MAX_ITER > 0
        marks = np.union1d(start.training_images(), image_marks(self.data.training.split))
        return Origin(self.record, self._kept_defaults, detector_is_trained, torch.from_numpy(marks))

    def _announce(self, state: TrainingState, batches: TrainingBatches) -> None:
        cfg, solver, cache = self.cfg, self.cfg.SOLVER, self.cfg.MODEL.FEATURE_CACHE
        model, rate_note = "Faster R-CNN", ""
        if cfg.MODEL.RELATION_ON:
            relation = cfg.MODEL.ROI_RELATION_HEAD
            model = f"{relation.PREDICTOR} with {relation.LOSS.NAME} and {schema.fusion_of(cfg)} fusion"
            rate_note = f" (BASE_LR {solver.BASE_LR:g} x {solver.IMS_PER_BATCH} images)"
        size = sum(parameter.numel() for parameter in state.optimiser.parameters.values())
        logger.info(
            f"{schema.task_of(cfg)}: {model}, {size / 1e6:.1f} M trainable parameters, {len(batches.epoch):,} images "
            f"an epoch, {world_size()} x {self.runtime.device.type}, {self.runtime.dtype}"
        )
        if cache.LIMIT_GB and cfg.MODEL.RELATION_ON and schema.reads_pixels(cfg):
            logger.info(f"Caching up to {cache.LIMIT_GB:g} GB of features in {cache.DIR}")
        if not batches.flip.probability and cfg.INPUT.HORIZONTAL_FLIP_PROB_TRAIN == AUTO:
            logger.info(
                "Images are not mirrored. If no name speaks of a side, INPUT.HORIZONTAL_FLIP_PROB_TRAIN 0.5 is safe"
            )
        logger.info(f"{solver.OPTIMIZER}, applied learning rate {state.optimiser.base_rate:g}{rate_note}")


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


def _was_counted_on(checkpoint: Checkpoint, stats: DatasetStats, cfg: CfgNode) -> bool:
    """Another framework's file has no counts. Its table is kept where the run is on Visual Genome, as it was."""
    if checkpoint.run is None:
        return stats.vocabulary == VG150 and all(name in NAMES for name in cfg.DATASETS.TRAIN)
    stored = checkpoint.run.stats.tensors()
    return all(torch.equal(counts, stored[name]) for name, counts in stats.tensors().items())
