"""Whether a run can go on from its last checkpoint under the config and the files of now."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly import records
from maskrcnn_benchmark.assembly.data import build_catalog
from maskrcnn_benchmark.assembly.start import Start
from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.content import SavedRun
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.distributed import gather
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.config_records import depends_on_validation
from maskrcnn_benchmark.config.keys import Key, Role
from maskrcnn_benchmark.config.settings import training_settings
from maskrcnn_benchmark.engine.optimisation import Schedule
from maskrcnn_benchmark.runs.record import BEST, PLUGINS, SOURCE, TRAINING_SET, UNSET, Difference, Record

logger = logging.getLogger(__name__)

_MAX_ITER = "SOLVER.MAX_ITER"


def resumed_start(output: Path) -> Start | None:
    """The folder's last checkpoint, or None for a new run.

    A run that was killed early may have saved only its best model, which holds the whole state too.
    """
    path = folder.last_checkpoint(output)
    if path is None and (output / BEST).exists():
        path = output / BEST
    names_seen = gather(path.name if path else None)
    if len(set(names_seen)) > 1:
        raise InputError(f"{output}: the processes see different checkpoints; OUTPUT_DIR must be on a shared disk")
    if path is None:
        return None
    checkpoint = read_checkpoint(path)
    if checkpoint.run is None:
        raise InputError(
            f"{path}: another framework's run cannot be resumed; name it in MODEL.WEIGHT, with a new OUTPUT_DIR"
        )
    return Start(checkpoint, detector_only=False, resumed=checkpoint.run)


def record_on_resuming(cfg: CfgNode, start: Start, wanted: Record, anyway: bool) -> Record:
    """The record with which the run goes on, where `wanted` is that of a new run with this config.

    A change that cannot be applied is refused. `anyway` also applies a change of source or of files.
    """
    if start.checkpoint is None or start.resumed is None:
        return wanted
    path, run = start.checkpoint.path, start.resumed
    if run.step > cfg.SOLVER.MAX_ITER:
        raise InputError(
            f"{path}: is at step {run.step}, past {_MAX_ITER} {cfg.SOLVER.MAX_ITER}; give a new OUTPUT_DIR"
        )
    stored = run.origin.record
    assert stored is not None
    differences = stored.differences(replace(wanted, history=stored.history))
    changes = [change for change in differences if not _cannot_be_told(cfg, change)]
    has_steps_left = _has_steps_left(cfg, run)
    refused = [change for change in changes if not _applies(cfg, change, run, stored, has_steps_left)]
    if not all(_can_be_forced(change) for change in refused):
        advice = f"give a new OUTPUT_DIR, with MODEL.WEIGHT {path} to go on from these weights"
        raise _refusal(path, refused, f"Undo that, or {advice}")
    if refused and not anyway:
        raise _refusal(path, refused, "Give a new OUTPUT_DIR, or add --resume-anyway to go on and record the change")
    if not has_steps_left:
        return stored

    if stored.software and stored.software != wanted.software:
        logger.warning(f"The run began with {dict(stored.software)}, and goes on with {dict(wanted.software)}")
    history = list(stored.history)
    for change in changes:
        logger.warning(f"From step {run.step} on: {change}")
        if _makes_another_run(change, stored, wanted):
            history.append(f"at step {run.step}, {change}")
    start_keys = schema.keys_with(Role.START)
    of_start = {key: content for key, content in stored.inputs.items() if key in start_keys}
    return replace(wanted, inputs={**wanted.inputs, **of_start}, history=tuple(history))


def _key(change: Difference) -> Key:
    """An edit of the package counts as one of a plug-in."""
    return schema.declarations()[PLUGINS if change.key == SOURCE else change.key]


def _refusal(path: Path, changes: Sequence[Difference], advice: str) -> InputError:
    return InputError(f"{path}: cannot be resumed, since {first_few(changes, 4, '; ')}. {advice}")


def _has_steps_left(cfg: CfgNode, run: SavedRun) -> bool:
    schedule = Schedule(training_settings(cfg).schedule)
    schedule.load_state_dict(run.training["schedule"])
    has_parameters = bool(run.training["optimiser"]["moments"])
    return has_parameters and not schedule.is_over(run.step)


def _cannot_be_told(cfg: CfgNode, change: Difference) -> bool:
    """Whether a difference may be no change at all.

    A file that only step 0 reads may be gone, and a record may know files by their names alone, which may have moved.
    """
    if change.key == PLUGINS:
        old_names = {file.name for file in change.old}
        new_names = {file.name for file in change.new}
        has_only_names = bool(change.old) and not change.old[0].digests
        return has_only_names and old_names <= new_names  # it lists no modules that they import
    key = schema.declarations().get(change.key)
    if key is None or not key.file or UNSET in (change.old, change.new):
        return False
    if not change.new.digests:
        return True
    return not change.old.digests and not build_catalog(cfg).has(change.old.name)


def _applies(cfg: CfgNode, change: Difference, run: SavedRun, stored: Record, has_steps_left: bool) -> bool:
    """Whether the run can take the change from its present step on."""
    role = _key(change).role
    if change.key == _MAX_ITER:
        first_stage_is_all = schema.has_first_stage(cfg) and not run.training["optimiser"]["moments"]
        return not first_stage_is_all
    if role & Role.VALIDATION:
        return has_steps_left or not depends_on_validation(stored)
    if role & Role.SOLVER:
        return has_steps_left or bool(role & Role.TEST)
    return False


def _can_be_forced(change: Difference) -> bool:
    """Whether --resume-anyway applies the change.

    It never does for the training annotations: the statistics, and all that earlier stages derived, rest on them.
    """
    if change.key == TRAINING_SET:
        return set(change.old.differing_aspects(change.new)) <= set(records.IMAGE_ASPECTS)
    return _key(change).file


def _makes_another_run(change: Difference, stored: Record, wanted: Record) -> bool:
    """Whether the result differs from that of a run which had the new value from its first step."""
    role = _key(change).role
    if change.key == _MAX_ITER:
        return wanted.settings["SOLVER.SCHEDULE.TYPE"] == "WarmupCosineLR"
    if role & Role.VALIDATION:
        return depends_on_validation(stored)
    return not role & Role.START
