"""EGTR (Im et al., 2024): a DETR, and a small head that reads relations off its decoder's self-attention."""

from maskrcnn_benchmark.modeling.models.egtr.model import EGTR

__all__ = ["EGTR"]
