"""The typed settings that the loops take. They are made from the config once, when a command starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.common.registry import Part
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.in_use import settings_in_use
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.loggers.base import Logger
from maskrcnn_benchmark.structures.annotations import Task


@dataclass(frozen=True)
class MachineSettings:
    device: str  # auto, cpu, cuda or cuda:N
    dtype: str
    workers: int
    test_batch_size: int


@dataclass(frozen=True)
class OptimiserSettings:
    name: str  # SGD or AdamW
    rate: float  # BASE_LR times the batch size
    momentum: float
    adam_eps: float
    max_norm: float  # of the gradient; 0 does not clip


@dataclass(frozen=True)
class ScheduleSettings:
    """The keys of SOLVER and SOLVER.SCHEDULE that shape the learning rate. defaults.yaml explains each."""

    type: str
    max_steps: int
    advances_first: bool  # as Scene-Graph-Benchmark's script for detectors does; the other updates first
    warmup_steps: int
    warmup_factor: float
    warmup_method: str
    milestones: tuple[int, ...]
    gamma: float
    patience: int
    threshold: float
    cooldown: int
    drop_factor: float
    max_drops: int
    cosine_start: int
    cosine_final_factor: float

    @property
    def needs_validation(self) -> bool:
        return self.type == "WarmupReduceLROnPlateau"


@dataclass(frozen=True)
class TrainingSettings:
    output: Path
    seed: int
    samples_per_step: int  # of all processes together
    optimiser: OptimiserSettings
    schedule: ScheduleSettings
    validates_first: bool
    validation_period: int
    validates_as_test: bool
    checkpoint_period: int
    kept_checkpoints: int
    log_period: int
    loggers: tuple[Part[Logger], ...]
    logged_config: dict[str, Any]  # what they are told of the run


def output_folder(cfg: CfgNode) -> Path:
    return Path(cfg.OUTPUT_DIR).expanduser()


def machine_settings(cfg: CfgNode) -> MachineSettings:
    return MachineSettings(cfg.MODEL.DEVICE, cfg.DTYPE, cfg.DATALOADER.NUM_WORKERS, cfg.TEST.IMS_PER_BATCH)


def training_settings(cfg: CfgNode) -> TrainingSettings:
    solver = cfg.SOLVER
    trains_detector = schema.task_of(cfg) is Task.DETECTION
    optimiser = OptimiserSettings(
        name=solver.OPTIMIZER,
        rate=solver.BASE_LR * solver.IMS_PER_BATCH,
        momentum=solver.MOMENTUM,
        adam_eps=solver.ADAM_EPS,
        max_norm=0 if trains_detector else solver.GRAD_NORM_CLIP,  # Scene-Graph-Benchmark never clips a detector
    )
    schedule = ScheduleSettings(
        type=solver.SCHEDULE.TYPE,
        max_steps=solver.MAX_ITER,
        advances_first=trains_detector,
        warmup_steps=solver.WARMUP_ITERS,
        warmup_factor=solver.WARMUP_FACTOR,
        warmup_method=solver.WARMUP_METHOD,
        milestones=solver.STEPS,
        gamma=solver.GAMMA,
        patience=solver.SCHEDULE.PATIENCE,
        threshold=solver.SCHEDULE.THRESHOLD,
        cooldown=solver.SCHEDULE.COOLDOWN,
        drop_factor=solver.SCHEDULE.FACTOR,
        max_drops=solver.SCHEDULE.MAX_DECAY_STEP,
        cosine_start=solver.SCHEDULE.COSINE_START,
        cosine_final_factor=solver.SCHEDULE.COSINE_FINAL_FACTOR,
    )
    return TrainingSettings(
        output=output_folder(cfg),
        seed=cfg.SEED,
        samples_per_step=solver.IMS_PER_BATCH * cfg.INPUT.VIEWS,
        optimiser=optimiser,
        schedule=schedule,
        validates_first=solver.PRE_VAL,
        validation_period=solver.VAL_PERIOD,
        validates_as_test=solver.VAL_AS_TEST,
        checkpoint_period=solver.CHECKPOINT_PERIOD,
        kept_checkpoints=solver.KEEP_CHECKPOINTS,
        log_period=solver.LOG_PERIOD,
        loggers=tuple(schema.LOGGER.part(cfg, name) for name in dict.fromkeys(["tensorboard", cfg.LOGGER.NAME])),
        logged_config=settings_in_use(schema.flatten(cfg), ~Role.WITHOUT_EFFECT),
    )
