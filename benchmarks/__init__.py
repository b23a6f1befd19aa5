"""Timings at Scene-Graph-Benchmark's widths. See docs/performance.md."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # before a benchmark imports ONNX Runtime, which reports its use
