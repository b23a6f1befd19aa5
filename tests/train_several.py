"""Trains each config of a JSON list, [file, KEY, VALUE, ...], in one group of processes."""

import json
import sys
from pathlib import Path

from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.engine.run_training import train_and_test
from maskrcnn_benchmark.engine.runtime import start_runtime

configs = [load_config(file, overrides) for file, *overrides in json.loads(Path(sys.argv[1]).read_text())]
with start_runtime(configs[0]) as runtime:
    for cfg in configs:
        train_and_test(cfg, runtime, test=False)
