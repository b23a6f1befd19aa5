# For a few hundred photographs or fewer: start from the ready model, and move it gently.
_BASE_: photos.yaml
OUTPUT_DIR: checkpoints/photos_fine_tune
MODEL:
  WEIGHT: sgg://ready
  HUB_DETECTOR:
    TOP_LR_FACTOR: 1.0
  ROI_RELATION_HEAD:
    # Five related pairs of an image in a step. Otherwise a few crowded images decide which predicates are common.
    POSITIVE_FRACTION: 0.04
    LIGHT:
      CHECK_GEOMETRY: true
SOLVER:
  BASE_LR: 0.00002
  MAX_ITER: 60  # for up to 100 photographs. Add 60 for each further 100
  WARMUP_ITERS: 10
  VAL_PERIOD: 100
  LOG_PERIOD: 20
