"""The training loop."""

import math
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import Origin, SavedRun, write_checkpoint
from maskrcnn_benchmark.config.schema import flatten
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.engine.build_data import HeldOut
from maskrcnn_benchmark.engine.inference import evaluate
from maskrcnn_benchmark.engine.journal import Journal
from maskrcnn_benchmark.engine.optimisation import Optimiser, Plateau, Schedule
from maskrcnn_benchmark.engine.runtime import Runtime, gather
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.engine.systems import System
from maskrcnn_benchmark.structures.annotations import Ragged, Split
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.distributed import global_sum, rank, world_size
from maskrcnn_benchmark.structures.errors import InputError, Interrupted, first_few
from maskrcnn_benchmark.structures.progress import progress
from maskrcnn_benchmark.structures.record import Record


@dataclass
class TrainingState:
    """All that changes during a run. Random draws need no state: they follow from the seed and the step."""

    system: System
    optimiser: Optimiser
    schedule: Schedule
    origin: Origin
    validated_with: Record | None  # what the best score was measured on
    relations: Ragged | None = None  # those trained on, if an earlier stage rewrote them
    step: int = 0
    best_score: float = -math.inf
    owes_validation: bool = False  # a job has seconds to stop, so it saves first and validates when it resumes

    def record(self, cfg: CfgNode, saved_as: str) -> SavedRun:
        training = {
            "optimiser": self.optimiser.state_dict(),
            "plateau": asdict(self.schedule.plateau),
            "loss": dict(self.system.loss.state_dict()),
            "best_score": self.best_score,
            "owes_validation": self.owes_validation,
            "validation": self.validated_with and asdict(self.validated_with),
            "scorers": {name: dict(scorer.state_dict()) for name, scorer in self.system.observers.items()},
            "relations": self.relations and {key: torch.from_numpy(own) for key, own in vars(self.relations).items()},
        }
        return SavedRun(flatten(cfg), self.system.stats, self.step, training, self.origin, saved_as)

    def restore(self, run: SavedRun) -> None:
        self.optimiser.load_state_dict(run.training["optimiser"])
        self.schedule.plateau = Plateau(**run.training["plateau"])
        self.system.loss.load_state_dict(run.training["loss"])
        self.step, self.best_score = run.step, run.training["best_score"]
        self.owes_validation = run.training["owes_validation"]

    def forget_best_score(self) -> None:
        self.best_score = -math.inf
        self.schedule.plateau = Plateau(drops=self.schedule.plateau.drops)


@dataclass(frozen=True)
class Validation:
    held_out: HeldOut
    metric: str
    record: Record

    @property
    def split(self) -> Split:
        return self.held_out.source.split


def train(
    cfg: CfgNode, state: TrainingState, batches: TrainingBatches, validation: Validation | None, runtime: Runtime
) -> None:
    """Train to the end of the schedule, and write model_final.pth."""
    solver, system, output = cfg.SOLVER, state.system, Path(cfg.OUTPUT_DIR).expanduser()
    model: nn.Module = system
    if world_size() > 1 and state.optimiser.parameters:
        model = nn.parallel.DistributedDataParallel(system, broadcast_buffers=False, gradient_as_bucket_view=True)

    def save(name: str) -> None:
        if rank() == 0:
            write_checkpoint(output / name, system.network.state_dict(), state.record(cfg, name))
            if name != folder.BEST:
                folder.mark_last(output / name, solver.KEEP_CHECKPOINTS)

    def validate(validation: Validation) -> float:
        _share_buffers(system)
        metrics = evaluate(cfg, system, validation.held_out, runtime, stop=stop)["metrics"]
        journal.validation(state.step, metrics, validation.metric)
        return metrics[validation.metric] or 0.0

    def validate_if_due() -> None:
        if validation and state.owes_validation:
            score, state.owes_validation = validate(validation), False
            if state.step % solver.VAL_PERIOD == 0:
                state.schedule.observe(score)
            if score > state.best_score:
                state.best_score = score
                save(folder.BEST)

    def take_steps() -> None:
        if validation and solver.PRE_VAL and state.step == 0:
            validate(validation)
        validate_if_due()
        for batch in () if state.schedule.is_over(state.step) else bar:
            runtime.seed(cfg.SEED, state.step, rank())  # for dropout
            factor = state.schedule.factor(state.step)
            figures = take_step(model.train(), state, batch, factor, batches.batch_size, runtime, bool(stop))
            must_stop = figures.pop("stop") > 0
            state.step += 1
            journal.step(state.step, figures, state.optimiser.base_rate * factor)

            is_due = state.step % solver.VAL_PERIOD == 0 or state.step == solver.MAX_ITER
            state.owes_validation = is_due and validation is not None
            if must_stop:
                raise Interrupted
            validate_if_due()
            if state.schedule.is_over(state.step):
                break
            if state.step % solver.CHECKPOINT_PERIOD == 0:
                save(folder.numbered_name(state.step))

    steps = range(state.step, solver.MAX_ITER if state.optimiser.parameters else state.step)
    loaded = batches.load(steps, cfg.DATALOADER.NUM_WORKERS, runtime.device.type == "cuda")
    bar = progress(loaded, "Training", steps.stop, "step", done=state.step, shown=rank() == 0)
    with (
        Journal(output, state.step, steps.stop, solver.LOG_PERIOD, bar) as journal,
        stop_requests() as stop,
        closing(loaded),
    ):
        try:
            take_steps()
        except Interrupted:
            save(folder.numbered_name(state.step))
            gather(None)  # torchrun kills the others as soon as one has left
            raise Interrupted(f"stopped after step {state.step}, which is saved; the same command resumes") from None
        _share_buffers(system)
        save(folder.FINAL)
        if any(gather(bool(stop))):
            raise Interrupted("stopped after the last step, which is saved; the same command tests the model")


def take_step(
    model: nn.Module, state: TrainingState, batch: Batch, factor: float, num_images: int, runtime: Runtime, stop: bool
) -> dict[str, float]:
    """Return the losses, the gradient's norm and the share of processes that want to stop."""
    with runtime.autocast():
        losses: dict[str, Tensor] = model(batch, num_images)
    norm = state.optimiser.backward(torch.stack(list(losses.values())).sum())
    values = global_sum(torch.stack([*losses.values(), norm, torch.full_like(norm, stop)])) / world_size()
    figures = dict(zip([*losses, "gradient_norm", "stop"], values.tolist(), strict=True))
    # With float16, an infinite gradient only tells the scaler to skip the step.
    watched = [*losses] if state.optimiser.scaler.is_enabled() else [*losses, "gradient_norm"]
    if broken := next((name for name in watched if not math.isfinite(figures[name])), None):
        images = [image for own in gather([sample.image_id for sample in batch.samples]) for image in own]
        raise InputError(
            f"at step {state.step + 1} the {broken}{' loss' if broken in losses else ''} is {figures[broken]}, "
            f"on images {first_few(images, 16)}. Earlier checkpoints are intact; try a lower SOLVER.BASE_LR"
        )
    state.optimiser.step(factor)
    return figures


def _share_buffers(system: System) -> None:
    """Give all processes the first one's batch-norm statistics, which are the ones that get saved."""
    if world_size() > 1:
        for buffer in system.buffers():
            dist.broadcast(buffer, 0)
