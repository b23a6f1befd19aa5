# G-RCNN, with BGNN's recipe
_BASE_: ../bgnn_plain/predcls.yaml
OUTPUT_DIR: checkpoints/paper/grcnn/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: AGRCNNPredictor
