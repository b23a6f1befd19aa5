"""Sweeps on several slots of one machine, and on Slurm where there is one."""

import shlex
import shutil
import subprocess
import sys
import time

import pytest
import torch
from helpers import NO_PIXELS, TINY, identical, refusal, sgg, tiny, words

from maskrcnn_benchmark.workflows.sweep.processes import divide_machine

SWEEP = f"""
CONFIG: {TINY}
SET: {{MODEL.BACKBONE.CONV_BODY: none}}
ROWS:
  plain: {{}}
  mixture: {{FROM: plain, TEST.RELATION.SCORER.NAME: mixture}}
  no data: {{DATASETS.TRAIN: gone.json}}
"""


@pytest.fixture
def sweep(shapes, tmp_path):
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    return ["sweep", tmp_path / "sweep.yaml", "DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path / "a sweep"]


def test_two_runs_at_a_time(sweep, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    message = refusal(*sweep, "--jobs", 2)
    assert "1 of 3 runs failed. no data, seed 0: " in message and "gone.json" in message
    assert "mixture" in (tmp_path / "a sweep/tables.md").read_text()
    sgg("train", *tiny(shapes, tmp_path / "alone", *NO_PIXELS))
    identical(tmp_path / "a sweep/plain/seed_0", tmp_path / "alone")


def test_a_sweep_that_is_asked_to_stop_waits_until_its_run_has_saved(sweep, tmp_path):
    endless = words(*sweep, "MAX_ITER", 100_000, "CHECKPOINT_PERIOD", 50)
    run = tmp_path / "a sweep/plain/seed_0"
    with subprocess.Popen([sys.executable, "-m", "maskrcnn_benchmark", *endless], stderr=subprocess.PIPE) as process:
        while not (run / "last_checkpoint").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
        assert process.wait() == 130
        printed = process.stderr.read().decode()
    assert printed.index("which is saved") < printed.index("the same command goes on from here")
    assert not (tmp_path / "a sweep/no_data/seed_0").exists()


def test_a_dry_run_prints_commands_that_do_the_work(sweep, tmp_path):
    commands = [shlex.split(line) for line in sgg(*sweep, "--dry-run").splitlines() if line.startswith("  sgg ")]
    assert [command[1] for command in commands] == ["train", "test", "train"] and not (tmp_path / "a sweep").exists()
    for command in commands[:2]:
        sgg(*command[1:])
    printed = sgg(*sweep, "--dry-run", "--nproc", 2)
    assert printed.count(": finished") == 2 and printed.count("  torchrun --standalone --nproc_per_node=2 ") == 1


@pytest.mark.parametrize(
    ("visible", "jobs", "processes", "expected"),
    [("", 2, 2, ["0,1", "2,3"]), ("5,7", 3, 1, ["5", "7", "5"])],
)
def test_each_job_gets_its_gpus(monkeypatch, visible, jobs, processes, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(visible.split(",")) if visible else 4)
    assert [slot.environment["CUDA_VISIBLE_DEVICES"] for slot in divide_machine(jobs, processes)] == expected


@pytest.mark.parametrize(
    ("word", "cause"), [("gpu", "takes NAME=VALUE"), ("time=2:00:00", "minutes"), ("nodes=2", "a run has one node")]
)
def test_options_for_slurm_that_cannot_work(sweep, word, cause):
    assert cause in refusal(*sweep, "--slurm", word)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("sbatch"), reason="needs Slurm, and a temporary folder that its nodes see")
def test_on_slurm(sweep, tmp_path):
    assert sgg(*sweep, "--slurm", "time=10").count("submitted as job") == 3
    assert "submitted" not in sgg(*sweep, "--slurm")
    while subprocess.check_output(["squeue", "--me", "--noheader", "--name=sgg-sweep"]):
        time.sleep(1)
    printed = sgg(*sweep, "--slurm")
    assert printed.count(": finished") == 2 and printed.count("had ended without it") == 1
    assert "mixture" in (tmp_path / "a sweep/tables.md").read_text()
