"""`sgg predict`, and Scene-Graph-Benchmark's TEST.CUSTUM_EVAL."""

from maskrcnn_benchmark.workflows.predict.custom import run_custom_prediction
from maskrcnn_benchmark.workflows.predict.graphs import Options, run_prediction

__all__ = ["Options", "run_custom_prediction", "run_prediction"]
