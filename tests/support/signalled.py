"""A command in a process of its own, which gets a signal at an exact moment of its work."""

import multiprocessing
import os
import sys

from helpers import outcome

_CHANGES = ("open", "os.rename", "os.remove", "os.truncate", "os.mkdir", "os.rmdir")
_PROCESSES = multiprocessing.get_context("forkserver")  # so that torch is imported only once
_PROCESSES.set_forkserver_preload(
    ["maskrcnn_benchmark.workflows.predict", "maskrcnn_benchmark.drawing.graphs", "torch._dynamo", "pytest"]
)


def signalled(arguments, folder, number=0, moment=-1):
    """The exit code, the errors printed, and each name that it touched in `folder`. `moment` counts those."""
    receiver, sender = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_run, args=(arguments, str(folder), number, moment, sender))
    process.start()
    process.join()
    return receiver.recv() if receiver.poll() else (process.exitcode, "", [])


def _run(arguments, folder, number, moment, sender):
    touches = []

    def note(event, details):
        if event in _CHANGES and str(details[0]).startswith(folder):
            touches.append(os.path.basename(details[0]))
            if len(touches) - 1 == moment:
                os.kill(os.getpid(), number)

    sys.addaudithook(note)
    code, _, errors = outcome(arguments)
    sender.send((code, errors, touches))
