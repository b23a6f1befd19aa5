"""Perceptions on pretrained networks of the Hub, which keep one feature for each object and no feature maps."""

from maskrcnn_benchmark.modeling.perception.per_object.hub_detector import HubDetector
from maskrcnn_benchmark.modeling.perception.per_object.perceptions import BoxAverages

__all__ = ["BoxAverages", "HubDetector"]
