"""Running a sweep on this machine, one run or several at a time."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from maskrcnn_benchmark.common.errors import InputError, Interrupted, first_few
from maskrcnn_benchmark.config.sweep import Sweep
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.report.runs import Run
from maskrcnn_benchmark.workflows.sweep.plan import PlannedRun, plan_sweep
from maskrcnn_benchmark.workflows.sweep.processes import Process, Slot, divide_machine, shown_command
from maskrcnn_benchmark.workflows.sweep.status import SweepStatus

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


class SweepProgress:
    """The runs of a sweep, and which of them have been found finished or have failed."""

    def __init__(self, sweep: Sweep):
        self.plan, self.failures = plan_sweep(sweep)
        if not self.plan:
            raise InputError(self.failures[0])
        for failure in self.failures:
            logger.warning(f"Will not run {failure}")
        self._num_runs = len(sweep.runs)
        self.status = SweepStatus()
        self.finished: set[str] = set()

    def results(self) -> list[Run]:
        """Those that are up to date, in the sweep's order."""
        finished = [planned for planned in self.plan if planned.name in self.finished]
        return [result for planned in finished for result in self.status.results(planned)]

    def has_parents_model(self, planned: PlannedRun) -> bool:
        return planned.parent is None or planned.parent.name in self.finished

    def check(self, planned: PlannedRun) -> tuple[bool, str]:
        """Log and return whether the run's results are up to date, and if it has others, what has changed."""
        results = self.status.results(planned)
        change = self.status.out_of_date(planned, results) if results else ""
        if results and not change and planned.parent and not self.has_parents_model(planned):
            change = f"it needs the model of {planned.parent.name}"
        is_finished = bool(results) and not change
        state = f"out of date, since {change}" if change else planned.cfg.OUTPUT_DIR
        number = [each.name for each in self.plan].index(planned.name) + 1
        logger.info(f"[{number}/{len(self.plan)}] {planned.name}: {'finished' if is_finished else state}")
        return is_finished, change

    def curve_commands(self, planned: PlannedRun, is_finished: bool) -> list[list[str]]:
        """The arguments of `sgg` for each curve that the run still lacks."""
        scorers = list(planned.run.curves)
        if is_finished:
            [result, *_] = self.status.results(planned)
            scorers = [scorer for scorer in scorers if not self.status.has_curve(planned, scorer, result)]
        return [["curve", "--scorer", scorer, *planned.arguments] for scorer in scorers]

    def fail(self, planned: PlannedRun, error: InputError) -> None:
        self.failures.append(f"{planned.name}: {error}")

    def raise_failures(self) -> None:
        if failures := self.failures:
            raise InputError(f"{len(failures)} of {self._num_runs} runs failed. {first_few(failures, 10, '; ')}")


def list_commands(progress: SweepProgress, processes: int) -> None:
    """The dry run: log the commands that are left, and start none."""
    for planned in progress.plan:
        try:
            is_finished, _ = progress.check(planned)
            commands = progress.curve_commands(planned, is_finished)
        except InputError as error:
            progress.fail(planned, error)
            continue
        if is_finished:
            progress.finished.add(planned.name)
        else:
            commands.insert(0, [planned.command, *planned.arguments])
        for arguments in commands:
            logger.info(f"  {shown_command(arguments, processes)}")


def run_here(progress: SweepProgress, jobs: int, processes: int) -> None:
    with stop_requests() as stop:
        run_in_slots(progress, progress.plan, divide_machine(jobs, processes), stop)


@dataclass
class _Job:
    """A run that has a slot: first its own command, and then one for each curve."""

    planned: PlannedRun
    slot: Slot
    change: str  # why its earlier results were out of date
    process: Process | None = None
    curves: list[list[str]] = field(default_factory=list)  # the commands that are left
    has_results: bool = False  # that are up to date


def run_in_slots(progress: SweepProgress, runs: Sequence[PlannedRun], slots: list[Slot], stop: Sequence[int]) -> None:
    """Start each run when a slot is free and its parent has ended. Once `stop` has an entry, raise Interrupted."""
    waiting, free = list(runs), list(slots)
    running: list[_Job] = []
    try:
        while (waiting or running) and not stop:
            unended = {planned.name for planned in waiting} | {job.planned.name for job in running}
            ready = [planned for planned in waiting if planned.parent is None or planned.parent.name not in unended]
            if free and ready:
                waiting = [planned for planned in waiting if planned is not ready[0]]
                running.append(_Job(ready[0], free.pop(0), change=""))
            idle = [job for job in running if job.process is None or job.process.has_ended()]
            for job in idle:
                if not stop and not _goes_on(progress, job):
                    running = [other for other in running if other is not job]
                    free.append(job.slot)
            if not idle:
                time.sleep(_POLL_SECONDS)
    finally:
        processes = [job.process for job in running if job.process is not None]
        for process in processes:
            process.ask_to_stop()
        for process in processes:
            process.error()  # waits until it has saved
    if stop:
        raise Interrupted("stopped; the same command goes on from here")


def _goes_on(progress: SweepProgress, job: _Job) -> bool:
    """Start the job's next command. If there is none, note how the run has ended, and return False."""
    try:
        arguments = _next_command(progress, job)
    except InputError as error:
        progress.fail(job.planned, error)
        return False
    if arguments is None:
        progress.finished.add(job.planned.name)
        return False
    job.process = Process(arguments, job.slot)
    return True


def _next_command(progress: SweepProgress, job: _Job) -> list[str] | None:
    """A run that is out of date is tested again or resumed where that brings it up to date, and refused otherwise."""
    planned, process = job.planned, job.process
    job.process = None
    error = "" if process is None else process.error()
    if process is None:
        is_finished, job.change = progress.check(planned)
        if planned.parent and not progress.has_parents_model(planned):
            raise InputError(f"needs the model of {planned.parent.name}")
        if not is_finished:
            return [planned.command, *planned.arguments]
    elif not job.has_results:
        change = job.change if error else progress.status.out_of_date(planned, progress.status.results(planned))
        if change:
            raise InputError(f"is out of date, since {change}; move {planned.cfg.OUTPUT_DIR} away to run it afresh")
    if error:
        raise InputError(error)

    if not job.has_results:
        job.has_results = True
        job.curves = progress.curve_commands(planned, is_finished=True)
    return job.curves.pop(0) if job.curves else None
