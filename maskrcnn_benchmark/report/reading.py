"""Finding results on disk, with the records of what gave them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from maskrcnn_benchmark.build import records
from maskrcnn_benchmark.checkpoint.migration import former_defaults, history_of
from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import open_text, read_json
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import SHIPPED, load_config
from maskrcnn_benchmark.config.schema import Flat
from maskrcnn_benchmark.config.settings import head_choices, method_name
from maskrcnn_benchmark.report.curves import Curve
from maskrcnn_benchmark.report.paper import PublishedTable, paper_setting
from maskrcnn_benchmark.report.runs import Benchmark, Run, with_known_benchmarks
from maskrcnn_benchmark.structures.record import TEST_SET, WEIGHTS, Content, ResultRecord


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Each path is a metrics file, a run's folder, or a folder with runs anywhere below it."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = sorted(path.rglob("metrics.json")) if path.is_dir() else [path]
        found = [file for file in found if file.parent.suffix != ".partial"]  # a test that is under way
        if not found:
            raise InputError(f"{path}: holds no metrics.json; `sgg test` writes one")
        files |= {file.resolve(): file for file in found}
    return with_known_benchmarks([read_run(file) for file in files.values()])


def read_run(file: Path, name: str = "") -> Run:
    """Unless given, the name is the method's, or that of a file which the user has named."""
    result = read_json(file)
    if not (isinstance(result, dict) and result.keys() >= {"metrics", "task", "protocol", "split", "images"}):
        raise InputError(f"{file}: is not a metrics file of `sgg test` or `sgg score`")
    record = _record_of(result, file)
    if record is None:
        return Run(name or (file.parent.name if file.stem == "metrics" else file.stem), file, result)
    method = method_name(record.settings)
    name = name or (method if file.stem == "metrics" else file.stem)
    run = Run(_marked(name, method, result), file, result, record)
    return replace(run, curves=tuple(curve for curve in _curves_in(run.folder) if curve.belongs_to(record)))


def _curves_in(run_folder: Path) -> list[Curve]:
    curves = []
    for path in sorted(run_folder.glob("curves/*.json")):
        with suppress(InputError):  # a file of the user's
            curves.append(read_curve(path))
    return curves


def _marked(name: str, method: str, result: dict[str, Any]) -> str:
    """What a reader must know of a row stands in its name, which every format of a table keeps."""
    marks = {
        "approximate": "approximate" in method or result.get("pair_shortlist"),
        "relation NMS": result.get("relation_nms"),
        "on training images": result.get("training_images"),
    }
    missing = [mark for mark, applies in marks.items() if applies and mark.casefold() not in name.casefold()]
    return f"{name} ({', '.join(missing)})" if missing else name


def _record_of(result: dict[str, Any], file: Path) -> ResultRecord | None:
    """None for a file of `sgg score`."""
    if "record" in result:
        try:
            return ResultRecord.from_dict(result["record"])
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{file}: its record is not one that `sgg test` writes") from None
    if "weights" not in result or not file.with_name("config.yml").is_file():
        return None
    with open_text(file.with_name("config.yml")) as stream:
        try:
            values = schema.flatten(yaml.safe_load(stream))
        except (yaml.YAMLError, AttributeError, TypeError):
            raise InputError("is not a config that a run saved") from None
    return _record_from_config(values, result)


def _record_from_config(values: Flat, result: dict[str, Any]) -> ResultRecord:
    """Release 0.2 saved a config with each result, and no record. Its files are known by their names only."""
    values = schema.defaults() | values
    values |= former_defaults(values)
    weights = Path(result["weights"])
    if Path(values["MODEL.WEIGHT"]).expanduser() in (weights, weights.parent):
        values["MODEL.WEIGHT"] = ""  # it names what was tested, not where training started
    test = records.named_test_record(values, {WEIGHTS: Content(weights.name), TEST_SET: Content(result["split"])})
    if result.get("step", 0) is None:  # another framework's checkpoint
        return ResultRecord(None, test)
    training = records.named_training_record(values)
    inputs = dict(training.inputs)
    if counts := result.get("training_counts"):
        inputs[records.TRAINING_SET] = Content(inputs[records.TRAINING_SET].name, {"counts": data_digest(counts)})
    return records.result_record(replace(training, inputs=inputs, history=history_of(values)), test)


def read_curve(path: Path) -> Curve:
    content = read_json(path)
    try:
        if "record" in content:
            return Curve.from_dict(content, ResultRecord.from_dict(content["record"]))
        settings = schema.flatten(content["settings"])
        return Curve.from_dict(content, _record_from_config(settings, {"weights": content["weights"], "split": ""}))
    except (TypeError, KeyError, AttributeError):
        raise InputError(f"{path}: is not a file of `sgg curve`") from None


def with_published(runs: Sequence[Run]) -> list[Run]:
    """For runs on a standard benchmark, add what the paper's Tables 1 to 3 give for the same method."""
    on_benchmarks = [run for run in runs if run.record and paper_setting(run.result)]
    tables = [PublishedTable.read(number) for number in (1, 2, 3)] if on_benchmarks else []
    quoted: dict[tuple[str, Benchmark, str], Run] = {}
    for run in on_benchmarks:
        setting, method = paper_setting(run.result), _method(run.settings)
        for table in tables:
            for row, figures in table.rows.items():
                if setting in figures and _paper_method(row, next(iter(figures))) == method:
                    key = row, run.benchmark, setting
                    known = quoted[key].result["metrics"] if key in quoted else {}
                    title = method_name(run.settings)
                    quoted[key] = run.quoting(title, known | table.fractions(row, setting))
    return [*runs, *quoted.values()]


def paper_config(row: str, setting: str) -> Flat:
    return schema.flatten(load_config(SHIPPED / "paper" / row / f"{setting}.yaml"))


def _method(settings: Flat) -> tuple[str, Flat]:
    return method_name(settings), head_choices(settings)


@cache
def _paper_method(row: str, setting: str) -> tuple[str, Flat]:
    return _method(paper_config(row, setting))
