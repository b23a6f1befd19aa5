"""Perceptions on pretrained networks of the Hub, which keep one feature for each object and no feature maps."""

from maskrcnn_benchmark.modeling.perception.per_object.perceptions import BoxAverages, HubDetector

__all__ = ["BoxAverages", "HubDetector"]
