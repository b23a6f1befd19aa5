"""A frozen perception, and a relation head on what it finds (Tang et al., 2020)."""

from maskrcnn_benchmark.modeling.models.two_stage.model import TwoStage

__all__ = ["TwoStage"]
