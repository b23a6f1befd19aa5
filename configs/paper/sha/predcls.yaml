# SHA, with its authors' recipe.
# The authors report the checkpoint that is best on validation, so test model_best.pth to compare with them.
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/sha/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: SHAPredictor
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.001
  MAX_ITER: 60000
  VAL_PERIOD: 5000
  VAL_METRIC: mR@100
