"""Running a sweep. Each run is a process of its own, so that whatever ends one leaves the others alone."""

import logging
import signal
import subprocess
import sys
from contextlib import suppress

from maskrcnn_benchmark.config.sweep import Sweep
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.engine.sweep_plan import PlannedRun, plan_sweep
from maskrcnn_benchmark.engine.sweep_status import SweepStatus
from maskrcnn_benchmark.report.runs import Run
from maskrcnn_benchmark.structures.errors import InputError, Interrupted

logger = logging.getLogger(__name__)


def run_sweep(sweep: Sweep, processes: int, dry_run: bool) -> tuple[list[Run], list[str]]:
    """The results that are up to date, and a line for each run that failed."""
    plan, failures = plan_sweep(sweep)
    if not plan:
        raise InputError(failures[0])
    for failure in failures:
        logger.warning(f"Will not run {failure}")

    status, finished, all_results = SweepStatus(), set(), []
    for number, planned in enumerate(plan, 1):
        results = status.results(planned)
        change = status.out_of_date(planned, results) if results else ""
        if planned.parent and planned.parent.name not in finished and results and not change:
            change = f"it needs the model of {planned.parent.name}"
        is_finished = bool(results) and not change
        state = "finished" if is_finished else f"out of date, since {change}" if change else planned.cfg.OUTPUT_DIR
        logger.info(f"[{number}/{len(plan)}] {planned.name}: {state}")
        if dry_run and not is_finished:
            continue
        try:
            if planned.parent and planned.parent.name not in finished:
                raise InputError(f"needs the model of {planned.parent.name}")
            if not is_finished:
                _run(planned, status, processes, change)
            if not dry_run:
                _trace_curves(planned, status, processes)
        except InputError as error:
            failures.append(f"{planned.name}: {error}")
        else:
            finished.add(planned.name)
            all_results += status.results(planned)
    return all_results, failures


def _run(planned: PlannedRun, status: SweepStatus, processes: int, change: str) -> None:
    """A run that is out of date is tested again or resumed where that brings it up to date, and refused otherwise."""
    succeeded = _launch([planned.command, *planned.arguments], processes)
    if succeeded:
        change = status.out_of_date(planned, status.results(planned))
    if change:
        raise InputError(f"is out of date, since {change}; move {planned.cfg.OUTPUT_DIR} away to run it afresh")
    if not succeeded:
        raise InputError("its error is printed above")


def _trace_curves(planned: PlannedRun, status: SweepStatus, processes: int) -> None:
    for scorer in planned.run.curves:
        has_curve = status.has_curve(planned, scorer, status.results(planned)[0])
        if not has_curve and not _launch(["curve", "--scorer", scorer, *planned.arguments], processes):
            raise InputError("its error is printed above")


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
