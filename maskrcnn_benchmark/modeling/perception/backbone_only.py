"""Features alone: those of the backbone that MODEL.BACKBONE.CONV_BODY names, or none.

The boxes come from the annotations, or from DATASETS.DETECTIONS.
"""

from maskrcnn_benchmark.modeling.perception.base import PERCEPTIONS, Perception


@PERCEPTIONS.register("backbone")
class BackboneOnly(Perception):
    reads_pixels = False
