"""The checkpoint that a training run resumes from, or else starts from."""

import logging
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint import folder
from maskrcnn_benchmark.checkpoint.files import Checkpoint, read_checkpoint
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import check_resumable
from maskrcnn_benchmark.engine.optimisation import Plateau, Schedule
from maskrcnn_benchmark.engine.runtime import gather
from maskrcnn_benchmark.structures.errors import InputError, blame

logger = logging.getLogger(__name__)


def checkpoint_to_resume(cfg: CfgNode, output: Path) -> Checkpoint | None:
    path = folder.last_checkpoint(output)
    if len(set(gather(path and path.name))) > 1:
        raise InputError(f"{output}: the processes see different checkpoints; OUTPUT_DIR must be on a shared disk")
    if path is None:
        return None
    checkpoint = read_checkpoint(path)
    with blame(path):
        if (run := checkpoint.run) is None:
            raise InputError(
                "another framework's run cannot be resumed; name it in MODEL.WEIGHT, with a new OUTPUT_DIR"
            )
        if run.step > cfg.SOLVER.MAX_ITER:
            raise InputError(
                f"is at step {run.step}, past SOLVER.MAX_ITER {cfg.SOLVER.MAX_ITER}; give a new OUTPUT_DIR"
            )
        schedule = Schedule(cfg.SOLVER)
        schedule.plateau = Plateau(**run.training["plateau"])
        all_in_first_stage = schema.has_first_stage(cfg) and not run.training["optimiser"]["moments"]
        if all_in_first_stage and (steps := run.config["SOLVER.MAX_ITER"]) != cfg.SOLVER.MAX_ITER:
            raise InputError(f"comes from a first stage with SOLVER.MAX_ITER {steps}; give a new OUTPUT_DIR")
        for change in check_resumable(cfg, run.config, not (all_in_first_stage or schedule.is_over(run.step))):
            logger.warning(f"From step {run.step} on, {change}")
    logger.info(f"Resuming from {path}, at step {run.step}")
    return checkpoint


def initial_checkpoint(cfg: CfgNode) -> tuple[Checkpoint | None, bool]:
    """The weights for step 0, and whether only their detector is taken."""
    weight = "" if schema.wants_imagenet(cfg) else cfg.MODEL.WEIGHT
    if not (location := weight or cfg.MODEL.PRETRAINED_DETECTOR_CKPT):
        return None, True
    checkpoint = read_checkpoint(folder.checkpoint_at(location))
    detector_only = not (weight and checkpoint.has_relation_model)
    logger.info(f"Starting from {'the detector of ' if detector_only else ''}{checkpoint.path}")
    return checkpoint, detector_only
