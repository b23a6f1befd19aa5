"""The training loop."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace

import torch
from torch import nn

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.common.distributed import copy_from_first_process, gather, rank
from maskrcnn_benchmark.common.errors import Interrupted, first_few
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.common.returned import check_loss_names, check_losses, wrong_return
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.engine.evaluation import EvaluationSet, evaluate
from maskrcnn_benchmark.engine.parallel import Losses, losses_on_all_processes
from maskrcnn_benchmark.engine.recovery import ADVICE, Diverged
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.engine.state import TrainingState
from maskrcnn_benchmark.engine.training_log import TrainingLog
from maskrcnn_benchmark.evaluation.calibrating import Calibrator
from maskrcnn_benchmark.runs.record import BEST, FINAL, Record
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


@dataclass(frozen=True)
class Validation:
    evaluation_set: EvaluationSet
    metric: str  # picks the best checkpoint, and drives the plateau
    record: Record


def train(state: TrainingState, batches: TrainingBatches, validation: Validation | None) -> None:
    """Train to the end of the schedule and write model_final.pth. If asked to stop, save and raise Interrupted.

    An error, such as a damaged image or a full GPU, also saves the last finished step.
    """
    last_step = state.settings.schedule.max_steps if state.optimiser.parameters else state.step
    loaded = batches.load(range(state.step, last_step), state.model.runtime)
    bar = progress(loaded, "Training", last_step, "step", done=state.step, shown=rank() == 0)
    log = TrainingLog(state.settings, state.step, last_step, bar)
    with log, stop_requests() as stop, closing(loaded):
        try:
            _take_steps(state, bar, validation, log, stop)
        except Interrupted:
            _save(state, folder.numbered_name(state.step))
            gather(None)  # torchrun kills the others as soon as one has left
            raise Interrupted(f"stopped after step {state.step}, which is saved; the same command resumes") from None
        except Diverged:
            raise
        except Exception:
            _save_after_error(state)
            raise
        state.skips.check_trained(state.step)
        _share_buffers(state.model)
        _save(state, FINAL)
        if any(gather(bool(stop))):
            raise Interrupted("stopped after the last step, which is saved; the same command tests the model")


def _take_steps(
    state: TrainingState, batches: Iterable[Batch], validation: Validation | None, log: TrainingLog, stop: Sequence[int]
) -> None:
    """`stop` gains an entry when this process is asked to stop."""
    settings = state.settings
    losses_of = losses_on_all_processes(state.model) if state.optimiser.parameters else None

    if validation and settings.validates_first and state.step == 0:
        _validate(state, validation, log, stop)
    if validation and state.owes_validation:
        _keep_if_best(state, _validate(state, validation, log, stop))
    if state.is_over:
        return

    for batch in batches:
        result = take_step(state, batch, losses_of, bool(stop))
        if result.is_finite:
            log.add(result.losses, result.gradient_norm)
        if log.is_due(state.step):
            log.write(state.step, result.learning_rate, _float16_figures(state))
        log.estimate_duration(state.step)

        is_due = state.step % settings.validation_period == 0 or state.step == settings.schedule.max_steps
        state.owes_validation = is_due and validation is not None
        if result.must_stop:
            raise Interrupted
        if validation and state.owes_validation:
            _keep_if_best(state, _validate(state, validation, log, stop))
        if state.is_over:
            return
        if state.step % settings.checkpoint_period == 0:
            _save(state, folder.numbered_name(state.step))


def take_step(state: TrainingState, batch: Batch, losses_of: Losses | None = None, stop: bool = False) -> StepResult:
    """One update, which `state.step` counts. On several processes, `losses_of` stands for the model's `losses`."""
    model, settings = state.model.train(), state.settings
    model.runtime.seed(settings.seed, state.step, rank())  # for dropout
    rate_factor = state.schedule.factor(state.step)
    batch = replace(batch, step=state.step + 1, global_size=settings.samples_per_step)
    state.buffer_backup.take()
    try:
        with model.runtime.autocast():
            losses = (losses_of or model.losses)(batch)
        check_losses(model, "losses", losses)
        check_loss_names(model.registered_as, losses)
        if not any(loss.requires_grad for loss in losses.values()):
            raise wrong_return(model, "losses", "a loss that has a gradient", "constants, which train nothing")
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
            model.after_step(state.step)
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


def _validate(state: TrainingState, validation: Validation, log: TrainingLog, stop: Sequence[int]) -> float:
    """Log the validation metrics, and return the decisive one. The same predictions calibrate the scores."""
    _share_buffers(state.model)
    calibrator = Calibrator()
    with nullcontext() if state.settings.validates_as_test else state.model.without_test_options():
        metrics = evaluate(state.model, validation.evaluation_set, stop=stop, calibrator=calibrator).metrics
    state.calibration = calibrator.fit()
    log.validation(state.step, metrics, validation.metric)
    return metrics[validation.metric] or 0.0


def _keep_if_best(state: TrainingState, metric: float) -> None:
    state.owes_validation = False
    if state.step % state.settings.validation_period == 0:  # the extra one at the last step is no plateau
        state.schedule.observe(metric)
    if metric > state.best_metric:
        state.best_metric = metric
        _save(state, BEST)


def _save(state: TrainingState, name: str) -> None:
    """All processes call it, and the first one writes."""
    if name != BEST:
        state.saved_step = state.step  # also if the write fails, since another try would fail as well
    if rank() == 0:
        state.save(name)


def _save_after_error(state: TrainingState) -> None:
    """Any process may have to, since the others may be waiting for it and know of no error."""
    if state.step == state.saved_step:
        return
    path = state.settings.output / folder.numbered_name(state.step)
    if rank() > 0:
        time.sleep(_HEAD_START + rank())
        if folder.is_written_or_begun(path):
            return
    try:
        state.save(path.name)
    except Exception as error:  # such as a GPU that no longer answers. The first error is the one to report
        logger.error(f"Step {state.step} could not be saved: {error}")
    else:
        logger.error(f"Step {state.step} is saved; after the error below is mended, the same command resumes")


def _share_buffers(model: nn.Module) -> None:
    """Give all processes the first one's batch-norm statistics, which are the ones that get saved."""
    copy_from_first_process(model.buffers())
