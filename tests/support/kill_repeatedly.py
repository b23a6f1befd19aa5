"""Runs `sgg ARGUMENTS`, kills it with SIGKILL 20 times, and lets it finish. Each run is a fork, to start quickly."""

import os
import random
import signal
import sys
import time
from pathlib import Path

from maskrcnn_benchmark.cli.main import main
from maskrcnn_benchmark.common.imports import import_for_good
from maskrcnn_benchmark.config import schema

# Otherwise every fork would import these, and all the registered parts.
for module in ("torch._dynamo", "torch.utils.tensorboard", "maskrcnn_benchmark.workflows.train.run"):
    import_for_good(module)
schema.declarations()

output, rng = Path(sys.argv[sys.argv.index("OUTPUT_DIR") + 1]), random.Random(0)


def start():
    if child := os.fork():
        return child
    os._exit(main(sys.argv[1:]))


def wait_for_a_write(child):
    while not any(output.glob(f".model_*.{child}.partial")):
        assert not os.waitpid(child, os.WNOHANG)[0], "the run ended before it was killed 20 times"
        time.sleep(0.001)


during_a_write = 0
for number in range(20):
    child = start()
    if number % 5:  # the others die while they start
        wait_for_a_write(child)
    if number % 5 != 1:
        time.sleep(rng.uniform(0, 0.15))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    during_a_write += any(output.glob(f".model_*.{child}.partial"))
print(f"killed during a write: {during_a_write}", flush=True)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(start(), 0)[1]))
