"""Running a sweep on a Slurm cluster, with a job for each run. Submitting returns at once."""

import logging
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.errors import InputError, Interrupted
from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.common.files import read_json, write_json
from maskrcnn_benchmark.common.locks import locked
from maskrcnn_benchmark.config.sweep import Sweep
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.workflows.sweep.launch import run_in_slots
from maskrcnn_benchmark.workflows.sweep.plan import PlannedRun
from maskrcnn_benchmark.workflows.sweep.processes import divide_machine
from maskrcnn_benchmark.workflows.sweep.progress import SweepProgress

logger = logging.getLogger(__name__)

_DEFAULT_MINUTES = 24 * 60
_SECONDS_TO_SAVE = 300  # before the time limit, and at most half of the job
_MAX_REQUEUES = 100
_JOB_NAME = "sgg-sweep"


class RunJob:
    """What a job does: one run of the sweep, with its curves."""

    def __init__(self, sweep: Sweep, name: str, processes: int):
        self.sweep = sweep
        self.name = name
        self.processes = processes

    def __call__(self) -> None:
        progress = SweepProgress(self.sweep)
        progress.plan += [planned.as_winner() for planned in progress.plan if planned.run.on_validation]
        runs = [planned for planned in progress.plan if planned.name == self.name]
        if not runs:
            raise InputError("; ".join(progress.failures))
        progress.failures.clear()  # those of other rows
        progress.finished = {planned.parent.name for planned in runs if planned.parent}  # Slurm has waited for it
        try:
            with stop_requests() as stop:
                run_in_slots(progress, runs, divide_machine(1, self.processes), stop)
        except Interrupted:
            if signal.SIGUSR2 in stop:  # the time limit is near. Now that the run has saved, submitit may requeue
                signal.raise_signal(signal.SIGUSR2)
            raise
        if progress.failures:
            raise InputError(progress.failures[0])

    def checkpoint(self) -> Any:
        """Tells submitit what to requeue."""
        return import_extra("submitit", "slurm", "--slurm").helpers.DelayedSubmission(self)


def submit(progress: SweepProgress, runs: Sequence[PlannedRun], processes: int, words: Sequence[str]) -> None:
    """Submit each run that is neither finished nor in the queue. `words` are sbatch's options, as NAME=VALUE."""
    options = _options(words)
    import_extra("submitit", "slurm", "--slurm")
    if not all(shutil.which(program) for program in ("sbatch", "srun", "squeue")):
        raise InputError("--slurm needs Slurm's sbatch, srun and squeue, which this machine does not have")
    folder = progress.sweep.output / "slurm"
    with locked(folder / ".lock"):  # or two commands could both submit a run
        file = folder / "jobs.json"
        queued = _queued_jobs()
        earlier = read_json(file) if file.is_file() else {}
        jobs = {name: job for name, job in earlier.items() if job in queued}
        for planned in runs:
            try:
                if planned.name in jobs:
                    logger.info(f"{planned.name}: job {jobs[planned.name]} is {queued[jobs[planned.name]].lower()}")
                elif _is_complete(progress, planned):
                    progress.finished.add(planned.name)
                else:
                    job = RunJob(progress.sweep, planned.name, processes)
                    jobs[planned.name] = _submit(job, folder, options, _parents_job(progress, planned, jobs))
                    write_json(file, jobs)
                    again = f"; job {earlier[planned.name]} had ended without it" if planned.name in earlier else ""
                    logger.info(f"  submitted as job {jobs[planned.name]}{again}")
            except InputError as error:
                progress.fail(planned, error)
    if jobs:
        logger.info(
            f"{len(jobs)} runs are in the queue, with logs in {folder}. The same command prints the table so far"
        )


def _is_complete(progress: SweepProgress, planned: PlannedRun) -> bool:
    is_finished, _ = progress.check(planned)
    return is_finished and not progress.curve_commands(planned, is_finished)


def _parents_job(progress: SweepProgress, planned: PlannedRun, jobs: dict[str, str]) -> str | None:
    if planned.parent is None or progress.has_parents_model(planned):
        return None
    if planned.parent.name not in jobs:
        raise InputError(f"needs the model of {planned.parent.name}")
    return jobs[planned.parent.name]


def _options(words: Sequence[str]) -> dict[str, str]:
    options = {}
    for word in words:
        name, has_value, value = word.partition("=")
        if not has_value:
            raise InputError(
                f"--slurm takes NAME=VALUE, such as partition=gpu, not {word}; put KEY VALUE pairs before it"
            )
        options[name.replace("_", "-")] = value
    minutes = options.setdefault("time", str(_DEFAULT_MINUTES))
    if not minutes.isdecimal() or int(minutes) == 0:
        raise InputError(f"--slurm: time is a whole number of minutes, not {minutes}")
    if fixed := options.keys() & {"nodes", "ntasks", "ntasks-per-node", "dependency", "signal", "job-name"}:
        raise InputError(f"--slurm: the sweep sets {fixed.pop()} itself; a run has one node, and --nproc processes")
    return options


def _queued_jobs() -> dict[str, str]:
    """The state of each job of a sweep that has not ended, by its id."""
    command = ["squeue", "--noheader", f"--name={_JOB_NAME}", "--format=%i %T"]
    listed = subprocess.run(command, capture_output=True, text=True)
    if listed.returncode:
        raise InputError(f"squeue has failed, so nothing was submitted: {listed.stderr.strip()}")
    return dict(line.split() for line in listed.stdout.splitlines())


def _submit(job: RunJob, folder: Path, options: dict[str, str], after: str | None) -> str:
    submitit = import_extra("submitit", "slurm", "--slurm")
    others = dict(options)
    minutes = int(others.pop("time"))
    if after:
        others |= {"dependency": f"afterok:{after}", "kill-on-invalid-dep": "yes"}
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MAX_REQUEUES)
    executor.update_parameters(
        job_name=_JOB_NAME,
        time=minutes,
        signal_delay_s=min(_SECONDS_TO_SAVE, minutes * 30),
        additional_parameters=others,
    )
    try:
        return executor.submit(job).job_id
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"sbatch has refused it: {' '.join(str(error).split())}") from None
