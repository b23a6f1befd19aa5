# For a few hundred photographs or fewer: start from the ready model, and move it gently.
_BASE_: photos.yaml
OUTPUT_DIR: checkpoints/photos_fine_tune
MODEL:
  WEIGHT: sgg://ready
  HUB_DETECTOR:
    TOP_LR_FACTOR: 1.0
  ROI_RELATION_HEAD:
    LIGHT:
      CHECK_GEOMETRY: true
SOLVER:
  BASE_LR: 0.00001
  MAX_ITER: 200
  VAL_PERIOD: 100
