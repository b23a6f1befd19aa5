# G-RCNN, with BGNN's recipe.
# That recipe is our assumption, because PySGG has no script for this head.
_BASE_: ../bgnn_plain/predcls.yaml
OUTPUT_DIR: checkpoints/paper/grcnn/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: AGRCNNPredictor
