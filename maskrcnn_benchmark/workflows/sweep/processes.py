"""The processes of a sweep. Each run has its own, so that whatever ends one leaves the others alone."""

import ctypes
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

_SET_PARENT_DEATH_SIGNAL = 1  # Linux's PR_SET_PDEATHSIG
_SECONDS_TO_SAVE = "600"  # torchrun's own 30 would not do for a large checkpoint on a slow disk
_ERROR_START = "sgg: error: "


@dataclass(frozen=True)
class Slot:
    """The share of the machine on which one run at a time works."""

    processes: int
    environment: dict[str, str]  # what it sets for its runs
    is_alone: bool  # so its runs may print to the terminal


def share_of_gpus(jobs: int, slurm: Sequence[str] | None) -> int:
    """How many GPUs each run has: an even share of this machine's, or what sbatch's options ask for. At least 1."""
    if slurm is None:
        return max(1, torch.cuda.device_count() // jobs)
    for word in slurm:
        if asked := re.fullmatch(r"(?:gpus|gpus[-_]per[-_]node)=(?:\S+:)?(\d+)|gres=gpu:(?:\S+:)?(\d+)", word):
            return max(1, int(asked[1] or asked[2]))
    return 1


def divide_machine(jobs: int, processes: int) -> list[Slot]:
    """Each slot gets its own GPUs, which are shared if there are too few, and an even share of the cores."""
    if jobs == 1:
        return [Slot(processes, {}, is_alone=True)]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    count = torch.cuda.device_count()
    gpus = visible.split(",")[:count] if visible else [str(number) for number in range(count)]
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = os.environ.get("OMP_NUM_THREADS", str(max(1, cores // (jobs * processes))))

    slots = []
    for job in range(jobs):
        environment = {"OMP_NUM_THREADS": threads}
        if gpus:
            places = range(job * processes, (job + 1) * processes)
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys(gpus[place % len(gpus)] for place in places))
        slots.append(Slot(processes, environment, is_alone=False))
    return slots


def shown_command(arguments: list[str], processes: int) -> str:
    """The command as a user would type it."""
    program = ["torchrun", *_torchrun_arguments(processes), "-m", "maskrcnn_benchmark"] if processes > 1 else ["sgg"]
    return shlex.join([*program, *arguments])


def _torchrun_arguments(processes: int) -> list[str]:
    return ["--standalone", f"--nproc_per_node={processes}"]


def _prepare_child(prctl: Callable[[int, int], int]) -> None:
    # So that a run saves and ends even if its sweep is killed outright.
    prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)
    # Slurm's warning reaches every process. torchrun would die of it, and not wait for its workers to save.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)


class Process:
    """One `sgg` command, which starts at once."""

    def __init__(self, arguments: list[str], slot: Slot):
        launcher = ["-m", "torch.distributed.run", *_torchrun_arguments(slot.processes)] if slot.processes > 1 else []
        self._errors = None if slot.is_alone else tempfile.TemporaryFile()  # noqa: SIM115 (`error` closes it)
        # The C library is loaded here, since that is not safe between the fork and the exec.
        prepare = partial(_prepare_child, ctypes.CDLL(None).prctl) if sys.platform == "linux" else None
        self._process = subprocess.Popen(
            [sys.executable, *launcher, "-m", "maskrcnn_benchmark", *arguments],
            env={"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": _SECONDS_TO_SAVE, **os.environ, **slot.environment},
            stdout=None if slot.is_alone else subprocess.DEVNULL,  # the run's log.txt has it
            stderr=self._errors,
            preexec_fn=prepare,
        )

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def error(self) -> str:
        """Wait for its end, and say why it failed, or nothing if it did not. Call it once."""
        code = self._process.wait()
        if self._errors is None:
            return "its error is printed above" if code else ""
        with self._errors as file:
            file.seek(0)
            printed = file.read().decode(errors="replace")
        if code == 0:
            return ""
        if _ERROR_START in printed:
            return printed.rpartition(_ERROR_START)[2].splitlines()[0]
        sys.stderr.write(printed)  # a traceback, most likely
        return f"it ended with code {code}; anything that it printed is above"
