"""The training loop."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.run_data import Validation
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.distributed import copy_from_first_process, gather, rank
from maskrcnn_benchmark.common.errors import Interrupted, first_few
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.engine.inference import evaluate
from maskrcnn_benchmark.engine.parallel import for_all_processes
from maskrcnn_benchmark.engine.recovery import ADVICE, Diverged
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.engine.state import TrainingState
from maskrcnn_benchmark.engine.training_log import TrainingLog
from maskrcnn_benchmark.structures.batch import Batch

logger = logging.getLogger(__name__)

_HEAD_START = 3  # seconds in which the first process begins to save, if it has met an error too


@dataclass(frozen=True)
class StepResult:
    """Means over all processes."""

    losses: dict[str, float]
    gradient_norm: float
    learning_rate: float
    must_stop: bool  # one of the processes has been asked to

    @property
    def has_finite_losses(self) -> bool:
        return all(math.isfinite(value) for value in self.losses.values())

    @property
    def is_finite(self) -> bool:
        """Otherwise float16 skips the step, and any other precision ends the run."""
        return self.has_finite_losses and math.isfinite(self.gradient_norm)


def train(
    cfg: CfgNode, state: TrainingState, batches: TrainingBatches, validation: Validation | None, runtime: Runtime
) -> None:
    """Train to the end of the schedule and write model_final.pth. If asked to stop, save and raise Interrupted.

    An error, such as a damaged image or a full GPU, also saves the last finished step.
    """
    last_step = cfg.SOLVER.MAX_ITER if state.optimiser.parameters else state.step
    loaded = batches.load(range(state.step, last_step), cfg.DATALOADER.NUM_WORKERS, runtime.device.type == "cuda")
    bar = progress(loaded, "Training", last_step, "step", done=state.step, shown=rank() == 0)
    log = TrainingLog(cfg, state.step, last_step, bar)
    with log, stop_requests() as stop, closing(loaded):
        try:
            _take_steps(cfg, state, bar, validation, runtime, log, stop)
        except Interrupted:
            _save(cfg, state, folder.numbered_name(state.step))
            gather(None)  # torchrun kills the others as soon as one has left
            raise Interrupted(f"stopped after step {state.step}, which is saved; the same command resumes") from None
        except Diverged:
            raise
        except Exception:
            _save_after_error(cfg, state)
            raise
        state.skips.check_trained(state.step)
        _share_buffers(state.objective)
        _save(cfg, state, folder.FINAL)
        if any(gather(bool(stop))):
            raise Interrupted("stopped after the last step, which is saved; the same command tests the model")


def _take_steps(
    cfg: CfgNode,
    state: TrainingState,
    batches: Iterable[Batch],
    validation: Validation | None,
    runtime: Runtime,
    log: TrainingLog,
    stop: Sequence[int],
) -> None:
    """`stop` gains an entry when this process is asked to stop."""
    solver = cfg.SOLVER
    objective = for_all_processes(state.objective) if state.optimiser.parameters else state.objective

    if validation and solver.PRE_VAL and state.step == 0:
        _validate(cfg, state, validation, runtime, log, stop)
    if validation and state.owes_validation:
        _keep_if_best(cfg, state, _validate(cfg, state, validation, runtime, log, stop))
    if state.is_over:
        return

    for batch in batches:
        result = take_step(cfg, objective, state, batch, runtime, bool(stop))
        if result.is_finite:
            log.add(result.losses, result.gradient_norm)
        if log.is_due(state.step):
            log.write(state.step, result.learning_rate, _float16_figures(state))
        log.estimate_duration(state.step)

        is_due = state.step % solver.VAL_PERIOD == 0 or state.step == solver.MAX_ITER
        state.owes_validation = is_due and validation is not None
        if result.must_stop:
            raise Interrupted
        if validation and state.owes_validation:
            _keep_if_best(cfg, state, _validate(cfg, state, validation, runtime, log, stop))
        if state.is_over:
            return
        if state.step % solver.CHECKPOINT_PERIOD == 0:
            _save(cfg, state, folder.numbered_name(state.step))


def take_step(
    cfg: CfgNode, objective: nn.Module, state: TrainingState, batch: Batch, runtime: Runtime, stop: bool = False
) -> StepResult:
    """One update, which `state.step` counts. `objective` is the state's, perhaps wrapped for several processes."""
    runtime.seed(cfg.SEED, state.step, rank())  # for dropout
    rate_factor = state.schedule.factor(state.step)
    num_images = cfg.SOLVER.IMS_PER_BATCH * cfg.INPUT.VIEWS
    state.buffer_backup.take()
    try:
        with runtime.autocast():
            losses: dict[str, Tensor] = objective.train()(batch, num_images, state.step + 1)
        norm = state.optimiser.backward(torch.stack(list(losses.values())).sum())

        # The figures leave the device together, so that a step waits for it only once.
        *values, gradient_norm = torch.stack([*losses.values(), norm]).tolist()
        rate = state.optimiser.base_rate * rate_factor
        result = _mean_of(gather(StepResult(dict(zip(losses, values, strict=True)), gradient_norm, rate, stop)))
        if state.optimiser.scaler.is_enabled():
            state.skips.count(state.step + 1, not result.is_finite, not result.has_finite_losses)
        else:
            _check_finite(result, state.step + 1, batch)
    except BaseException:
        state.buffer_backup.restore()  # the state is now that after the last step again, and can be saved
        raise

    if result.has_finite_losses:
        state.optimiser.step(rate_factor)  # float16's scaler leaves out an update whose gradient has overflowed
    else:
        state.optimiser.skip()
    state.step += 1
    if result.is_finite:
        with torch.no_grad():
            state.objective.loss.after_step(state.step)
    else:
        state.buffer_backup.restore()
    return result


def _mean_of(by_process: Sequence[StepResult]) -> StepResult:
    """A loss that a process has not returned counts as 0 there. The gradient is the same in all."""
    sums: Counter[str] = Counter()
    for result in by_process:
        sums.update(result.losses)
    means = {name: total / len(by_process) for name, total in sums.items()}
    return replace(by_process[0], losses=means, must_stop=any(result.must_stop for result in by_process))


def _check_finite(result: StepResult, step: int, batch: Batch) -> None:
    watched = {f"{name} loss": value for name, value in result.losses.items()}
    watched["gradient_norm"] = result.gradient_norm
    for name, value in watched.items():
        if not math.isfinite(value):
            by_process = gather([sample.image_id for sample in batch.samples])
            images = [image_id for image_ids in by_process for image_id in image_ids]
            raise Diverged(f"at step {step} the {name} is {value}, on images {first_few(images, 16)}. {ADVICE}")


def _float16_figures(state: TrainingState) -> dict[str, float]:
    scaler = state.optimiser.scaler
    if not scaler.is_enabled():
        return {}
    return {"loss_scale": scaler.get_scale(), "skipped_steps": state.skips.total}


def _validate(
    cfg: CfgNode, state: TrainingState, validation: Validation, runtime: Runtime, log: TrainingLog, stop: Sequence[int]
) -> float:
    """Log the validation metrics, and return the decisive one."""
    _share_buffers(state.objective)
    model = state.objective.model
    with nullcontext() if cfg.SOLVER.VAL_AS_TEST else model.without_test_options():
        metrics = evaluate(cfg, model, validation.evaluation_set, runtime, stop=stop)["metrics"]
    log.validation(state.step, metrics, validation.metric)
    return metrics[validation.metric] or 0.0


def _keep_if_best(cfg: CfgNode, state: TrainingState, metric: float) -> None:
    state.owes_validation = False
    if state.step % cfg.SOLVER.VAL_PERIOD == 0:  # the extra validation at the last step must not count as a plateau
        state.schedule.observe(metric)
    if metric > state.best_metric:
        state.best_metric = metric
        _save(cfg, state, folder.BEST)


def _save(cfg: CfgNode, state: TrainingState, name: str) -> None:
    """All processes call it, and the first one writes."""
    if name != folder.BEST:
        state.saved_step = state.step  # also if the write fails, since another try would fail as well
    if rank() == 0:
        state.save(Path(cfg.OUTPUT_DIR).expanduser() / name, cfg.SOLVER.KEEP_CHECKPOINTS)


def _save_after_error(cfg: CfgNode, state: TrainingState) -> None:
    """Any process may have to, since the others may be waiting for it and know of no error."""
    if state.step == state.saved_step:
        return
    path = Path(cfg.OUTPUT_DIR).expanduser() / folder.numbered_name(state.step)
    if rank() > 0:
        time.sleep(_HEAD_START + rank())
        if folder.is_written_or_begun(path):
            return
    try:
        state.save(path, cfg.SOLVER.KEEP_CHECKPOINTS)
    except Exception as error:  # such as a GPU that no longer answers. The first error is the one to report
        logger.error(f"Step {state.step} could not be saved: {error}")
    else:
        logger.error(f"Step {state.step} is saved; after the error below is mended, the same command resumes")


def _share_buffers(objective: nn.Module) -> None:
    """Give all processes the first one's batch-norm statistics, which are the ones that get saved."""
    copy_from_first_process(objective.buffers())
