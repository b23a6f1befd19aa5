"""A sweep file: named rows, a grid and seeds, which multiply into runs. See docs/experiments.md."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from maskrcnn_benchmark.common.errors import InputError, blame, suggestion
from maskrcnn_benchmark.common.values import coerce, refuse_separators
from maskrcnn_benchmark.config.loading import command_line_values, find_config
from maskrcnn_benchmark.config.schema import Flat
from maskrcnn_benchmark.config.yaml_files import flat_values, read_mapping, sections

_KEYS = ("CONFIG", "OUTPUT_DIR", "SEEDS", "METRICS", "SET", "GRID", "ROWS")


@dataclass(frozen=True)
class SweepRun:
    row: str
    seed: int
    folder: Path
    config: Path
    values: Flat  # as typed
    telling_keys: tuple[str, ...]  # those of its row and of the grid
    parent: "SweepRun | None" = None  # its trained model is this run's first stage, or else the model to test
    curves: tuple[str, ...] = ()  # scorers

    @property
    def overrides(self) -> list[str]:
        values = self.values | {"SEED": str(self.seed), "OUTPUT_DIR": str(self.folder)}
        return [word for key, own in values.items() for word in (key, own if isinstance(own, str) else json.dumps(own))]


@dataclass(frozen=True)
class Sweep:
    output: Path
    metrics: tuple[str, ...]
    runs: list[SweepRun] = field(default_factory=list)


def read_sweep(name: str, overrides: Sequence[str]) -> Sweep:
    """`overrides` apply to every run; their OUTPUT_DIR is the whole sweep's."""
    path, for_all = find_config(name), command_line_values(overrides)
    root = read_mapping(path)
    with blame(path):
        parts = sections(root)
        for key in parts.keys() - set(_KEYS):
            raise InputError(f"unknown key {key}.{suggestion(key, _KEYS) or ' Config keys go under SET or GRID.'}")
        nested = {key: parts.pop(key, None) for key in ("SET", "GRID", "ROWS")}
        plain = flat_values(yaml.MappingNode(root.tag, [item for item in root.value if item[0].value in parts]))
        output = coerce(for_all.pop("OUTPUT_DIR", plain.get("OUTPUT_DIR", f"checkpoints/{path.stem}")), "")
        sweep = Sweep(Path(output).expanduser(), coerce(plain.get("METRICS", ()), ()))
        shared = flat_values(nested["SET"]) | {key: plain[key] for key in ("CONFIG", "SEEDS") if key in plain}
        rows = {row: flat_values(node) for row, node in sections(nested["ROWS"]).items()} or {"": {}}
        for (row, own), (point, values) in itertools.product(rows.items(), _grid(flat_values(nested["GRID"]))):
            with blame(f"row {row}" if row else "the sweep"):
                _add_row(sweep, path, row, point, shared, own | values, for_all)
        _refuse_shared_folders(sweep)
    return sweep


def _grid(axes: Flat) -> Iterator[tuple[str, Flat]]:
    """Each point's name and values. A key is named by as much of its end as tells it from the others."""
    choices = {key: coerce(values, ()) for key, values in axes.items()}
    if empty := [key for key, values in choices.items() if not values]:
        raise InputError(f"GRID has no values for {empty[0]}")
    for key, items in choices.items():
        with blame(f"GRID {key}"):
            refuse_separators(list(items))
    ends = Counter(key.rpartition(".")[2] for key in axes)
    short = {key: ".".join(key.split(".")[-1 if ends[key.rpartition(".")[2]] == 1 else -2 :]) for key in axes}
    for point in itertools.product(*choices.values()):
        values = dict(zip(axes, point, strict=True))
        yield ", ".join(f"{short[key]} {value}" for key, value in values.items()), values


def _add_row(sweep: Sweep, path: Path, row: str, point: str, shared: Flat, own: Flat, for_all: Flat) -> None:
    def named(row: str) -> str:
        return ", ".join(filter(None, (row, point))) or "run"

    source = own.pop("FROM", None)
    parents = {run.seed: run for run in sweep.runs if source and run.row in (named(source), source)}
    if source and not parents:
        raise InputError(f"FROM {source} names no row above it")
    if overruled := sorted(own.keys() & for_all.keys()):
        raise InputError(f"the command line sets {overruled[0]}, which is what tells this row from the others")
    values = shared | own
    with blame("SEEDS"):
        seeds = coerce(values.pop("SEEDS", "0"), (0,))
    config, curves = values.pop("CONFIG", None), coerce(values.pop("CURVES", ()), ())
    if not (config or parents):
        raise InputError("has no CONFIG")
    if not seeds or {"SEED", "OUTPUT_DIR"} & (values | for_all).keys():
        raise InputError("each run's SEED comes from SEEDS, and its folder from the sweep's OUTPUT_DIR")
    slug = re.sub(r"[^\w.+-]+", "_", named(row).replace(" + ", "+")).strip("._") or "run"
    stated = {key: value for key, value in values.items() if key in own}
    for seed in seeds:
        if parents and seed not in parents:
            raise InputError(f"FROM {source}, which has no seed {seed}")
        parent = parents.get(seed)
        sweep.runs.append(
            SweepRun(
                row=named(row),
                seed=seed,
                folder=sweep.output / slug / f"seed_{seed}",
                config=parent.config if parent and "CONFIG" not in own else find_config(coerce(config, ""), path),
                values=(parent.values | stated if parent else values) | for_all,
                telling_keys=tuple(stated),
                parent=parent,
                curves=curves if seed == seeds[0] else (),
            )
        )


def _refuse_shared_folders(sweep: Sweep) -> None:
    seen: dict[str, SweepRun] = {}
    for run in sweep.runs:
        if (other := seen.setdefault(str(run.folder).casefold(), run)) is not run:
            raise InputError(f"the runs {other.row!r} and {run.row!r}, seed {run.seed}, would share {run.folder}")
