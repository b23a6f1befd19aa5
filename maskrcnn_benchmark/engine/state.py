"""All that changes during a run, and how a checkpoint holds it."""

import logging
import math
from dataclasses import asdict
from pathlib import Path

import torch

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.content import Origin, SavedRun
from maskrcnn_benchmark.checkpoint.files import read_checkpoint, write_checkpoint
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config.settings import TrainingSettings
from maskrcnn_benchmark.engine.optimisation import Optimiser, Plateau, Schedule
from maskrcnn_benchmark.engine.recovery import BufferBackup, Skips
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.runs.folders import aside_name
from maskrcnn_benchmark.runs.record import BEST, FINAL, Difference, Record
from maskrcnn_benchmark.structures.annotations import Ragged
from maskrcnn_benchmark.structures.calibration import UNCALIBRATED

logger = logging.getLogger(__name__)


class TrainingState:
    """Random draws need no state: they follow from the seed and the step."""

    def __init__(
        self,
        model: Model,
        settings: TrainingSettings,
        origin: Origin,
        validated_with: Record | None = None,
        relations: Ragged | None = None,
    ):
        self.model = model
        self.settings = settings
        self.origin = origin
        self.validated_with = validated_with  # what `best_metric` was measured on
        self.relations = relations  # those trained on, if an earlier stage rewrote them
        self.optimiser = Optimiser(settings.optimiser, model)
        self.schedule = Schedule(settings.schedule)
        self.buffer_backup = BufferBackup(model.trained_parts().values())
        self.skips = Skips()
        self.step = 0
        self.saved_step = 0  # from which the run would resume
        self.best_metric = -math.inf  # the best value of SOLVER.VAL_METRIC so far
        self.calibration = UNCALIBRATED  # until the first validation
        self.owes_validation = False  # a job has seconds to stop, so it saves first and validates when it resumes

    @property
    def is_over(self) -> bool:
        return self.schedule.is_over(self.step) or not self.optimiser.parameters

    def save(self, name: str) -> None:
        """Write a checkpoint into the run's folder, and prune the numbered ones."""
        path = self.settings.output / name
        aside = self._place_for_earlier(path) if name in (BEST, FINAL) and path.exists() else None
        self.write(path, aside)
        if aside is not None:
            logger.info(f"The earlier {name} is now {aside.name}")
        if name != BEST:
            folder.mark_last(path, self.settings.kept_checkpoints)

    def write(self, path: Path, aside: Path | None = None) -> None:
        relations = None
        if self.relations is not None:
            relations = {
                "rows": torch.from_numpy(self.relations.rows),
                "starts": torch.from_numpy(self.relations.starts),
            }
        training = {
            "optimiser": self.optimiser.state_dict(),
            "schedule": self.schedule.state_dict(),
            "best_score": self.best_metric,
            "owes_validation": self.owes_validation,
            "validation": None if self.validated_with is None else asdict(self.validated_with),
            "calibration": asdict(self.calibration),
            "relations": relations,
            "skips": asdict(self.skips),
            **self.model.training_state(),
        }
        spec = self.model.spec
        run = SavedRun(dict(spec.settings), spec.stats, self.step, training, self.origin, path.name)
        write_checkpoint(path, self.model.weights(), run, aside)

    def restore(self, run: SavedRun) -> None:
        self.optimiser.load_state_dict(run.training["optimiser"])
        self.schedule.load_state_dict(run.training["schedule"])
        self.model.load_training_state(run.training)
        self.step = self.saved_step = run.step
        self.skips = Skips(**run.training["skips"])
        self.best_metric = run.training["best_score"]
        self.owes_validation = run.training["owes_validation"]
        self.calibration = run.calibration

        # A metric on other validation data, or under other test settings, cannot be compared with the best so far.
        self.validated_with = self.validated_with or run.validated_with
        if changes := self._validation_changes(run):
            self.best_metric = -math.inf
            self.schedule.plateau = Plateau(drops=self.schedule.plateau.drops)
            if not self.schedule.is_over(self.step):
                logger.warning(f"The best validation score starts anew, since {changes[0]}")

    def _validation_changes(self, run: SavedRun) -> list[Difference]:
        earlier = run.validated_with
        return earlier.differences(self.validated_with) if earlier and self.validated_with else []

    def _place_for_earlier(self, path: Path) -> Path | None:
        """For a model that the new one does not supersede: a shorter run's, or the best by another measure."""
        try:
            run = read_checkpoint(path, verify=False).run
        except InputError:
            run = None
        if run is None:
            differences = []
        elif path.name == BEST:
            differences = self._validation_changes(run)
        else:
            differences = [Difference("step", run.step, self.step)] if run.step != self.step else []
        return aside_name(path, differences, suffixes=(path.suffix,)) if run is None or differences else None


def saved_relations(run: SavedRun) -> Ragged | None:
    """The relations that an earlier stage of the run rewrote."""
    saved = run.training["relations"]
    if saved is None:
        return None
    return Ragged(saved["rows"].numpy().copy(), saved["starts"].numpy().copy())
