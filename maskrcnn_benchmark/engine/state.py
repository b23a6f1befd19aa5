"""All that changes during a run, and how a checkpoint holds it."""

import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

import torch

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.content import Origin, SavedRun
from maskrcnn_benchmark.checkpoint.files import write_checkpoint
from maskrcnn_benchmark.engine.optimisation import Optimiser, Plateau, Schedule
from maskrcnn_benchmark.engine.recovery import BufferBackup, Skips
from maskrcnn_benchmark.modeling.objectives import Objective
from maskrcnn_benchmark.runs.record import Record
from maskrcnn_benchmark.structures.annotations import Ragged


@dataclass
class TrainingState:
    """Random draws need no state: they follow from the seed and the step."""

    objective: Objective
    optimiser: Optimiser
    schedule: Schedule
    origin: Origin
    validated_with: Record | None  # what `best_metric` was measured on
    relations: Ragged | None = None  # those trained on, if an earlier stage rewrote them
    step: int = 0
    best_metric: float = -math.inf  # the best value of SOLVER.VAL_METRIC so far
    owes_validation: bool = False  # a job has seconds to stop, so it saves first and validates when it resumes
    skips: Skips = field(default_factory=Skips)
    saved_step: int = 0  # from which the run would resume

    @cached_property
    def buffer_backup(self) -> BufferBackup:
        return BufferBackup(self.objective.trained_parts())

    @property
    def is_over(self) -> bool:
        return self.schedule.is_over(self.step) or not self.optimiser.parameters

    def save(self, path: Path, keep: int) -> None:
        """Write a checkpoint of the run, and keep the newest `keep` numbered ones."""
        self.write(path)
        if path.name != folder.BEST:
            folder.mark_last(path, keep)

    def write(self, path: Path) -> None:
        relations = None
        if self.relations is not None:
            relations = {
                "rows": torch.from_numpy(self.relations.rows),
                "starts": torch.from_numpy(self.relations.starts),
            }
        training = {
            "optimiser": self.optimiser.state_dict(),
            "schedule": self.schedule.state_dict(),
            "loss": dict(self.objective.loss.state_dict()),
            "best_score": self.best_metric,
            "owes_validation": self.owes_validation,
            "validation": None if self.validated_with is None else asdict(self.validated_with),
            "scorers": self.objective.observer_states(),
            "relations": relations,
            "skips": asdict(self.skips),
        }
        model = self.objective.model
        run = SavedRun(dict(model.spec.settings), model.spec.stats, self.step, training, self.origin, path.name)
        write_checkpoint(path, model.weights(), run)

    def restore(self, run: SavedRun) -> None:
        self.optimiser.load_state_dict(run.training["optimiser"])
        self.schedule.load_state_dict(run.training["schedule"])
        self.objective.loss.load_state_dict(run.training["loss"])
        self.step = self.saved_step = run.step
        self.skips = Skips(**run.training.get("skips", {}))  # format 2 has none
        self.best_metric = run.training["best_score"]
        self.owes_validation = run.training["owes_validation"]

    def forget_best_metric(self) -> None:
        self.best_metric = -math.inf
        self.schedule.plateau = Plateau(drops=self.schedule.plateau.drops)


def saved_relations(run: SavedRun) -> Ragged | None:
    """The relations that an earlier stage of the run rewrote."""
    saved = run.training["relations"]
    if saved is None:
        return None
    return Ragged(saved["rows"].numpy().copy(), saved["starts"].numpy().copy())
