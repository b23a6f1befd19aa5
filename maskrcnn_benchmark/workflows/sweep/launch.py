"""Running a sweep. Each run is a process of its own, so that whatever ends one leaves the others alone."""

import ctypes
import logging
import signal
import subprocess
import sys
from contextlib import suppress

from maskrcnn_benchmark.common.errors import InputError, Interrupted
from maskrcnn_benchmark.config.sweep import Sweep
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.report.runs import Run
from maskrcnn_benchmark.workflows.sweep.plan import PlannedRun, plan_sweep
from maskrcnn_benchmark.workflows.sweep.status import SweepStatus

logger = logging.getLogger(__name__)

_SET_PARENT_DEATH_SIGNAL = 1  # Linux's PR_SET_PDEATHSIG


def _ask_for_sigterm_when_orphaned() -> None:
    """So that a run saves and ends even if its sweep is killed outright."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)


_END_WITH_PARENT = _ask_for_sigterm_when_orphaned if sys.platform == "linux" else None


def run_sweep(sweep: Sweep, processes: int, dry_run: bool) -> tuple[list[Run], list[str]]:
    """The results that are up to date, and a line for each run that failed."""
    plan, failures = plan_sweep(sweep)
    if not plan:
        raise InputError(failures[0])
    for failure in failures:
        logger.warning(f"Will not run {failure}")

    status = SweepStatus()
    finished: set[str] = set()
    results: list[Run] = []
    for number, planned in enumerate(plan, 1):
        heading = f"[{number}/{len(plan)}] {planned.name}"
        parent_is_finished = planned.parent is None or planned.parent.name in finished
        try:
            is_finished, change = _check(planned, status, parent_is_finished)
            if is_finished:
                logger.info(f"{heading}: finished")
            elif change:
                logger.info(f"{heading}: out of date, since {change}")
            else:
                logger.info(f"{heading}: {planned.cfg.OUTPUT_DIR}")
            if dry_run and not is_finished:
                continue
            if planned.parent and not parent_is_finished:
                raise InputError(f"needs the model of {planned.parent.name}")
            if not is_finished:
                _run(planned, status, processes, change)
            if not dry_run:
                _trace_curves(planned, status, processes)
        except InputError as error:
            failures.append(f"{planned.name}: {error}")
        else:
            finished.add(planned.name)
            results += status.results(planned)
    return results, failures


def _check(planned: PlannedRun, status: SweepStatus, parent_is_finished: bool) -> tuple[bool, str]:
    """Whether the run's results are up to date, and if it has others, what has changed."""
    results = status.results(planned)
    if not results:
        return False, ""
    change = status.out_of_date(planned, results)
    if not change and planned.parent and not parent_is_finished:
        change = f"it needs the model of {planned.parent.name}"
    return not change, change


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
    """Run `sgg` with these arguments, and return whether it succeeded."""
    launcher = []
    if processes > 1:
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={processes}"]
    command = [sys.executable, *launcher, "-m", "maskrcnn_benchmark", *arguments]
    with stop_requests() as stop, subprocess.Popen(command, preexec_fn=_END_WITH_PARENT) as process:
        while process.poll() is None and not stop:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        if stop:
            process.send_signal(signal.SIGTERM)
            process.wait()
            raise Interrupted("stopped; the same command goes on from here")
    return process.returncode == 0
