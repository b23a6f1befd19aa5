# RelDN, on Open Images V6
_BASE_: ../motifs/open_images_v6.yaml
OUTPUT_DIR: checkpoints/paper/reldn/open_images_v6
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: RelDNPredictor
SOLVER:
  VAL_METRIC: score_wtd
  IMS_PER_BATCH: 8
  BASE_LR: 0.00125
  MAX_ITER: 80930
  STEPS: [53954, 71937]
  SCHEDULE:
    TYPE: WarmupMultiStepLR
