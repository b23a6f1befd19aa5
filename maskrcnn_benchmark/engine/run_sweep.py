"""Running a sweep. Each run is a process of its own, so that whatever ends one leaves the others alone."""

import logging
import signal
import subprocess
import sys
from contextlib import suppress

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint.folder import FINAL
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import training_differences
from maskrcnn_benchmark.config.description import read_settings, settings_of
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.sweep import Sweep, SweepRun
from maskrcnn_benchmark.engine.build_data import build_catalog, dataset_names, result_folders
from maskrcnn_benchmark.engine.read_runs import read_run
from maskrcnn_benchmark.engine.run_curve import curve_file
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.report.runs import Run
from maskrcnn_benchmark.structures.errors import InputError, Interrupted, blame
from maskrcnn_benchmark.structures.files import read_json

logger = logging.getLogger(__name__)


def run_sweep(sweep: Sweep, processes: int, dry_run: bool) -> tuple[list[Run], list[str]]:
    """The results that there are, and a line for each run that failed."""
    planned, failures, results = [], [], []
    for run in sweep.runs:
        try:
            with blame(_name(run)):
                planned.append((run, *_plan(run)))
        except InputError as error:
            failures.append(str(error))
    if not planned:
        raise InputError(failures[0])
    for failure in failures:
        logger.warning(f"Will not run {failure}")

    finished = set()
    for number, (run, command, cfg) in enumerate(planned, 1):
        is_finished = _is_finished(cfg)
        logger.info(f"[{number}/{len(planned)}] {_name(run)}: {'finished' if is_finished else run.folder}")
        commands = [] if is_finished else [command]
        missing = (scorer for scorer in run.curves if not (is_finished and curve_file(cfg, scorer).is_file()))
        commands += [["curve", "--scorer", scorer, *command[1:]] for scorer in missing]
        if commands and dry_run:
            continue
        if commands and run.parent and run.parent.folder not in finished:
            failures.append(f"{_name(run)}: needs the model of {_name(run.parent)}")
        elif not all(_launch(each, processes) for each in commands):
            failures.append(f"{_name(run)}: its error is printed above")
        else:
            finished.add(run.folder)
            results += [read_run(own / "metrics.json", run.row) for own in result_folders(cfg, cfg.DATASETS.TEST)]
    return results, failures


def _name(run: SweepRun) -> str:
    return f"{run.row}, seed {run.seed}"


def _plan(run: SweepRun) -> tuple[list[str], CfgNode]:
    """The command, and the config that it will have."""
    command, overrides = "train", run.overrides
    cfg = load_config(run.config, overrides)
    dataset_names(cfg, "TEST")
    if run.parent:
        parent, model = load_config(run.parent.config, run.parent.overrides), str(run.parent.folder / FINAL)
        if not (changed := training_differences(cfg, schema.flatten(parent))):
            command, overrides = "test", [*overrides, "MODEL.WEIGHT", model]
        elif schema.has_first_stage(cfg):
            overrides += [f"{schema.RELATION}.STAGES.FIRST_MODEL", model]
        else:
            raise InputError(f"it can only test the model of {run.parent.row}, yet it changes {changed[0]}")
    return [command, "--config-file", str(run.config), *overrides], cfg


def _is_finished(cfg: CfgNode) -> bool:
    """Whether the final model has been tested under this very config, and since its data last changed."""
    wanted, data = settings_of(schema.flatten(cfg)), cfg.DATASETS
    names = filter(None, (*data.TRAIN, *data.TEST, data.DETECTIONS, cfg.TEST.ZERO_SHOT_TRIPLETS))
    inputs = map(build_catalog(cfg).file_of, names)
    changed = max((file.stat().st_mtime for file in inputs if file.exists()), default=0)
    for own in result_folders(cfg, cfg.DATASETS.TEST):
        file = own / "metrics.json"
        if not file.is_file() or file.stat().st_mtime < changed or not read_json(file)["weights"].endswith(FINAL):
            return False
        found = read_settings(own / "config.yml")
        if found["MODEL.WEIGHT"].endswith(FINAL):
            found["MODEL.WEIGHT"] = wanted["MODEL.WEIGHT"]  # a row that only tests names its model there
        if found != wanted:
            return False
    return True


def _launch(arguments: list[str], processes: int) -> bool:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={processes}"] * (processes > 1)
    command = [sys.executable, *launcher, "-m", "maskrcnn_benchmark", *arguments]
    with stop_requests() as stop, subprocess.Popen(command) as process:
        while process.poll() is None and not stop:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        if stop:
            process.send_signal(signal.SIGTERM)
            process.wait()
            raise Interrupted("stopped; the same command goes on from here")
    return process.returncode == 0
