"""Finding results on disk, with the settings that gave them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.description import head_choices, method_name, read_settings, settings_of
from maskrcnn_benchmark.config.loading import SHIPPED, load_config
from maskrcnn_benchmark.report.curves import Curve
from maskrcnn_benchmark.report.paper import PublishedTable, paper_setting
from maskrcnn_benchmark.report.runs import Benchmark, Run
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.files import read_json


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Each path is a metrics file, a run's folder, or a folder with runs anywhere below it."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = sorted(path.rglob("metrics.json")) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: holds no metrics.json; `sgg test` writes one")
        files |= {file.resolve(): file for file in found}
    return [read_run(file) for file in files.values()]


def read_run(file: Path, name: str = "") -> Run:
    result = read_json(file)
    if not (isinstance(result, dict) and result.keys() >= {"metrics", "task", "protocol", "split", "images"}):
        raise InputError(f"{file}: is not a metrics file of `sgg test` or `sgg score`")
    if "weights" not in result or not file.with_name("config.yml").is_file():
        return Run(name or (file.parent.name if file.stem == "metrics" else file.stem), file, result)
    settings = read_settings(file.with_name("config.yml"))
    run = Run(name or method_name(settings), file, result, settings)
    curves = (Curve.read(path) for path in sorted(run.folder.glob("curves/*.json")))
    return replace(run, curves=tuple(curve for curve in curves if curve.belongs_to(run.result, settings)))


def with_published(runs: Sequence[Run]) -> list[Run]:
    """For runs on a standard benchmark, add what the paper's Tables 1 to 3 give for the same method."""
    wanted = [(run, own, _method(run.settings)) for run in runs if run.settings and (own := paper_setting(run.result))]
    quoted: dict[tuple[str, Benchmark, str], Run] = {}
    for table in map(PublishedTable.read, (1, 2, 3)) if wanted else ():
        for row, figures in table.rows.items():
            for run, setting, method in wanted:
                if setting in figures and _paper_method(row, next(iter(figures))) == method:
                    key = row, run.benchmark, setting
                    known = quoted[key].result["metrics"] if key in quoted else {}
                    quoted[key] = run.quoting(known | table.fractions(row, setting))
    return [*runs, *quoted.values()]


def _method(settings: schema.Flat) -> tuple[str, schema.Flat]:
    return method_name(settings), head_choices(settings)


@cache
def _paper_method(row: str, setting: str) -> tuple[str, schema.Flat]:
    return _method(settings_of(schema.flatten(load_config(SHIPPED / "paper" / row / f"{setting}.yaml"))))
