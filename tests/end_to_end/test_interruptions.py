"""Whatever stops a run, the same command ends where an unbroken one does."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import torch
from helpers import (
    NO_PIXELS,
    PLATEAU,
    REAL_TORCHRUN,
    REPOSITORY,
    SCR,
    TINY,
    TRAIN,
    identical,
    launch,
    metrics,
    refusal,
    sgg,
    tiny,
    torchrun,
    weights,
    words,
)

from maskrcnn_benchmark.engine import training

SGG = ["-m", "maskrcnn_benchmark", "train"]
SETTINGS = [*NO_PIXELS, *SCR, "SOLVER.CHECKPOINT_PERIOD", 2, "SOLVER.KEEP_CHECKPOINTS", 2]
SAME_THREADS = {"OMP_NUM_THREADS": str(torch.get_num_threads())}


@contextmanager
def running(output, *arguments, stdout=None, **environment):
    """A process in a session of its own, from its first checkpoint on."""
    with subprocess.Popen(
        [sys.executable, *words(*arguments)],
        env=os.environ | environment,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may run under nohup
        cwd=REPOSITORY,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            while not (output / "last_checkpoint").exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def last_step(output):
    return int((output / "last_checkpoint").read_text()[6:13])


def test_twenty_kills(shapes, tmp_path):
    settings = [*SETTINGS, "SOLVER.MAX_ITER", 200, "SOLVER.TO_VAL", True, "SOLVER.VAL_PERIOD", 7]
    printed = launch(
        "tests/support/kill_repeatedly.py", "train", *tiny(shapes, tmp_path / "killed", *settings), **SAME_THREADS
    )
    assert int(re.search(r"killed during a write: (\d+)", printed.stdout)[1]) >= 2
    assert len(set(re.findall(r"Resuming from .* at step (\d+)", printed.stdout))) > 5
    sgg("train", *tiny(shapes, tmp_path / "whole", *settings))
    for name in ("model_final.pth", "model_best.pth"):
        torch.testing.assert_close(*(weights(tmp_path / run, name) for run in ("killed", "whole")), rtol=0, atol=0)
    assert metrics(tmp_path / "killed") == metrics(tmp_path / "whole")
    kept = {path.name for path in (tmp_path / "killed").glob("*model_*")}
    assert kept == {"model_0000196.pth", "model_0000198.pth", "model_best.pth", "model_final.pth"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_every_process_saves_and_exits(shapes, number, tmp_path):
    run = tiny(shapes, tmp_path / "stopped", *SETTINGS, "DATALOADER.NUM_WORKERS", 1)
    with running(tmp_path / "stopped", *SGG, *run, "SOLVER.MAX_ITER", 100_000, **SAME_THREADS) as process:
        if number == signal.SIGTERM:
            assert "another run is training" in refusal("train", *run)
        os.killpg(process.pid, number)
        errors = process.communicate(timeout=60)[1]
    assert f"after step {last_step(tmp_path / 'stopped')}, which is saved" in errors and "Traceback" not in errors
    end = ["SOLVER.MAX_ITER", last_step(tmp_path / "stopped") + 3]
    sgg("train", *run, *end)
    sgg("train", *tiny(shapes, tmp_path / "whole", *SETTINGS, *end))
    identical(tmp_path / "stopped", tmp_path / "whole")


def test_a_dropped_terminal_saves_although_nothing_can_be_printed(shapes, tmp_path):
    run = tiny(shapes, tmp_path, *SETTINGS, "SOLVER.LOG_PERIOD", 1, "SOLVER.MAX_ITER", 100_000)
    with running(tmp_path, *SGG, *run, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        process.stderr.close()
        first = last_step(tmp_path)
        while last_step(tmp_path) < first + 6:  # it goes on without a reader
            assert process.poll() is None
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGHUP)
        assert process.wait(timeout=60) == 130
    assert f"step {last_step(tmp_path)}/" in (tmp_path / "log.txt").read_text().splitlines()[-1]


def test_a_sweep_that_is_killed_leaves_no_run_behind(shapes, tmp_path):
    (tmp_path / "sweep.yaml").write_text(f"CONFIG: {TINY}\nOUTPUT_DIR: {tmp_path}\nROWS: {{A: {{}}}}\n")
    settings = ["DATASETS.ROOT", shapes, *SETTINGS, "SOLVER.MAX_ITER", 100_000]
    with running(tmp_path / "A/seed_0", *SGG[:2], "sweep", tmp_path / "sweep.yaml", *settings) as process:
        process.kill()
        errors = process.communicate(timeout=60)[1]  # the pipe stays open for as long as the run lives
    assert "which is saved" in errors


def test_a_signal_does_not_wait_for_validation(shapes, tmp_path, monkeypatch):
    def signalled(*arguments, stop, calibrator):
        stop += [signal.SIGTERM] * (len(started) == 2)
        started.append(evaluate(*arguments, stop=stop, calibrator=calibrator))
        return started[-1]

    settings, evaluate, started = [*NO_PIXELS, *PLATEAU, "SOLVER.MAX_ITER", 10], training.evaluate, []
    sgg("train", *tiny(shapes, tmp_path / "whole", *settings))
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="stopped after step 6"):
        patch.setattr(training, "evaluate", signalled)
        sgg("train", *tiny(shapes, tmp_path / "stopped", *settings))
    assert len(started) == 2
    assert "validation after step 6" in sgg("train", *tiny(shapes, tmp_path / "stopped", *settings))
    identical(tmp_path / "stopped", tmp_path / "whole")  # the plateau drops at that validation


def test_torchrun_resumes_after_one_of_two_processes_dies(shapes, tmp_path):
    settings = [*SETTINGS, "SOLVER.MAX_ITER", 60]
    command = [*REAL_TORCHRUN, "--max-restarts=1", TRAIN, *tiny(shapes, tmp_path / "killed", *settings)]
    with running(tmp_path / "killed", *command, OMP_NUM_THREADS="1") as process:
        workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        os.kill(int(workers[-1]), signal.SIGKILL)
        errors = process.communicate(timeout=200)[1]
    assert process.returncode == 0, errors[-3000:]
    assert "Resuming from" in (tmp_path / "killed/log.txt").read_text()
    torchrun(2, TRAIN, *tiny(shapes, tmp_path / "whole", *settings))
    identical(tmp_path / "killed", tmp_path / "whole")


def test_a_write_that_fails_leaves_the_last_checkpoint_whole(shapes, tmp_path):
    run = tiny(shapes, tmp_path / "run", *SETTINGS)
    sgg("train", *run)
    saved, limits = (tmp_path / "run/model_final.pth").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(saved) // 2, limits[1]))  # the disk is full halfway through
    try:
        message = refusal("train", *run, "SOLVER.MAX_ITER", 3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "model_final.pth: cannot be written" in message and "File too large" in message
    assert (tmp_path / "run/model_final.pth").read_bytes() == saved and not list(tmp_path.glob("run/.*.partial"))
    assert "at step 2" in sgg("train", *run, "SOLVER.MAX_ITER", 3)


@contextmanager
def two_nodes():
    """Two network namespaces that a cable joins. Yields their names; node n has the address 10.77.0.n, from 1."""
    nodes = [f"sgg{os.getpid()}n{number}" for number in (1, 2)]
    commands = [f"netns add {node}" for node in nodes]
    commands.append(f"link add cable netns {nodes[0]} type veth peer name cable netns {nodes[1]}")
    for number, node in enumerate(nodes, 1):
        commands += [f"-n {node} addr add 10.77.0.{number}/24 dev cable", f"-n {node} link set cable up"]
        commands.append(f"-n {node} link set lo up")
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield nodes
    finally:
        for node in nodes:
            subprocess.run(["ip", "netns", "delete", node], check=False)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")
def test_two_nodes_survive_a_restart(shapes, tmp_path):
    settings = [*SETTINGS, "SOLVER.MAX_ITER", 60]
    with two_nodes() as nodes, ExitStack() as stack:
        agents = []
        for number, node in enumerate(nodes, 1):
            launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=3", "--rdzv_backend=c10d"]
            launcher += ["--rdzv_endpoint=10.77.0.1:29400", f"--rdzv_conf=is_host={int(number == 1)}"]
            launcher += [f"--local_addr=10.77.0.{number}", TRAIN, *tiny(shapes, tmp_path / "nodes", *settings)]
            command = ["ip", "netns", "exec", node, sys.executable, *words(*launcher)]
            environment = os.environ | {"GLOO_SOCKET_IFNAME": "cable", "OMP_NUM_THREADS": "1"}
            agents.append(subprocess.Popen(command, env=environment, cwd=REPOSITORY))
            stack.callback(agents[-1].terminate)
        while not (tmp_path / "nodes/last_checkpoint").exists():
            assert all(agent.poll() is None for agent in agents)
            time.sleep(0.02)
        [worker] = Path(f"/proc/{agents[1].pid}/task/{agents[1].pid}/children").read_text().split()
        os.kill(int(worker), signal.SIGKILL)
        assert [agent.wait(timeout=300) for agent in agents] == [0, 0]
    assert "Resuming from" in (tmp_path / "nodes/log.txt").read_text()
    torchrun(2, TRAIN, *tiny(shapes, tmp_path / "whole", *settings))
    identical(tmp_path / "nodes", tmp_path / "whole")
