"""All that training needs before its first step: the data, the record, and the model with its loss and optimiser."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import build_training_batches
from maskrcnn_benchmark.assembly.fine_tuning import added_settings, fine_tuned_model, log_changes
from maskrcnn_benchmark.assembly.model import StartingInputs, load_model, new_model
from maskrcnn_benchmark.assembly.objective import build_objective
from maskrcnn_benchmark.assembly.run_data import read_run_data
from maskrcnn_benchmark.assembly.spec import model_spec
from maskrcnn_benchmark.assembly.starting_point import Start
from maskrcnn_benchmark.checkpoint.content import Checkpoint, Origin
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import with_kept_settings
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.data.catalog import NAMES
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.data.seen_images import image_marks
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.debias.losses.base import RelationLoss
from maskrcnn_benchmark.engine.optimisation import Optimiser, Schedule
from maskrcnn_benchmark.engine.state import TrainingState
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
    prepare_loss: Callable[[RelationLoss], None] | None = None  # lets the loss learn from the first model


class RunSetup:
    """It reads and checks, and writes nothing."""

    def __init__(self, cfg: CfgNode, start: Start, runtime: Runtime, with_tests: bool):
        self.runtime = runtime
        self._start = start
        self._kept = start.kept_settings()
        self.cfg = with_revisions(self._with_kept_settings(cfg), start.stored_config)
        self.data = read_run_data(self.cfg, start, with_tests)
        validation_split = self.data.validation.evaluation_set.split if self.data.validation else None
        self.record = records.training_record(self.cfg, self.data.whole_training, validation_split)

    def _with_kept_settings(self, cfg: CfgNode) -> CfgNode:
        kept = with_kept_settings(cfg, self._kept)
        for key, value in (self._kept.defaults | self._kept.recipe).items():
            if schema.lookup(cfg, key) != schema.lookup(kept, key):
                logger.info(f"These weights come from an earlier release, so the run goes on with {key} {value}")
        return kept

    def first_state(self, earlier: StageResults) -> tuple[TrainingState, TrainingBatches]:
        """The state at step 0, or with the weights of a resumed run. Call it once."""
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
        if earlier.prepare_loss is not None:
            earlier.prepare_loss(objective.loss)
        state = TrainingState(
            objective=objective,
            optimiser=Optimiser(cfg.SOLVER, objective, self.runtime),
            schedule=Schedule(cfg.SOLVER, advances_first=not cfg.MODEL.RELATION_ON),
            origin=self._origin(start),
            validated_with=self.data.validation.record if self.data.validation else None,
            relations=earlier.relations,
        )
        self._start = Start()  # let go of the file, which pruning may delete
        return state, build_training_batches(cfg, training, trained_on)

    def _objective(self, start: Start, stats: DatasetStats, trained_on: DatasetStats) -> Objective:
        """The model with its starting weights, and its loss."""
        cfg, checkpoint = self.cfg, start.checkpoint
        spec = model_spec(cfg, stats)
        self.runtime.seed(cfg.SEED)
        inputs = StartingInputs(
            glove=_path(cfg.GLOVE_DIR),
            imagenet=schema.wants_imagenet(cfg),
            body_weights=_path(cfg.MODEL.ROI_RELATION_HEAD.BODY_WEIGHTS),
        )
        if checkpoint is not None and start is self._start and not start.is_resumed:
            old_names = self.data.names_of_start
            if old_names != stats.vocabulary or added_settings(spec, checkpoint):
                log_changes(old_names, stats.vocabulary, start.takes_relation_model(cfg))
                model = fine_tuned_model(spec, checkpoint, old_names, start.detector_only, self.runtime, inputs)
                return build_objective(cfg, model, trained_on)
        if checkpoint is None or start.detector_only:
            return build_objective(cfg, new_model(spec, self.runtime, checkpoint, inputs), trained_on)

        model = load_model(spec, checkpoint, self.runtime, for_new_run=not start.is_resumed)
        if not start.is_resumed and cfg.MODEL.RELATION_ON and not _was_counted_on(checkpoint, stats, cfg):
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
        return Origin(self.record, self._kept, detector_is_trained, torch.from_numpy(marks))


def _path(name: str) -> Path | None:
    return Path(name).expanduser() if name else None


def _was_counted_on(checkpoint: Checkpoint, stats: DatasetStats, cfg: CfgNode) -> bool:
    """Another framework's file has no counts. Its table is kept where the run is on Visual Genome, as it was."""
    if checkpoint.run is None:
        return stats.vocabulary == VG150 and all(name in NAMES for name in cfg.DATASETS.TRAIN)
    stored = checkpoint.run.stats.tensors()
    return all(torch.equal(counts, stored[name]) for name, counts in stats.tensors().items())
