"""Runs a command of `sgg`, and prints the names of the threads that are left afterwards."""

import sys
from pathlib import Path

from maskrcnn_benchmark.cli.main import main

status = main(sys.argv[1:])
print("threads:", *(path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")))
sys.exit(status)
