"""A sweep file: named rows, a grid and seeds, which multiply into runs. See docs/experiments.md."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.common.values import coerce, refuse_separators
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.loading import command_line_values, find_config, with_full_keys
from maskrcnn_benchmark.config.schema import Flat
from maskrcnn_benchmark.config.yaml_files import flat_values, read_mapping, sections

_SECTIONS = ("SET", "GRID", "ROWS")
_KEYS = ("CONFIG", "OUTPUT_DIR", "SEEDS", "METRICS", "BASELINE", "SELECT", *_SECTIONS)
_ROW_KEYS = ("CONFIG", "SEEDS", "CURVES")  # beside the config's own
UNNAMED = "run"  # the row of a sweep that has neither rows nor a grid

_Axes = dict[str, tuple[str, ...]]  # a grid's values, by key as typed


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
    on_validation: bool = False  # it is scored on the validation set, and not tested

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
    select: str = ""  # the metric that chooses on validation
    runs: list[SweepRun] = field(default_factory=list)
    candidates: dict[str, list[str]] = field(default_factory=dict)  # the rows that SELECT chooses among, by ROWS' names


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
        select = coerce(top_level.get("SELECT", ""), "")
        if "SELECT" in nodes and not select:
            raise InputError("SELECT takes the metric to choose by, such as F@100")
        sweep = Sweep(Path(coerce(output, "")).expanduser(), metrics, baseline, select)

        shared = flat_values(nodes.get("SET"))
        shared |= {key: top_level[key] for key in ("CONFIG", "SEEDS") if key in top_level}
        if "operations" in map(str.lower, metrics):
            shared["TEST.COUNT_OPERATIONS"] = "True"
        rows = {row: flat_values(node) for row, node in sections(nodes.get("ROWS")).items()}
        reader = _RowReader(sweep, path, shared, command_line)
        reader.add_rows(rows or {"": {}}, _axes(flat_values(nodes.get("GRID"))))
        _refuse_shared_folders(sweep)
        names = [*sweep.candidates, *(run.row for run in sweep.runs if not run.on_validation)]
        if baseline and baseline not in names:
            problem = "names no row that is sure to be tested" if select else "names no row"
            raise InputError(f"BASELINE {baseline} {problem}.{suggestion(baseline, names)}")
    return sweep


def _refuse_unknown_keys(keys: list[str]) -> None:
    unknown = [key for key in keys if key not in _KEYS]
    if unknown:
        hint = suggestion(unknown[0], _KEYS) or " Config keys go under SET or GRID."
        raise InputError(f"unknown key {unknown[0]}.{hint}")


def _axes(grid: Flat) -> _Axes:
    axes = {key: coerce(values, ()) for key, values in grid.items()}
    if empty := [key for key, values in axes.items() if not values]:
        raise InputError(f"GRID has no values for {empty[0]}")
    for key, items in axes.items():
        with blame(f"GRID {key}"):
            refuse_separators(list(items))
    return axes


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


def _run_name(row: str, point: Flat) -> str:
    short_keys = _short_keys(list(point))
    parts = [row, *(f"{short_keys[key]} {value}" for key, value in point.items())]
    return ", ".join(filter(None, parts)) or UNNAMED


@dataclass(frozen=True)
class _RowReader:
    """Adds the runs of a file's rows to its sweep."""

    sweep: Sweep
    path: Path
    shared: Flat  # the file's values for every run
    command_line: Flat

    def add_rows(self, rows: dict[str, Flat], grid: _Axes) -> None:
        """A row's axes are the sweep's, or those of the row that it is FROM, and then its own."""
        rows_compete = not grid and not any(key.startswith("GRID.") for values in rows.values() for key in values)
        axes_of: dict[str, _Axes] = {}
        for row, values in rows.items():
            with blame(f"row {row}" if row else "the sweep"):
                source = values.pop("FROM", "")
                if not isinstance(source, str):
                    raise InputError(f"FROM takes the name of one row, not {source!r}")
                grid_keys = [key for key in values if key.startswith("GRID.")]
                row_grid = {key.removeprefix("GRID."): values.pop(key) for key in grid_keys}
                inherited = axes_of.get(source, grid)
                axes = axes_of[row] = inherited | _axes(row_grid)
                competes = bool(self.sweep.select and (axes or rows_compete))
                for combination in itertools.product(*axes.values()):
                    point = dict(zip(axes, combination, strict=True))
                    parents = self._parents(source, {key: point[key] for key in inherited}) if source else {}
                    self._add_point(row, point, values, parents, competes)
                    if competes:
                        self.sweep.candidates.setdefault("" if rows_compete else row, []).append(_run_name(row, point))

    def _add_point(self, row: str, point: Flat, of_row: Flat, parents: dict[int, SweepRun], competes: bool) -> None:
        """Add a run for each seed of one row at one grid point."""
        config_file = self._config_file(of_row | point, parents)
        layers = [self.shared, of_row | point, self.command_line]
        shared, row_values, command_line = with_full_keys(config_file, layers, _ROW_KEYS)
        if overruled := sorted(row_values.keys() & command_line.keys()):
            raise InputError(f"the command line sets {overruled[0]}, which is what tells this row from the others")

        values = shared | row_values
        with blame("SEEDS"):
            seeds = coerce(values.pop("SEEDS", "0"), (0,))
        values.pop("CONFIG", None)
        curves = coerce(values.pop("CURVES", ()), ())
        if not seeds or any(key in values or key in command_line for key in ("SEED", "OUTPUT_DIR")):
            raise InputError("each run's SEED comes from SEEDS, and its folder from the sweep's OUTPUT_DIR")
        telling_values = {key: value for key, value in values.items() if key in row_values}
        if parents and (absent := [seed for seed in seeds if seed not in parents]):
            raise InputError(f"FROM {next(iter(parents.values())).row}, which has no seed {absent[0]}")

        # Candidates that differ only at test time share a model. It is trained under a name without those axes, so
        # that it stays when their values change.
        of_training = {key: value for key, value in point.items() if key in _ROW_KEYS or not _only_tests_read(key)}
        if competes and of_training != point and not _can_test(parents, config_file, telling_values):
            if not self._runs_named(_run_name(row, of_training)):
                self._add_point(row, of_training, of_row, parents, competes)
            parents = self._runs_named(_run_name(row, of_training))

        name = _run_name(row, point)
        folder_name = re.sub(r"[^\w.+-]+", "_", name.replace(" + ", "+")).strip("._") or "run"
        for seed in seeds:
            parent = parents.get(seed)
            run_values = parent.values | telling_values if parent else values
            run = SweepRun(
                row=name,
                seed=seed,
                folder=self.sweep.output / folder_name / f"seed_{seed}",
                config=config_file,
                values=run_values | command_line,
                telling_keys=tuple(telling_values),
                parent=parent,
                curves=curves if seed == seeds[0] else (),
                on_validation=competes,
            )
            self.sweep.runs.append(run)

    def _config_file(self, row_values: Flat, parents: dict[int, SweepRun]) -> Path:
        if parents and "CONFIG" not in row_values:
            return next(iter(parents.values())).config
        config = row_values.get("CONFIG") or self.shared.get("CONFIG")
        if not config:
            raise InputError("has no CONFIG")
        return find_config(coerce(config, ""), self.path)

    def _parents(self, source: str, point: Flat) -> dict[int, SweepRun]:
        """The runs that `FROM: source` names: those of that row at the same grid point, or of that full name."""
        parents = self._runs_named(_run_name(source, point)) or self._runs_named(source)
        if not parents:
            raise InputError(f"FROM {source} names no row above it" + f" with {_run_name('', point)}" * bool(point))
        return parents

    def _runs_named(self, name: str) -> dict[int, SweepRun]:
        """By seed."""
        return {run.seed: run for run in self.sweep.runs if run.row == name}


def _only_tests_read(key: str) -> bool:
    declared = schema.declarations().get(schema.full_key(key))
    return declared is not None and declared.role is Role.TEST


def _can_test(parents: dict[int, SweepRun], config_file: Path, values: Flat) -> bool:
    """Whether a row with these values is sure to test the models of those parents, and to train none."""
    parent = next(iter(parents.values()), None)
    if parent is None or parent.config != config_file:
        return False
    return all(parent.values.get(key) == value or _only_tests_read(key) for key, value in values.items())


def _refuse_shared_folders(sweep: Sweep) -> None:
    seen: dict[str, SweepRun] = {}
    for run in sweep.runs:
        other = seen.setdefault(str(run.folder).casefold(), run)
        if other is not run:
            raise InputError(f"the runs {other.row!r} and {run.row!r}, seed {run.seed}, would share {run.folder}")
