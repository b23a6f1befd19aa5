# KERN
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/kern/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: KERNPredictor
    PREDICT_USE_BIAS: false
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 1e-5
