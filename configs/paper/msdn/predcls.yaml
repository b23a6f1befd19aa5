# MSDN, with BGNN's recipe
_BASE_: ../bgnn_plain/predcls.yaml
OUTPUT_DIR: checkpoints/paper/msdn/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: MSDNPredictor
