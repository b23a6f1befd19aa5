"""Features alone: those of the backbone that MODEL.BACKBONE.CONV_BODY names, or none."""

from maskrcnn_benchmark.modeling.perception.base import PERCEPTIONS, Perception


@PERCEPTIONS.register("backbone")
class BackboneOnly(Perception):
    """The boxes come from the annotations, or from DATASETS.DETECTIONS.

    Details:
        - `timm/NAME` stacks the frozen network's maps at `MODEL.ROI_BOX_HEAD.POOLER_SCALES`. A plain vision transformer
          gives its last map, and takes no FPN.
        - A network such as MaxViT, whose sides must be multiples of its own size, sees the image padded. A network that
          takes only one size sees the image resized.
        - In SGCls the labels come from a linear classifier, which is trained with the head. With `none`, that
          classifier sees only the geometry.
    """

    reads_pixels = False
