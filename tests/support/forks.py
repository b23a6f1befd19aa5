"""Processes of their own that need not spend seconds on importing torch, since `fork_server.py` has done so."""

import atexit
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_SERVERS_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}  # as it is before any test changes it


@cache
def _server(rank):
    """Each rank has its own, so that the ranks differ in the order of their sets, as they do under torchrun."""
    command = [sys.executable, Path(__file__).with_name("fork_server.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    server = subprocess.Popen(command, env=_SERVERS_ENVIRONMENT, **pipes)
    atexit.register(server.communicate)  # which closes its input
    return server


def run_forked(arguments, cwd, environments):
    """Runs `python ARGUMENTS` once in each environment, all at once. The result joins their outputs."""
    servers = [_server(rank) for rank in range(len(environments))]
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        job = {"arguments": arguments, "cwd": str(cwd), "stdout": stdout.name, "stderr": stderr.name}
        for server, environment in zip(servers, environments, strict=True):
            server.stdin.write(json.dumps(job | {"environment": environment}).encode() + b"\n")
        code = _wait_for({server.stdout: int(server.stdout.readline()) for server in servers})
        return subprocess.CompletedProcess(arguments, code, stdout.read(), stderr.read())


def _wait_for(running):
    """The exit code of the first process that fails, or 0. `running` has each process id by its server's pipe."""
    code = 0
    while running and code == 0:
        pipe = select.select(list(running), [], [])[0][0]
        code = int(pipe.readline())
        del running[pipe]
    for pipe, process in running.items():  # they would wait for the one that failed
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
        pipe.readline()
    return code
