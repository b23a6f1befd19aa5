# RelDN, on Open Images V6.
# The solver and the image size are those of its authors for Open Images.
_BASE_: ../motifs/open_images_v6.yaml
OUTPUT_DIR: checkpoints/paper/reldn/open_images_v6
INPUT:
  MIN_SIZE_TRAIN: [800]
  MAX_SIZE_TRAIN: 1333
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1333
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: RelDNPredictor
    REQUIRE_BOX_OVERLAP: true
SOLVER:
  VAL_METRIC: score_wtd
  IMS_PER_BATCH: 8
  BASE_LR: 0.00125
  BIAS_LR_FACTOR: 2
  GRAD_NORM_CLIP: 0
  WARMUP_FACTOR: 0.3333333333333333
  MAX_ITER: 80930
  STEPS: [53954, 71937]
  SCHEDULE:
    TYPE: WarmupMultiStepLR
TEST:
  RELATION:
    REQUIRE_OVERLAP: true
