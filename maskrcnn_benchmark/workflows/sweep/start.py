"""Starting a sweep's runs where the command line asks."""

from collections.abc import Sequence

from maskrcnn_benchmark.config.sweep import Sweep
from maskrcnn_benchmark.engine.signals import stop_requests
from maskrcnn_benchmark.workflows.sweep.launch import SweepProgress, list_commands, run_in_slots
from maskrcnn_benchmark.workflows.sweep.processes import divide_machine
from maskrcnn_benchmark.workflows.sweep.slurm import submit


def start_runs(
    sweep: Sweep, progress: SweepProgress, processes: int, jobs: int, slurm: Sequence[str] | None, dry_run: bool
) -> None:
    """On this machine, `jobs` at a time, or on Slurm with those options of sbatch. A dry run only lists them."""
    if dry_run:
        list_commands(progress, processes)
    elif slurm is not None:
        submit(sweep, progress, processes, slurm)
    else:
        with stop_requests() as stop:
            run_in_slots(progress, progress.plan, divide_machine(jobs, processes), stop)
