"""Starting a sweep's runs, one or several at a time."""

import logging
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from maskrcnn_benchmark.common.errors import InputError, Interrupted
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.workflows.sweep.plan import PlannedRun
from maskrcnn_benchmark.workflows.sweep.processes import Process, Slot, divide_machine, shown_command
from maskrcnn_benchmark.workflows.sweep.progress import SweepProgress

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_STOP_CHECKS = 0.1

_Commands = Generator[list[str], str, None]  # yields the arguments of `sgg`, and is sent why that failed, if it did


def start_runs(
    progress: SweepProgress,
    runs: Sequence[PlannedRun],
    processes: int,
    jobs: int,
    slurm: Sequence[str] | None,
    dry_run: bool,
) -> None:
    """On this machine, `jobs` at a time, or on Slurm with those options of sbatch. A dry run only lists them."""
    from maskrcnn_benchmark.workflows.sweep.slurm import submit  # each of its jobs comes back here

    if dry_run:
        _list_commands(progress, runs, processes)
    elif slurm is not None:
        submit(progress, runs, processes, slurm)
    else:
        with stop_requests() as stop:
            run_in_slots(progress, runs, divide_machine(jobs, processes), stop)


def _list_commands(progress: SweepProgress, runs: Sequence[PlannedRun], processes: int) -> None:
    """The dry run: log the commands that are left, and start none."""
    for planned in runs:
        try:
            is_finished, _ = progress.check(planned)
            commands = progress.curve_commands(planned, is_finished)
        except InputError as error:
            progress.fail(planned, error)
            continue
        if is_finished:
            progress.finished.add(planned.name)
        else:
            commands = planned.commands + commands
        for arguments in commands:
            logger.info(f"  {shown_command(arguments, processes)}")


def run_in_slots(progress: SweepProgress, runs: Sequence[PlannedRun], slots: list[Slot], stop: Sequence[int]) -> None:
    """Start each run when a slot is free and its parent has ended. Once `stop` has an entry, raise Interrupted.

    The pool's threads only wait for the processes. A process pool could not give each its own GPUs or its torchrun.
    """
    waiting, free = list(runs), list(slots)
    running: dict[Future[str], tuple[PlannedRun, _Commands, Slot, Process]] = {}

    def go_on(planned: PlannedRun, commands: _Commands, slot: Slot, error: str | None = None) -> None:
        try:
            process = Process(next(commands) if error is None else commands.send(error), slot)
        except StopIteration:
            progress.finished.add(planned.name)
            free.append(slot)
        except InputError as failure:
            progress.fail(planned, failure)
            free.append(slot)
        else:
            running[pool.submit(process.error)] = planned, commands, slot, process

    with ThreadPoolExecutor(len(slots)) as pool:  # on leaving, it waits until each process has saved
        try:
            while (waiting or running) and not stop:
                unended = {planned.name for planned in waiting} | {planned.name for planned, *_ in running.values()}
                ready = [planned for planned in waiting if planned.parent is None or planned.parent.name not in unended]
                if free and ready:
                    waiting = [planned for planned in waiting if planned is not ready[0]]
                    go_on(ready[0], _commands_of(progress, ready[0]), free.pop(0))
                    continue
                ended, _ = wait(running, _SECONDS_BETWEEN_STOP_CHECKS, FIRST_COMPLETED)
                for future in () if stop else ended:
                    planned, commands, slot, _ = running.pop(future)
                    go_on(planned, commands, slot, future.result())
        finally:
            for future, (*_, process) in running.items():
                if not future.done():
                    process.ask_to_stop()
    if stop:
        raise Interrupted("stopped; the same command goes on from here")


def _commands_of(progress: SweepProgress, planned: PlannedRun) -> _Commands:
    """The run's own commands, and then one for each curve.

    A run that is out of date is tested again or resumed where that brings it up to date, and refused otherwise.
    """
    is_finished, change = progress.check(planned)
    if planned.parent and not progress.has_parents_model(planned):
        raise InputError(f"needs the model of {planned.parent.name}")
    if not is_finished:
        for arguments in planned.commands:
            if error := (yield arguments):
                break
        if not error:
            change = progress.out_of_date(planned)
        if change:
            raise InputError(f"is out of date, since {change}; move {planned.cfg.OUTPUT_DIR} away to run it afresh")
        if error:
            raise InputError(error)
    for arguments in progress.curve_commands(planned, is_finished=True):
        if error := (yield arguments):
            raise InputError(error)
