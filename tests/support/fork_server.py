"""Imports torch once, then runs each job that it reads in a fork, as `python ARGUMENTS` would.

It never imports the package, so each job finds that as a new process does. `forks.py` is the other end.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import sys

SLOW_IMPORTS = ["torch", "torch._dynamo", "torch.utils.tensorboard", "torchvision", "h5py", "scipy.optimize"]
TIME_LIMIT = 900  # seconds


def serve():
    """Answers each job with its process id, and later with its exit code. Returns the job, but only in its fork."""
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            return json.loads(line)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def become_a_new_process(job):
    signal.alarm(TIME_LIMIT)
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["environment"])
    for descriptor, path in enumerate([os.devnull, job["stdout"], job["stderr"]]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    # Otherwise two jobs would draw the same numbers, even where the product forgot to seed them.
    sys.modules["torch"].seed()
    importlib.import_module("numpy.random").seed()


def run(arguments):
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        sys.path[0] = os.getcwd()
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    gc.disable()
    for module in SLOW_IMPORTS:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    job = serve()
    become_a_new_process(job)
    run(job["arguments"])
