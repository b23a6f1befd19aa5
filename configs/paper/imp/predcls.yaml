# IMP+
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/imp/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: IMPPredictor
