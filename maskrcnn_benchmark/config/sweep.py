"""A sweep file: named rows, a grid and seeds, which multiply into runs. See docs/experiments.md."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.common.values import coerce, refuse_separators
from maskrcnn_benchmark.config.loading import command_line_values, find_config, with_full_keys
from maskrcnn_benchmark.config.schema import Flat
from maskrcnn_benchmark.config.yaml_files import flat_values, read_mapping, sections

_SECTIONS = ("SET", "GRID", "ROWS")
_KEYS = ("CONFIG", "OUTPUT_DIR", "SEEDS", "METRICS", "BASELINE", *_SECTIONS)
_ROW_KEYS = ("CONFIG", "SEEDS", "CURVES")  # beside the config's own
UNNAMED = "run"  # the row of a sweep that has neither rows nor a grid


@dataclass(frozen=True)
class SweepRun:
    """One run of a sweep: a row, at one point of the grid, with one seed."""

    row: str  # the row's name, with the grid point's
    seed: int
    folder: Path  # its OUTPUT_DIR
    config: Path
    values: Flat  # the config values that replace the file's, as typed
    telling_keys: tuple[str, ...]  # those of its row and of the grid, which tell it from the other runs
    parent: "SweepRun | None" = None  # its model is this run's start or first stage, or else the model to test
    curves: tuple[str, ...] = ()  # the scorers whose curves are traced

    @property
    def overrides(self) -> list[str]:
        """Its values as KEY VALUE words for a command line."""
        values = self.values | {"SEED": str(self.seed), "OUTPUT_DIR": str(self.folder)}
        words = []
        for key, value in values.items():
            words += [key, value if isinstance(value, str) else json.dumps(value)]
        return words


@dataclass(frozen=True)
class Sweep:
    """The runs of a sweep file, in the order of its rows."""

    output: Path  # the folder that holds the runs' folders
    metrics: tuple[str, ...]  # the columns of its table
    baseline: str | None  # the row that the others are compared with; None is the first
    runs: list[SweepRun] = field(default_factory=list)


def read_sweep(name: str, overrides: Sequence[str]) -> Sweep:
    """Read a sweep file. `overrides` apply to every run; their OUTPUT_DIR is the whole sweep's."""
    path = find_config(name)
    command_line = command_line_values(overrides)
    root = read_mapping(path)
    with blame(path):
        nodes = sections(root)
        _refuse_unknown_keys(list(nodes))
        top_level_items = [(key, node) for key, node in root.value if key.value not in _SECTIONS]
        top_level = flat_values(yaml.MappingNode(root.tag, top_level_items))

        output = top_level.get("OUTPUT_DIR", f"checkpoints/{path.stem}")
        output = command_line.pop("OUTPUT_DIR", output)
        metrics = coerce(top_level.get("METRICS", ()), ())
        baseline = coerce(top_level.get("BASELINE", ""), "") or None
        sweep = Sweep(Path(coerce(output, "")).expanduser(), metrics, baseline)

        shared = flat_values(nodes.get("SET"))
        shared |= {key: top_level[key] for key in ("CONFIG", "SEEDS") if key in top_level}
        rows = {row: flat_values(node) for row, node in sections(nodes.get("ROWS")).items()}
        if not rows:
            rows = {"": {}}
        grid = _grid(flat_values(nodes.get("GRID")))
        for row, row_values in rows.items():
            for point, point_values in grid:
                with blame(f"row {row}" if row else "the sweep"):
                    _add_row(sweep, path, row, point, shared, row_values | point_values, command_line)
        _refuse_shared_folders(sweep)
        names = [run.row for run in sweep.runs]
        if baseline and baseline not in names:
            raise InputError(f"BASELINE {baseline} names no row.{suggestion(baseline, names)}")
    return sweep


def _refuse_unknown_keys(keys: list[str]) -> None:
    unknown = [key for key in keys if key not in _KEYS]
    if unknown:
        hint = suggestion(unknown[0], _KEYS) or " Config keys go under SET or GRID."
        raise InputError(f"unknown key {unknown[0]}.{hint}")


def _grid(axes: Flat) -> list[tuple[str, Flat]]:
    """The name and the values of each point. Without axes, there is one point, which has neither."""
    choices = {key: coerce(values, ()) for key, values in axes.items()}
    if empty := [key for key, values in choices.items() if not values]:
        raise InputError(f"GRID has no values for {empty[0]}")
    for key, items in choices.items():
        with blame(f"GRID {key}"):
            refuse_separators(list(items))
    short_keys = _short_keys(list(axes))
    points = []
    for combination in itertools.product(*choices.values()):
        values = dict(zip(axes, combination, strict=True))
        name = ", ".join(f"{short_keys[key]} {value}" for key, value in values.items())
        points.append((name, values))
    return points


def _short_keys(keys: list[str]) -> dict[str, str]:
    """Each key's last part, or its last two where several keys end alike."""
    endings = Counter(key.split(".")[-1] for key in keys)
    short_keys = {}
    for key in keys:
        parts = key.split(".")
        if endings[parts[-1]] == 1:
            short_keys[key] = parts[-1]
        else:
            short_keys[key] = ".".join(parts[-2:])
    return short_keys


def _run_name(row: str, point: str) -> str:
    if row and point:
        return f"{row}, {point}"
    return row or point or UNNAMED


def _add_row(
    sweep: Sweep, path: Path, row: str, point: str, shared: Flat, row_values: Flat, command_line: Flat
) -> None:
    """Add a run for each seed of one row at one grid point. `row_values` include the point's."""
    source = row_values.pop("FROM", None)
    parents = _parents(sweep, source, point) if source else {}
    inherits_config = bool(parents) and "CONFIG" not in row_values
    config = row_values.get("CONFIG") or shared.get("CONFIG")
    if not config and not inherits_config:
        raise InputError("has no CONFIG")
    config_file = next(iter(parents.values())).config if inherits_config else find_config(coerce(config, ""), path)
    shared, row_values, command_line = with_full_keys(config_file, [shared, row_values, command_line], _ROW_KEYS)
    if overruled := sorted(row_values.keys() & command_line.keys()):
        raise InputError(f"the command line sets {overruled[0]}, which is what tells this row from the others")

    values = shared | row_values
    with blame("SEEDS"):
        seeds = coerce(values.pop("SEEDS", "0"), (0,))
    values.pop("CONFIG", None)
    curves = coerce(values.pop("CURVES", ()), ())
    if not seeds or any(key in values or key in command_line for key in ("SEED", "OUTPUT_DIR")):
        raise InputError("each run's SEED comes from SEEDS, and its folder from the sweep's OUTPUT_DIR")

    name = _run_name(row, point)
    folder_name = re.sub(r"[^\w.+-]+", "_", name.replace(" + ", "+")).strip("._") or "run"
    telling_values = {key: value for key, value in values.items() if key in row_values}
    for seed in seeds:
        if parents and seed not in parents:
            raise InputError(f"FROM {source}, which has no seed {seed}")
        parent = parents.get(seed)
        run_values = parent.values | telling_values if parent else values
        run = SweepRun(
            row=name,
            seed=seed,
            folder=sweep.output / folder_name / f"seed_{seed}",
            config=config_file,
            values=run_values | command_line,
            telling_keys=tuple(telling_values),
            parent=parent,
            curves=curves if seed == seeds[0] else (),
        )
        sweep.runs.append(run)


def _parents(sweep: Sweep, source: Any, point: str) -> dict[int, SweepRun]:
    """By seed, the runs that `FROM: source` names: those of that row at the same grid point, or of that full name."""
    if not isinstance(source, str):
        raise InputError(f"FROM takes the name of one row, not {source!r}")
    names = (_run_name(source, point), source)
    parents = {run.seed: run for run in sweep.runs if run.row in names}
    if not parents:
        raise InputError(f"FROM {source} names no row above it")
    return parents


def _refuse_shared_folders(sweep: Sweep) -> None:
    seen: dict[str, SweepRun] = {}
    for run in sweep.runs:
        other = seen.setdefault(str(run.folder).casefold(), run)
        if other is not run:
            raise InputError(f"the runs {other.row!r} and {run.row!r}, seed {run.seed}, would share {run.folder}")
