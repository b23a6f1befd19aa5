"""What each run of a sweep is to do, checked before any of them starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.data import dataset_names
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.config_records import named_training_record
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.loading import load_config, with_values
from maskrcnn_benchmark.config.no_effect import idle_keys, idle_options, refuse_idle
from maskrcnn_benchmark.config.sweep import Sweep, SweepRun
from maskrcnn_benchmark.runs.record import FINAL, PLUGINS


@dataclass(frozen=True)
class PlannedRun:
    """A run of a sweep, with the command that carries it out."""

    run: SweepRun
    command: str  # train or test
    overrides: list[str]  # the command's KEY VALUE words
    cfg: CfgNode  # as the command will have it
    parent: "PlannedRun | None"  # the run that its FROM names

    @property
    def name(self) -> str:
        return name_of(self.run)

    @property
    def arguments(self) -> list[str]:
        return ["--config-file", str(self.run.config), *self.overrides]

    @property
    def commands(self) -> list[list[str]]:
        """The arguments of `sgg` for each command that it takes, its curves aside."""
        if not self.run.on_validation:
            return [[self.command, *self.arguments]]
        validation = ["test", *self.arguments, "DATASETS.TO_TEST", "val"]
        if self.cfg.TEST.COUNT_OPERATIONS:  # only the winner's are shown
            validation += ["TEST.COUNT_OPERATIONS", "False"]
        if self.command == "test":
            return [validation]
        return [["train", "--skip-test", *self.arguments], [*validation, "MODEL.WEIGHT", str(self.model)]]

    @property
    def scored_sets(self) -> tuple[str, ...]:
        return self.cfg.DATASETS.VAL if self.run.on_validation else self.cfg.DATASETS.TEST

    def as_winner(self) -> "PlannedRun":
        """The run as it would be without SELECT. Its model is trained by then, so its command only tests."""
        return replace(self, run=replace(self.run, on_validation=False))

    @property
    def trainer(self) -> "PlannedRun":
        """The run that trains the model which this one tests: itself, or a row above it."""
        if self.parent and self.command == "test":
            return self.parent.trainer
        return self

    @property
    def model(self) -> Path:
        return Path(self.trainer.cfg.OUTPUT_DIR).expanduser() / FINAL


def name_of(run: SweepRun) -> str:
    return f"{run.row}, seed {run.seed}" + ", on validation" * run.on_validation


def plan_sweep(sweep: Sweep) -> tuple[list[PlannedRun], list[str]]:
    """The runs that can start, and a line for each that cannot. A key without effect stops the whole sweep."""
    loaded = []
    failures = []
    for run in sweep.runs:
        try:
            loaded.append((run, load_config(run.config, run.overrides, allow_idle=True)))
        except InputError as error:
            failures.append(f"{name_of(run)}: {error}")
    _refuse_keys_without_effect(loaded, all_runs_loaded=not failures)

    planned: dict[Path, PlannedRun] = {}
    for run, cfg in loaded:
        try:
            if run.parent and run.parent.folder not in planned:
                raise InputError(f"needs the model of {name_of(run.parent)}")
            parent = planned[run.parent.folder] if run.parent else None
            planned[run.folder] = _plan(run, cfg, parent)
        except InputError as error:
            failures.append(f"{name_of(run)}: {error}")
    return list(planned.values()), failures


def _refuse_keys_without_effect(loaded: Sequence[tuple[SweepRun, CfgNode]], all_runs_loaded: bool) -> None:
    """Refuse a row's key that does not act on that row, and a shared key that acts on no row."""
    idle: dict[str, str] = {}
    acting: set[str] = set()
    for run, cfg in loaded:
        with blame(f"row {run.row}"):
            refuse_idle(idle_keys(cfg, run.telling_keys))
        options = idle_options(cfg, run.values)
        idle |= options
        acting |= run.values.keys() - options.keys()
    if all_runs_loaded:
        refuse_idle({key: need for key, need in idle.items() if key not in acting})


def _plan(run: SweepRun, cfg: CfgNode, parent: PlannedRun | None) -> PlannedRun:
    """Decide whether the run trains, or only tests its parent's model."""
    dataset_names(cfg, "TEST")  # raises if there is none
    if cfg.DATASETS.TO_TEST not in ("", "test"):
        raise InputError("a sweep scores DATASETS.TEST, so name the split there and not in DATASETS.TO_TEST")
    if cfg.DATASETS.OVERFIT:
        raise InputError("a sweep scores DATASETS.TEST, so try DATASETS.OVERFIT with `sgg train`")
    idle = idle_options(cfg, run.values)  # meant for other rows
    acting_values = {key: value for key, value in run.values.items() if key not in idle}
    overrides = replace(run, values=acting_values).overrides
    starts_from_parent = parent is not None and Path(cfg.MODEL.WEIGHT).parent == parent.run.folder
    if parent is None or starts_from_parent:
        return PlannedRun(run, "train", overrides, cfg, parent)

    parent_cfg = load_config(parent.run.config, parent.run.overrides, allow_idle=True)
    changed = _training_changes(parent_cfg, cfg)
    if not changed:
        return PlannedRun(run, "test", [*overrides, "MODEL.WEIGHT", str(parent.model)], cfg, parent)
    if not schema.has_first_stage(cfg):
        raise InputError(f"it can only test the model of {parent.run.row}, yet it changes {changed[0]}")
    first_model = {schema.FIRST_MODEL: str(parent.model)}
    overrides += [schema.FIRST_MODEL, str(parent.model)]
    return PlannedRun(run, "train", overrides, with_values(cfg, first_model), parent)


def _training_changes(parent: CfgNode, cfg: CfgNode) -> list[str]:
    """The keys by which the two would train different models. Those that a test reads too may be changed for it."""
    before = named_training_record(schema.flatten(parent))
    after = named_training_record(schema.flatten(cfg))
    free = (schema.keys_with(Role.TEST) - schema.keys_with(Role.START)) | {PLUGINS}
    if not cfg.SOLVER.VAL_METRIC:
        free.add("SOLVER.VAL_METRIC")  # the default follows the scorer
    return [difference.key for difference in before.differences(after) if difference.key not in free]
