"""Faster R-CNN on a feature pyramid."""

from maskrcnn_benchmark.modeling.perception.faster_rcnn.detector import FasterRCNN

__all__ = ["FasterRCNN"]
