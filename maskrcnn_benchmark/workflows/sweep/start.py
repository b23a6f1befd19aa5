"""Starting a sweep's runs where the command line asks."""

from collections.abc import Sequence

from maskrcnn_benchmark.config.sweep import Sweep
from maskrcnn_benchmark.workflows.sweep.launch import SweepProgress, list_commands, run_here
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
        run_here(progress, jobs, processes)
