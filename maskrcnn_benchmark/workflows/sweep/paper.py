"""One of the paper's tables as a sweep. Its runs lie in ROW/SETTING, so the tables share them."""

import re
from collections.abc import Sequence
from pathlib import Path

from maskrcnn_benchmark.assembly.data import build_catalog
from maskrcnn_benchmark.assembly.needs import listed, needs_of
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.values import coerce
from maskrcnn_benchmark.config.loading import SHIPPED, command_line_values, load_config
from maskrcnn_benchmark.config.schema import Flat, full_key
from maskrcnn_benchmark.config.sweep import Sweep, SweepRun
from maskrcnn_benchmark.report.tables.paper import PublishedTable
from maskrcnn_benchmark.runs.record import FINAL
from maskrcnn_benchmark.workflows.sweep.progress import SweepProgress

_RECIPES_FOLDER = Path("checkpoints/paper")  # in which a recipe names the model that it starts from
_ZERO_SHOT_KEY = "TEST.ZERO_SHOT_TRIPLETS"
_ZERO_SHOT_LIST = "vg/zeroshot_triplet.pytorch"


def table_sweep(table: PublishedTable, pattern: str, folder: Path, overrides: Sequence[str]) -> Sweep:
    """The rows whose name, such as motifs/predcls, matches the pattern, and the rows that those start from."""
    try:
        names = [name for name in table.runs() if re.search(pattern, name)]
    except re.error as error:
        raise InputError(f"{pattern} is not a regular expression: {error}") from None
    if not names:
        raise InputError(f"no row of Table {table.number} matches {pattern}; `sgg table {table.number} --list` has all")
    values = command_line_values(overrides, full_key)
    if "OUTPUT_DIR" in values:
        raise InputError("each row has a folder of its own; give the one above them as --runs, or as RUNS to a script")
    sweep = Sweep(folder, tuple(table.metrics), baseline=None)
    for name in names:
        _add_run(sweep, name, dict(values))
    return sweep


def _add_run(sweep: Sweep, name: str, values: Flat) -> SweepRun:
    for run in sweep.runs:
        if run.row == name:
            return run
    config = SHIPPED / "paper" / f"{name}.yaml"
    seed = coerce(values.get("SEED", "0"), 0)
    cfg = load_config(config, SweepRun(name, seed, sweep.output / name, config, values, ()).overrides, allow_idle=True)

    row_values = {}
    on_visual_genome = all(test.startswith("VG_stanford") for test in cfg.DATASETS.TEST)
    if _ZERO_SHOT_KEY not in values and on_visual_genome and build_catalog(cfg).has(_ZERO_SHOT_LIST):
        row_values[_ZERO_SHOT_KEY] = _ZERO_SHOT_LIST
    elif not on_visual_genome:
        row_values[_ZERO_SHOT_KEY] = ""

    parent = None
    start = Path(cfg.MODEL.WEIGHT)
    if "MODEL.WEIGHT" not in values and start.is_relative_to(_RECIPES_FOLDER):
        parent = _add_run(sweep, start.parent.relative_to(_RECIPES_FOLDER).as_posix(), values)
        row_values["MODEL.WEIGHT"] = str(parent.folder / (start.name if cfg.SOLVER.TO_VAL else FINAL))
    sweep.runs.append(SweepRun(name, seed, sweep.output / name, config, values | row_values, (), parent))
    return sweep.runs[-1]


def leave_out_runs_that_lack_files(progress: SweepProgress) -> str:
    """Returns one message with all that is missing, or nothing. The runs that lack nothing stay in the plan."""
    missing, left_out = [], []
    for planned in progress.plan:
        lacks = [need for need in needs_of(planned.cfg) if not need.is_met]
        if planned.parent:  # which is yet to write its model
            lacks = [need for need in lacks if need.path.parent != planned.parent.run.folder]
        if lacks or (planned.parent and planned.parent.name in left_out):
            missing += lacks
            left_out.append(planned.name)
    if not left_out:
        return ""
    message = f"{len(left_out)} of {len(progress.plan)} runs cannot start. {listed(missing)}"
    progress.plan = [planned for planned in progress.plan if planned.name not in left_out]
    return message
