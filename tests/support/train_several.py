"""Trains each config of a JSON list, [file, KEY, VALUE, ...], in one group of processes."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.settings import machine_settings
from maskrcnn_benchmark.engine.runtime import start_runtime
from maskrcnn_benchmark.workflows.train import run as train

runs = [(file, overrides) for file, *overrides in json.loads(Path(sys.argv[1]).read_text())]
with start_runtime(machine_settings(load_config(*runs[0]))) as runtime:
    train.start_runtime = lambda _: nullcontext(runtime)
    for run in runs:
        train.run_training(load_config(*run))
